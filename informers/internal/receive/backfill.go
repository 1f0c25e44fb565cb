package receive

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/part"
)

const (
	// singleBackfills bounds the first attempts for single tenants. Joiners beyond it
	// gather, which is how a burst is noticed.
	singleBackfills = 8
	// A burst shares one cluster-wide load: at least burstSize joiners, and at least
	// one in burstShare of the tenants, since that load grows with the cluster.
	burstSize  = 16
	burstShare = 20
)

// backfills loads the tenants that join after the cluster-wide feed's own load.
// The source's lock guards it.
type backfills[B Bucket] struct {
	feed       *feed.Feed
	size       int             // buckets
	relisting  bool            // the feed has a load to finish; backfills wait for it
	generation int             // a backfill counts only if this is unchanged since it was sent
	ordered    bool            // resourceVersions can be compared
	watched    map[string]bool // the namespaces that the server's filter lets through; nil for all

	waiting  map[B]int // to their order of arrival
	arrivals int
	singles  int
	sharing  bool
}

func (s *Source[B]) requestBackfill(b B) {
	if s.relisting { // the feed's load ends by asking for each bucket that it has missed
		return
	}
	s.enqueue(b)
	s.startBackfills()
}

func (s *Source[B]) enqueue(b B) {
	if b.NeedsLoad() {
		if s.waiting == nil {
			s.waiting = map[B]int{}
		}
		s.arrivals++
		s.waiting[b] = s.arrivals
	}
}

// startBackfills starts the backfills that may start now.
func (s *Source[B]) startBackfills() {
	for len(s.waiting) > 0 && s.mode == clusterWide && !s.relisting && !s.sharing && s.ctx.Err() == nil {
		switch {
		case !s.ordered:
			// A list cannot be merged with the stream, so both begin again.
			s.relisting = true
			s.feed.Reload()
		case s.unwatched():
			s.feed.Refilter() // which comes back here
			return
		case len(s.waiting) >= max(burstSize, s.size/burstShare):
			batch, generation := slices.Collect(maps.Keys(s.waiting)), s.generation
			s.waiting, s.sharing = nil, true
			s.config.Services.Go(func(context.Context) { s.backfill(s.ctx, "", batch, generation, func() { s.sharing = false }) })
		case s.singles < singleBackfills:
			b := slices.MinFunc(slices.Collect(maps.Keys(s.waiting)), func(a, b B) int { return s.waiting[a] - s.waiting[b] })
			generation := s.generation
			delete(s.waiting, b)
			s.singles++
			s.spawn(b, func(ctx context.Context) { s.backfill(ctx, b.Name(), []B{b}, generation, func() { s.singles-- }) })
		default:
			return
		}
	}
}

// backfill lists until the buckets are loaded or gone, or until the feed begins a
// load of its own, which covers them. Only its first attempt holds up other
// joiners: yield is called after it, under the source's lock.
func (s *Source[B]) backfill(ctx context.Context, namespace string, buckets []B, generation int, yield func()) {
	yieldOnce := sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		yield()
		s.startBackfills()
	})
	defer yieldOnce()
	wanted := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.generation == generation && slices.ContainsFunc(buckets, B.NeedsLoad)
	}
	query := s.query(namespace)
	if namespace == "" {
		query.Filter = func(bool) string { return s.config.Feeds.Only(namesOf(buckets)) }
	}
	for retry := new(feed.Retry); ctx.Err() == nil && wanted(); {
		err := s.config.Feeds.List(ctx, query, retry, func() feed.Load {
			s.dropEarly(buckets, generation)
			return backfillLoad[B]{s.store.NewLoad(buckets...), s, generation}
		})
		if err == nil {
			return
		}
		yieldOnce()
		s.config.Feeds.Wait(ctx, retry, err, func(h part.Health) {
			s.reportFailure(namespace, h)
			for _, b := range buckets {
				b.SetBackfillHealth(&h)
			}
		})
	}
}

// dropEarly forgets the events that a LIST sent now will cover, so that they do
// not pile up while a backfill keeps failing. A void backfill covers nothing.
func (s *Source[B]) dropEarly(buckets []B, generation int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.generation != generation {
		return
	}
	for _, b := range buckets {
		b.DropEarlyEvents()
	}
}

// backfillLoad is a backfill's LIST. It is void if the feed has begun a load since.
type backfillLoad[B Bucket] struct {
	Load
	s          *Source[B]
	generation int
}

func (l backfillLoad[B]) Commit(resourceVersion string) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	if l.s.generation == l.generation {
		l.Replace(resourceVersion, true)
	}
}
