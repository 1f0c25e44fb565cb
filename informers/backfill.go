package informers

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/part"
)

const (
	// soloBackfills bounds the first attempts for single tenants. Joiners beyond it
	// gather, which is how a burst is noticed.
	soloBackfills = 8
	// A burst shares one cluster-wide load: at least burstSize joiners, and at least
	// one in burstShare of the tenants, since that load grows with the cluster.
	burstSize  = 16
	burstShare = 20
)

// backfills loads the tenants that join after the cluster-wide feed's own load.
// The source's lock guards it.
type backfills[T Object] struct {
	feed       *feed.Feed
	size       int  // buckets
	relisting  bool // the feed has a load to finish; backfills wait for it
	generation int  // a backfill counts only if this is unchanged since it was sent
	ordered    bool // resourceVersions can be compared

	waiting  map[*bucket[T]]int // to their order of arrival
	arrivals int
	solos    int
	sharing  bool
}

func (b *bucket[T]) needsLoad() bool {
	b.stripe.mu.RLock()
	defer b.stripe.mu.RUnlock()
	return !b.loaded && !b.closed
}

func (s *source[T]) requestBackfill(b *bucket[T]) {
	s.enqueue(b)
	s.pump()
}

func (s *source[T]) enqueue(b *bucket[T]) {
	if b.needsLoad() {
		if s.waiting == nil {
			s.waiting = map[*bucket[T]]int{}
		}
		s.arrivals++
		s.waiting[b] = s.arrivals
	}
}

// pump starts the backfills that may start now.
func (s *source[T]) pump() {
	for len(s.waiting) > 0 && s.mode == clusterWide && !s.relisting && !s.sharing && s.ctx.Err() == nil {
		switch {
		case !s.ordered:
			// A list cannot be merged with the stream, so both begin again.
			s.relisting = true
			s.feed.Reload()
		case len(s.waiting) >= max(burstSize, s.size/burstShare):
			batch, generation := slices.Collect(maps.Keys(s.waiting)), s.generation
			s.waiting, s.sharing = nil, true
			s.env.Services.Go(func(context.Context) { s.backfill(s.ctx, "", batch, generation, func() { s.sharing = false }) })
		case s.solos < soloBackfills:
			b := slices.MinFunc(slices.Collect(maps.Keys(s.waiting)), func(a, b *bucket[T]) int { return s.waiting[a] - s.waiting[b] })
			generation := s.generation
			delete(s.waiting, b)
			s.solos++
			s.spawn(b, func(ctx context.Context) { s.backfill(ctx, b.name, []*bucket[T]{b}, generation, func() { s.solos-- }) })
		default:
			return
		}
	}
}

// backfill lists until the buckets are loaded or gone, or until the feed begins a
// load of its own, which covers them. Only its first attempt holds up other
// joiners: yield is called after it, under the source's lock.
func (s *source[T]) backfill(ctx context.Context, namespace string, buckets []*bucket[T], generation int, yield func()) {
	yieldOnce := sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		yield()
		s.pump()
	})
	defer yieldOnce()
	wanted := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.generation == generation && slices.ContainsFunc(buckets, (*bucket[T]).needsLoad)
	}
	for retry := new(feed.Retry); ctx.Err() == nil && wanted(); {
		err := s.env.Feeds.List(ctx, s.query(namespace), retry, func() feed.Load {
			s.dropEarly(buckets, generation)
			l := s.newLoad(buckets...)
			l.commit = func(resourceVersion string) {
				s.mu.Lock()
				defer s.mu.Unlock()
				if s.generation == generation {
					l.replace(resourceVersion, true)
				}
			}
			return l
		})
		if err == nil {
			return
		}
		yieldOnce()
		s.env.Feeds.Wait(ctx, retry, err, func(h part.Health) {
			s.announce(namespace, h)
			for _, b := range buckets {
				b.edit(func() {
					if !b.loaded {
						b.extend().filling = &h
					}
				})
			}
		})
	}
}

// dropEarly forgets the events that a LIST sent now will cover, so that they do
// not pile up while a backfill keeps failing. A void backfill covers nothing.
func (s *source[T]) dropEarly(buckets []*bucket[T], generation int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.generation != generation {
		return
	}
	for _, b := range buckets {
		b.stripe.mu.Lock()
		if b.more != nil {
			b.more.early = nil
		}
		b.stripe.mu.Unlock()
	}
}
