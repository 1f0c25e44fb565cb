package informers

import (
	"context"
	"net/http"

	"github.com/cespare/xxhash/v2"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/podspec"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// ScopeAuto gives up the cluster-wide watch for good, so it wants this many
// refusals in a row. A feed keeps its first one to itself.
const (
	refusalsAtStart      = 2
	refusalsWhileServing = 4
)

// load gathers one LIST for a fixed set of buckets, and skips all other objects.
type load[T Object] struct {
	source *source[T]
	lists  map[string]*list[T]
	commit func(resourceVersion string)

	latest  *list[T]        // a LIST is in order of namespace and name, so a workload's Pods are neighbours
	decoder podspec.Decoder // has met the objects of latest alone
}

type list[T Object] struct {
	bucket  *bucket[T]
	updates []update[T]
}

func (s *source[T]) newLoad(buckets ...*bucket[T]) *load[T] {
	l := &load[T]{source: s, lists: make(map[string]*list[T], len(buckets))}
	lists := make([]list[T], len(buckets))
	for i, b := range buckets {
		lists[i].bucket, l.lists[b.name] = b, &lists[i]
	}
	return l
}

func (l *load[T]) Add(o *wire.Object) {
	target := l.lists[string(o.Namespace)]
	if target == nil {
		return
	}
	if target != l.latest {
		l.latest = target
		l.decoder.Reset()
	}
	b := target.bucket
	b.stripe.mu.RLock()
	known, closed := b.objects.get(string(o.Name)), b.closed
	b.stripe.mu.RUnlock()
	like := known
	if n := len(target.updates); like == nil && n > 0 {
		like = target.updates[n-1].item
	}
	if !closed {
		target.updates = append(target.updates, l.source.read(b.name, o, known, like, &l.decoder))
	}
}

func (l *load[T]) Commit(resourceVersion string) { l.commit(resourceVersion) }

func (l *load[T]) replace(resourceVersion string, merge bool) {
	version, _ := parseVersion(resourceVersion)
	for _, target := range l.lists {
		target.bucket.replace(target.updates, version, merge)
	}
}

func (s *source[T]) event(b *bucket[T], deleted bool, o *wire.Object) {
	b.stripe.mu.RLock()
	like := b.objects.get(string(o.Name))
	if like == nil {
		for _, like = range b.objects.all() {
			break
		}
	}
	b.stripe.mu.RUnlock()
	u := s.read(b.name, o, nil, like, &podspec.Decoder{})
	u.deleted = deleted
	b.event(u)
}

// serveClusterWide returns when ctx ends, or when ScopeAuto finds that it may not.
func (s *source[T]) serveClusterWide(ctx context.Context) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	f := s.env.Feeds.New(s.query(""), &clusterSink[T]{s: s, giveUp: giveUp})
	s.mu.Lock()
	s.mode, s.feed, s.relisting = clusterWide, f, true
	s.mu.Unlock()
	f.Run(ctx)
}

type clusterSink[T Object] struct {
	s        *source[T]
	giveUp   context.CancelFunc
	refusals int // in a row; Health.Failures counts other faults too
}

// Load covers the buckets that exist before the request is sent. It is newer
// than anything they hold, because backfills that have not landed are void.
func (c *clusterSink[T]) Load() feed.Load {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relisting = true
	s.generation++
	l := s.newLoad(s.buckets()...)
	l.commit = func(resourceVersion string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.replace(resourceVersion, false)
		_, s.ordered = parseVersion(resourceVersion)
		s.relisting = false
		clear(s.waiting)
		for _, b := range s.buckets() {
			if b.opened {
				s.enqueue(b)
			}
		}
		s.pump()
	}
	return l
}

func (c *clusterSink[T]) Event(deleted bool, o *wire.Object) {
	st := &c.s.stripes[xxhash.Sum64(o.Namespace)%uint64(len(c.s.stripes))] // as shard.Of, without making a string
	st.mu.RLock()
	b := st.buckets[string(o.Namespace)]
	st.mu.RUnlock()
	if b != nil {
		c.s.event(b, deleted, o)
	}
}

func (c *clusterSink[T]) Health(h part.Health) {
	s := c.s
	if s.kind.Scope != ScopeAuto || !s.resource.Namespaced || client.Code(h.Err) != http.StatusForbidden {
		c.refusals = 0
		s.setHealth(h)
	} else if c.refusals++; !h.Ready && c.refusals >= refusalsAtStart || c.refusals >= refusalsWhileServing {
		s.env.Feeds.Log.Info("Watching each tenant, for lack of cluster-wide rights", "source", s.name, "cause", h.Err.Error())
		c.giveUp()
	}
}

func (s *source[T]) servePerTenant() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode, s.health = perTenant, &part.Health{}
	s.serving()
	s.generation++
	clear(s.waiting)
	for _, b := range s.buckets() {
		// What an unopened bucket got from the cluster-wide feed is no longer kept fresh.
		b.edit(func() {
			if b.stream, b.synced = s.health, b.synced && b.opened; b.more != nil {
				b.more.filling = nil
			}
		})
		if b.opened {
			s.startFeed(b)
		}
	}
}

func (s *source[T]) startFeed(b *bucket[T]) {
	s.spawn(b, s.env.Feeds.New(s.query(b.name), tenantSink[T]{s, b}).Run)
}

type tenantSink[T Object] struct {
	s *source[T]
	b *bucket[T]
}

func (t tenantSink[T]) Load() feed.Load {
	l := t.s.newLoad(t.b)
	l.commit = func(resourceVersion string) { l.replace(resourceVersion, false) }
	return l
}

func (t tenantSink[T]) Event(deleted bool, o *wire.Object) {
	if string(o.Namespace) == t.b.name {
		t.s.event(t.b, deleted, o)
	}
}

func (t tenantSink[T]) Health(h part.Health) {
	t.s.announce(t.b.name, h)
	t.b.edit(func() { t.b.stream = &h })
}
