package receive

import (
	"context"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// Falling back gives up the cluster-wide watch for good, so it takes this many 403s in a row.
const (
	forbiddenAtStart      = 3
	forbiddenWhileServing = 5
)

// serveClusterWide returns when ctx ends, or when the source is to fall back.
func (s *Source[B]) serveClusterWide(ctx context.Context) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	query := s.query("")
	query.Filter = s.filter
	f := s.config.Feeds.New(query, &clusterSink[B]{s: s, giveUp: giveUp})
	f.OnBookmark = s.advance
	s.mu.Lock()
	s.mode, s.feed, s.relisting = clusterWide, f, true
	s.mu.Unlock()
	f.Run(ctx)
}

type clusterSink[B Bucket] struct {
	s      *Source[B]
	giveUp context.CancelFunc
}

// Load covers the buckets that exist before the request is sent. It is newer
// than anything they hold, because backfills that have not landed are void.
func (c *clusterSink[B]) Load() feed.Load {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relisting = true
	s.generation++
	return clusterLoad[B]{s.store.NewLoad(s.store.Buckets()...), s}
}

func (c *clusterSink[B]) Event(deleted bool, o *wire.Object) {
	version, ordered := ParseVersion(o.ResourceVersion) // decoding may overwrite o
	if c.s.config.Feeds.Filters() && c.s.store.Find(string(o.Namespace)) == *new(B) {
		c.s.feed.Stray()
	}
	c.s.store.Event(deleted, o)
	if ordered {
		c.s.position.Store(version)
	}
}

// advance notes that the store has all of the cluster-wide feed up to a version.
func (s *Source[B]) advance(resourceVersion []byte) {
	if version, ordered := ParseVersion(resourceVersion); ordered {
		s.position.Store(version)
	}
}

func (c *clusterSink[B]) Health(h part.Health) {
	s := c.s
	switch {
	case !s.config.FallBack || !s.resource.Namespaced || h.Forbidden == 0:
		s.setHealth(h)
	case !h.Ready && h.Forbidden >= forbiddenAtStart || h.Forbidden >= forbiddenWhileServing:
		s.config.Feeds.Log.Info("Watching each tenant, for lack of cluster-wide rights", "source", s.config.Query.Source, "cause", h.Err.Error())
		c.giveUp()
	}
}

type clusterLoad[B Bucket] struct {
	Load
	s *Source[B]
}

func (l clusterLoad[B]) Commit(resourceVersion string) {
	s := l.s
	s.mu.Lock()
	defer s.mu.Unlock()
	l.Replace(resourceVersion, false)
	s.advance([]byte(resourceVersion))
	_, s.ordered = ParseVersion(resourceVersion)
	s.relisting = false
	clear(s.waiting)
	for _, b := range s.store.Buckets() {
		if b.Opened() {
			s.enqueue(b)
		}
	}
	s.startBackfills()
}

func (s *Source[B]) servePerTenant() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode, s.health = perTenant, &part.Health{}
	s.position.Store(0)
	s.markServed()
	s.generation++
	clear(s.waiting)
	for _, b := range s.store.Buckets() {
		b.LeaveClusterFeed(s.health)
		if b.Opened() {
			s.startFeed(b)
		}
	}
}

func (s *Source[B]) startFeed(b B) {
	if !s.Covers(b.Name()) {
		s.store.NewLoad(b).Replace("", false)
		b.SetHealth(&part.Health{Ready: true})
		return
	}
	f := s.config.Feeds.New(s.query(b.Name()), tenantSink[B]{s, b})
	f.OnBookmark = b.Bookmark
	s.spawn(b, f.Run)
}

type tenantSink[B Bucket] struct {
	s *Source[B]
	b B
}

func (t tenantSink[B]) Load() feed.Load {
	return tenantLoad{t.s.store.NewLoad(t.b)}
}

func (t tenantSink[B]) Event(deleted bool, o *wire.Object) {
	if string(o.Namespace) == t.b.Name() {
		t.b.Event(deleted, o)
	}
}

func (t tenantSink[B]) Health(h part.Health) {
	t.s.reportFailure(t.b.Name(), h)
	t.b.SetHealth(&h)
}

type tenantLoad struct{ Load }

func (l tenantLoad) Commit(resourceVersion string) { l.Replace(resourceVersion, false) }
