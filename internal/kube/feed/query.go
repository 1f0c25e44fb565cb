package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/resync"
)

// Form is the encoding to ask for. The server may still answer in JSON.
type Form uint8

// The forms.
const (
	JSON           Form = iota
	Protobuf            // built-in kinds
	Metadata            // PartialObjectMetadata
	MetadataJSON        // the same, in JSON only
	Table               // each object is its row in JSON, with its metadata
	TableOfObjects      // or with the whole object
)

// Query says what to list and watch.
type Query struct {
	Source         string // the name in metrics, logs and the ledger
	Resource       client.Resource
	Namespace      string // empty for all
	Labels, Fields string
	Form           Form
	// Shared marks a query in one namespace that serves the process, not a tenant.
	Shared bool
	// Filter, if set, is asked before each LIST and watch for a result of [Env.Only] or [Env.Except]. The server may ignore it.
	Filter func(list bool) string
	// Census marks the feed of all Namespaces, which finds out whether such filters work and pay.
	Census bool
	// Columns is given a Table's column definitions, at each LIST.
	Columns func(json.RawMessage)
}

const (
	// firstPatience is how long a load may go without a byte. It doubles after
	// each stall, so that a server which is merely slow gets its time.
	firstPatience = 10 * time.Second
	// watchPatience allows for one bookmark a minute.
	watchPatience = 90 * time.Second
)

// ErrStalled means that a response sent no byte for too long.
var ErrStalled = errors.New("the server stopped sending")

// tenant is the one that the query serves, or empty if all depend on it.
func (q *Query) tenant() string {
	if q.Shared {
		return ""
	}
	return q.Namespace
}

func (q *Query) filter(list bool) string {
	switch {
	case q.Census && list:
		return everything
	case q.Filter != nil:
		return q.Filter(list)
	}
	return ""
}

func (q *Query) request(list bool, params url.Values, filter string) client.Request {
	if params.Del("shardSelector"); filter != "" {
		params.Set("shardSelector", filter)
	}
	if q.Labels != "" {
		params.Set("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		params.Set("fieldSelector", q.Fields)
	}
	if q.Form == TableOfObjects {
		params.Set("includeObject", "Object")
	}
	return client.Request{Path: q.Resource.Path(q.Namespace), Query: params, Accept: q.Form.accept(list), Bulk: list && q.Namespace == ""}
}

func (f Form) accept(list bool) string {
	const protobuf, json, meta = "application/vnd.kubernetes.protobuf", "application/json", ";g=meta.k8s.io;v=v1"
	partial := ";as=PartialObjectMetadata" + meta
	if list {
		partial = ";as=PartialObjectMetadataList" + meta
	}
	switch f {
	case Protobuf:
		return protobuf + "," + json
	case Metadata:
		return protobuf + partial + "," + json + partial + "," + json
	case MetadataJSON:
		return json + partial
	case Table, TableOfObjects:
		return json + ";as=Table" + meta
	default:
		return json
	}
}

// IsTable reports whether the objects come as rows.
func (f Form) IsTable() bool { return f == Table || f == TableOfObjects }

func (q *Query) failed(verb string, err error) error {
	return fmt.Errorf("cannot %s %s: %w", verb, q.Resource.GroupResource(), err)
}

// stream is a response body that is cancelled if it stalls.
type stream struct {
	body     io.ReadCloser
	format   wire.Format
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	patience time.Duration
	client   *client.Client
	due      time.Time // from when the server may end a watch
}

func (e *Env) open(ctx context.Context, r client.Request, patience time.Duration) (*stream, error) {
	s := &stream{patience: patience, client: e.Client, body: http.NoBody}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.watchdog = time.AfterFunc(patience, func() { s.cancel(ErrStalled) })
	resp, err := e.Client.Open(s.ctx, r) //nolint:bodyclose // by stream.close
	if err != nil {
		return nil, s.close(err)
	}
	s.body, s.format = resp.Body, wire.FormatOf(resp.Header.Get("Content-Type"))
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	s.watchdog.Reset(s.patience)
	n, err := s.body.Read(p)
	if n > 0 {
		s.client.Heard()
	}
	return n, err
}

// close returns the real cause of err, if the stream was cancelled.
func (s *stream) close(err error) error {
	if err != nil && s.ctx.Err() != nil {
		err = context.Cause(s.ctx)
	}
	s.watchdog.Stop()
	_ = s.body.Close()   // nothing is written, so nothing can be lost
	s.body = http.NoBody // the runtime keeps a stopped timer, and with it s, for a while
	s.cancel(nil)
	return err
}

// gated runs load in a slot of the gate.
func (e *Env) gated(ctx context.Context, class resync.Class, load func() error) (err error) {
	start := time.Now()
	if err := e.Gate.Enter(ctx, class); err != nil {
		return err
	}
	e.Metrics.GateWait.Observe(time.Since(start).Seconds())
	defer func() { e.Gate.Leave(class, apierrors.IsTooManyRequests(err)) }()
	return load()
}

func (e *Env) watch(ctx context.Context, q *Query, resourceVersion, filter string, patience time.Duration, quiet bool) (*stream, error) {
	seconds := 300 + rand.IntN(300)
	lasts := time.Duration(seconds) * time.Second
	due := time.Now().Add(lasts)
	s, err := e.open(ctx, q.request(false, url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {resourceVersion},
		"timeoutSeconds":      {strconv.Itoa(seconds)},
	}, filter), patience)
	if err != nil {
		return nil, q.failed("watch", err)
	}
	// The jitter keeps watches without bookmarks from reconnecting in step.
	if s.due, s.patience = due, watchPatience+rand.N(watchPatience/3); quiet {
		s.patience = lasts + firstPatience
	}
	return s, nil
}
