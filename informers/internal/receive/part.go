package receive

import (
	"context"

	"github.com/tenantry/tenantry/internal/part"
)

// Reserve makes a tenant's bucket, so that a load which begins now covers it.
func (s *Source[B]) Reserve(t part.Tenant) { s.addBucket(t.Name) }

// Open has a tenant's bucket loaded and watched.
func (s *Source[B]) Open(t part.Tenant, link part.Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.store.Find(t.Name)
	if s.config.Optional {
		link = optional{link}
	}
	b.Open(link)
	switch s.mode {
	case undecided:
	case perTenant:
		s.startFeed(b)
	case clusterWide:
		s.requestBackfill(b)
	}
}

// optional turns a load that is refused, or fails again, from a failed part into a degraded one.
type optional struct{ part.Link }

func (o optional) Report(h part.Health) {
	h.Ready = h.Ready || h.Refusals > 0 || h.Failures > 1
	o.Link.Report(h)
}

// Close ends a tenant's watch and drops its bucket.
func (s *Source[B]) Close(_ context.Context, t part.Tenant, _ part.Reason, done func()) {
	s.CloseBucket(s.store.Find(t.Name), done)
}

func (s *Source[B]) addBucket(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	loaded := s.clusterScoped.Load() && namespace != "" // no tenant has objects of such a kind
	s.size++
	s.store.Add(namespace, s.health, loaded)
}

// CloseBucket drops a bucket's objects without telling any handler: leaving is
// not deletion. It calls done once no goroutine works for the bucket.
func (s *Source[B]) CloseBucket(b B, done func()) {
	b.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size--
	delete(s.waiting, b)
	s.store.Remove(b)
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
func (s *Source[B]) spawn(b B, task func(context.Context)) {
	t := s.tasks[b]
	if t == nil {
		t = &tasks{}
	} else {
		t.stop()
	}
	ctx, cancel := context.WithCancel(s.ctx)
	t.stop = cancel
	started := s.config.Services.Go(func(context.Context) {
		task(ctx)
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		t.running--
		if t.running > 0 {
			return
		}
		delete(s.tasks, b)
		if t.onIdle != nil {
			t.onIdle()
		}
	})
	if started {
		t.running++
		s.tasks[b] = t
	}
}
