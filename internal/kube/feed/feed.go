package feed

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/resync"
)

// Sink receives a feed. Its methods are called one at a time and must be quick,
// because the server drops a watcher that reads slowly.
type Sink interface {
	// Load is called just before each LIST is sent.
	Load() Load
	// Event passes on an add, update or delete.
	Event(deleted bool, o *wire.Object)
	// Health is Ready from the first time that the watch is open. After that only
	// trouble that lasts is reported as an error.
	Health(part.Health)
}

// Load gathers one LIST. If the LIST fails, Commit is never called.
type Load interface {
	Add(*wire.Object)
	Commit(resourceVersion string)
}

// lastingFailures is how many faults in a row make a feed that was ready unhealthy.
const lastingFailures = 5

var (
	errReload = errors.New("a reload was asked for")
	errEnded  = errors.New("the watch ended before its time")
	errHungUp = errors.New("the server closed the watch at once")
)

// Feed keeps a sink equal to the server.
type Feed struct {
	// OnBookmark, if set before Run, is told of each bookmark, in order with the sink's events.
	OnBookmark func(resourceVersion []byte)

	env   *Env
	query Query
	sink  Sink
	done  func() // set by Start

	downSince atomic.Int64  // Unix nanoseconds; zero while the watch is open
	restarts  atomic.Uint32 // the client's count, at the last load

	mu       sync.Mutex // guards reloads, refilter and current
	refilter bool
	reloads  []chan struct{}
	current  *stream

	// Used by serve alone.
	resourceVersion []byte // to resume from; empty if a load is needed
	loaded          []chan struct{}
	retry           Retry
	ready           bool
	filter          string // of the latest watch
	strays, futile  int    // events since, and times in a row that working it out again changed nothing
	bookmarked      bool   // it has had a bookmark
	quiet           bool   // it has stalled without one, as resources do that the server does not cache
}

// New returns a feed that is not running yet.
func (e *Env) New(query Query, sink Sink) *Feed {
	return &Feed{env: e, query: query, sink: sink}
}

// Reload asks for a new load. The channel closes once a load that was sent after
// this call is committed and the watch is open again.
func (f *Feed) Reload() <-chan struct{} {
	done := make(chan struct{})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reloads = append(f.reloads, done)
	if f.current != nil {
		f.current.cancel(errReload)
	}
	return done
}

// Run lists and watches until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	f.begin()
	f.serve(ctx, nil)
}

// Start is Run for one of thousands. It has a goroutine only while there is something to do, and calls done at the end.
func (f *Feed) Start(ctx context.Context, done func()) {
	f.done = done
	f.begin()
	go f.serve(ctx, nil)
}

func (f *Feed) begin() {
	f.downSince.Store(time.Now().UnixNano())
	f.env.Metrics.Relists.WithLabelValues(f.query.Source)
	f.env.track(f)
}

// serve goes on from an open watch, or from none. It returns early if a new goroutine will go on from an idle one.
func (f *Feed) serve(ctx context.Context, s *stream) {
	if s == nil {
		s = f.open(ctx, nil)
	}
	for s != nil {
		err := f.follow(s)
		if errors.Is(err, wire.ErrIdle) {
			s.park(func() { f.serve(ctx, s) })
			return
		}
		s = f.open(ctx, err)
	}
	if f.env.untrack(f); f.done != nil {
		f.done()
	}
}

// open connects on a goroutine of its own, so that the deep stack which that takes does not stay behind with each idle watch.
func (f *Feed) open(ctx context.Context, previous error) *stream {
	opened := make(chan *stream)
	go func() { opened <- f.reconnect(ctx, previous) }()
	return <-opened
}

// reconnect returns an open watch, or nil if ctx ends first.
func (f *Feed) reconnect(ctx context.Context, err error) *stream {
	for ctx.Err() == nil {
		if broke := time.Now(); err != nil {
			outage := !errors.Is(err, errEnded) && f.env.Wait(ctx, &f.retry, err, f.report)
			if !resumable(err) || (outage || unexplained(err)) && !f.survived(ctx, broke) {
				f.resourceVersion = nil
			}
		}
		var s *stream
		if s, err = f.connect(ctx); err == nil {
			f.opened(s)
			return s
		}
	}
	return nil
}

// connect holds one slot for the load and for opening the watch, which the
// server's flow control charges for too.
func (f *Feed) connect(ctx context.Context) (s *stream, err error) {
	class := f.retry.class()
	switch {
	case f.query.tenant() == "":
		class = resync.Join
	case f.ready:
		class = resync.Relist
	}
	asked := f.env.witnesses.now()
	_, waiting, width := f.env.Gate.Use()
	crowded := f.query.tenant() != "" && waiting >= crowd*width
	err = f.env.gated(ctx, class, func() error {
		f.mu.Lock()
		if len(f.reloads) > 0 {
			f.loaded, f.reloads, f.resourceVersion = append(f.loaded, f.reloads...), nil, nil
		}
		f.mu.Unlock()
		if len(f.resourceVersion) == 0 || f.outdated() {
			var floor uint64
			if crowded && len(f.loaded) == 0 { // a Reload may have come since
				floor = f.env.witnesses.floor(f.query.Resource.GroupResource(), asked)
			}
			if err := f.load(ctx, floor); err != nil {
				return err
			}
		}
		return f.env.filtered(f.chooseFilter(), func(filter string) (err error) {
			s, err = f.env.watch(ctx, &f.query, string(f.resourceVersion), filter, f.retry.patience(), f.quiet && !f.bookmarked)
			return err
		})
	})
	return s, err
}

func (f *Feed) load(ctx context.Context, floor uint64) error {
	if f.ready {
		f.env.Metrics.Relists.WithLabelValues(f.query.Source).Inc()
	}
	err := f.env.list(ctx, &f.query, floor, &f.retry, &feedLoad{Load: f.sink.Load(), feed: f})
	if errors.Is(err, errBehind) {
		err = f.env.list(ctx, &f.query, 0, &f.retry, &feedLoad{Load: f.sink.Load(), feed: f})
	}
	return err
}

type feedLoad struct {
	Load
	feed  *Feed
	items int64
}

func (l *feedLoad) Add(o *wire.Object) {
	l.items++
	l.Load.Add(o)
}

func (l *feedLoad) Commit(resourceVersion string) {
	if l.feed.query.Census {
		l.feed.env.filters.namespaces.Store(l.items)
	}
	l.Load.Commit(resourceVersion)
	l.feed.resourceVersion = []byte(resourceVersion)
	l.feed.restarts.Store(l.feed.env.Client.Restarts())
}

func (f *Feed) opened(s *stream) {
	f.mu.Lock()
	if f.current = s; len(f.reloads) > 0 || f.refilter || f.outdated() {
		s.cancel(errReload)
	}
	f.mu.Unlock()
	f.downSince.Store(0)
	f.ready = true
	f.sink.Health(part.Health{Ready: true})
	for _, done := range f.loaded {
		close(done)
	}
	f.loaded = nil
}

func (f *Feed) report(h part.Health) {
	// A right that was granted a moment ago may not have reached the authorizer yet.
	early := h.Failures == 1 && client.Code(h.Err) == http.StatusForbidden
	if h.Ready = f.ready; !f.ready && !early || h.Err == nil || Refused(h) || h.Failures >= lastingFailures {
		f.sink.Health(h)
		return
	}
	f.env.Log.V(2).Info("Reconnecting a watch", "source", f.query.Source, "tenant", f.query.Namespace, "cause", h.Err)
}

// follow passes on events until the watch ends. It returns nil if the watch can
// be opened again at once, errEnded if it can after a look at the server, and wire.ErrIdle if it is still open.
func (f *Feed) follow(s *stream) error {
	err := wire.ReadWatch(s.format, s, func() bool { return f.done != nil && s.idle() }, func(kind watch.EventType, o *wire.Object) {
		s.progressed, f.bookmarked = true, f.bookmarked || kind == watch.Bookmark
		f.resourceVersion = append(f.resourceVersion[:0], o.ResourceVersion...)
		if f.query.Census {
			f.env.filters.count(kind)
		}
		switch {
		case kind == watch.Bookmark && f.OnBookmark != nil:
			f.OnBookmark(o.ResourceVersion)
		case kind == watch.Bookmark:
		case !f.query.Form.IsTable():
			f.sink.Event(kind == watch.Deleted, o)
		default:
			if _, err := wire.ReadTable(bytes.NewReader(o.Raw), nil, func(row *wire.Object) { f.sink.Event(kind == watch.Deleted, row) }); err != nil {
				f.Reload()
			}
		}
	})
	if errors.Is(err, wire.ErrIdle) {
		return err
	}
	err = s.close(err)
	f.downSince.Store(time.Now().UnixNano())
	f.mu.Lock()
	f.current = nil
	f.mu.Unlock()
	healthy := s.progressed || time.Since(s.opened) >= time.Second
	if healthy {
		f.retry = Retry{paging: f.retry.paging}
	}
	switch {
	case errors.Is(err, errReload):
		return nil
	case errors.Is(err, ErrStalled):
		f.quiet = true
		return errEnded
	case err != nil:
		return f.query.failed("watch", err)
	case !healthy:
		return f.query.failed("watch", errHungUp)
	case time.Now().Before(s.due):
		return errEnded
	}
	return nil
}
