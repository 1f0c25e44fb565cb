package feed

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/h2watch"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/resync"
)

const (
	// firstPatience is how long a load may go without a byte. It doubles after
	// each stall, so that a server which is merely slow gets its time.
	firstPatience = 10 * time.Second
	// watchPatience allows for one bookmark a minute.
	watchPatience = 90 * time.Second
)

// ErrStalled means that a response sent no byte for too long.
var ErrStalled = errors.New("the server stopped sending")

// stream is a response body that is cancelled if it stalls.
type stream struct {
	body     io.ReadCloser
	format   wire.Format
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	patience time.Duration
	client   *client.Client

	// Of a watch only.
	opened, due time.Time // due is from when the server may end it
	progressed  bool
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

// idle reports whether there is nothing to read, and park can wait for more.
func (s *stream) idle() bool {
	body, parks := s.body.(*h2watch.Body)
	return parks && !body.Ready()
}

// park has wake called on a new goroutine when there is more, or an end. The caller must leave s alone from now on.
func (s *stream) park(wake func()) {
	s.watchdog.Reset(s.patience)
	body, _ := s.body.(*h2watch.Body)
	body.OnReady(wake)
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
	request := q.request(false, url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {resourceVersion},
		"timeoutSeconds":      {strconv.Itoa(seconds)},
	}, filter)
	request.Idle = true
	s, err := e.open(ctx, request, patience)
	if err != nil {
		return nil, q.failed("watch", err)
	}
	s.opened = time.Now()
	// The jitter keeps watches without bookmarks from reconnecting in step.
	if s.due, s.patience = due, watchPatience+rand.N(watchPatience/3); quiet {
		s.patience = lasts + firstPatience
	}
	return s, nil
}
