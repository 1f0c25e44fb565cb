package informers

import (
	"context"
	"fmt"
	"slices"

	"github.com/tenantry/tenantry/internal/part"
)

// post is the delivery of one bucket's events. The stripe's lock guards it.
type post[T Object] struct {
	tenant   part.Tenant
	report   func(part.Health) // nil for a cluster-scoped kind
	boxes    []*mailbox[T]
	draining bool   // it takes no more changes
	drained  func() // called once draining has emptied boxes
}

// handlersPart starts a source's handlers for a tenant that has become active,
// and drains them when it leaves.
type handlersPart[T Object] struct{ s *source[T] }

func (h handlersPart[T]) Reserve(t part.Tenant) {
	if b := h.s.find(t.Name); b != nil {
		b.stripe.mu.Lock()
		defer b.stripe.mu.Unlock()
		if b.post != nil {
			b.post.tenant = t
		}
	}
}

func (h handlersPart[T]) Open(t part.Tenant, report func(part.Health)) {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	h.s.startHandlers(h.s.find(t.Name), t, report)
	report(part.Health{Ready: true})
}

func (h handlersPart[T]) Close(ctx context.Context, t part.Tenant, reason part.Reason, done func()) {
	h.s.drain(ctx, h.s.find(t.Name), reason, done)
}

// startHandlers gives every handler all of a bucket's objects. The source's lock is held.
func (s *source[T]) startHandlers(b *bucket[T], t part.Tenant, report func(part.Health)) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	if b.post != nil || b.closed {
		return
	}
	b.post = &post[T]{tenant: t, report: report}
	for _, r := range s.registrations {
		r.attach(b)
	}
}

// drain delivers what is queued until ctx ends, and calls done once no handler
// is running. Only a deleted namespace adds deletes to that.
func (s *source[T]) drain(ctx context.Context, b *bucket[T], reason part.Reason, done func()) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	p := b.post
	if p == nil || len(p.boxes) == 0 {
		b.post = &post[T]{draining: true}
		done()
		return
	}
	abort := func() {
		for _, box := range slices.Clone(p.boxes) {
			box.abort()
		}
	}
	stopTimer := context.AfterFunc(ctx, func() {
		b.stripe.mu.Lock()
		defer b.stripe.mu.Unlock()
		abort()
	})
	p.draining, p.drained = true, func() {
		stopTimer()
		done()
	}
	if ctx.Err() != nil {
		abort()
		return
	}
	for _, box := range slices.Clone(p.boxes) {
		box.drain(reason == part.Deleted || box.registration.deleteOnLeave && reason == part.Deselected)
	}
}

func (p *post[T]) remove(box *mailbox[T]) {
	p.boxes = slices.DeleteFunc(p.boxes, func(other *mailbox[T]) bool { return other == box })
	if p.draining && len(p.boxes) == 0 {
		p.drained()
	}
}

// publish degrades the tenant while a handler ignores its timeout.
func (p *post[T]) publish() {
	if p.report == nil {
		return
	}
	h := part.Health{Ready: true}
	for _, box := range p.boxes {
		if box.overdue {
			r := box.registration
			h.Stuck, h.Err = true, fmt.Errorf("handler %q has not returned, though its timeout of %s has passed", r.name, r.timeout)
		}
	}
	p.report(h)
}
