package informers

import (
	"context"

	"github.com/tenantry/tenantry/internal/part"
)

// cachePart is a source's place in each tenant's lifecycle.
type cachePart[T Object] struct{ s *source[T] }

func (c cachePart[T]) Reserve(t part.Tenant) { c.s.reserve(t.Name) }

func (c cachePart[T]) Open(t part.Tenant, link part.Link) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.find(t.Name)
	b.opened = true
	b.edit(func() { b.cache = link })
	switch s.mode {
	case undecided:
	case perTenant:
		s.startFeed(b)
	case clusterWide:
		s.requestBackfill(b)
	}
}

func (c cachePart[T]) Close(_ context.Context, t part.Tenant, _ part.Reason, done func()) {
	c.s.closeBucket(c.s.find(t.Name), done)
}

func (s *source[T]) reserve(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := &bucket[T]{name: namespace, stripe: s.stripeOf(namespace), stream: s.health}
	b.loaded = s.clusterScoped.Load() && namespace != "" // no tenant has objects of such a kind
	s.size++
	b.edit(func() { b.stripe.buckets[namespace] = b })
}

// closeBucket drops a bucket's objects without telling any handler: leaving is
// not deletion.
func (s *source[T]) closeBucket(b *bucket[T], done func()) {
	var followers []follower
	b.edit(func() {
		if b.closed = true; b.more != nil {
			followers, b.more.followers = b.more.followers, nil
		}
	})
	for _, f := range followers {
		f.onClose()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size--
	delete(s.waiting, b)
	b.edit(func() {
		if delete(b.stripe.buckets, b.name); len(b.stripe.buckets) == 0 {
			b.stripe.buckets = map[string]*bucket[T]{} // a map never shrinks, and tenants keep a closed source reachable
		}
		b.objects, b.more = table[*item[T]]{}, nil
	})
	if s.size == 0 {
		select {
		case s.emptied <- struct{}{}:
		default:
		}
	}
	if t := s.tasks[b]; t != nil {
		t.onIdle = done
		t.stop()
	} else {
		done()
	}
}

// tasks is the goroutines that work for one bucket alone. The source's lock guards it.
type tasks struct {
	running int
	stop    context.CancelFunc // of the latest
	onIdle  func()             // set when the bucket closes
}

// spawn runs a task for one bucket, in place of any earlier one. Closing the
// bucket cancels it and waits for it. The source's lock is held.
func (s *source[T]) spawn(b *bucket[T], task func(context.Context)) {
	t := s.tasks[b]
	if t == nil {
		t = &tasks{}
	} else {
		t.stop()
	}
	ctx, cancel := context.WithCancel(s.ctx)
	t.stop = cancel
	started := s.env.Services.Go(func(context.Context) {
		task(ctx)
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.running--; t.running > 0 {
			return
		}
		if delete(s.tasks, b); t.onIdle != nil {
			t.onIdle()
		}
	})
	if started {
		t.running++
		s.tasks[b] = t
	}
}
