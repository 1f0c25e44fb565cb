package informers

import (
	"context"

	"github.com/tenantry/tenantry/internal/part"
)

// handlersPart starts a source's handlers for a tenant that has become active,
// and drains them when it leaves.
type handlersPart[T Object] struct{ s *source[T] }

// Reserve has nothing to prepare: the cache part makes the bucket.
func (handlersPart[T]) Reserve(part.Tenant) {}

func (h handlersPart[T]) Open(t part.Tenant, link part.Link) {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	h.s.startHandlers(h.s.find(t.Name), link)
	link.Report(part.Health{Ready: true})
}

func (h handlersPart[T]) Close(ctx context.Context, t part.Tenant, reason part.Reason, done func()) {
	h.s.find(t.Name).drain(ctx, reason, done)
}

// startHandlers gives every handler all of a bucket's objects. The source's lock is held.
func (s *source[T]) startHandlers(b *bucket[T], link part.Link) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	if b.audience != nil || b.draining || b.closed {
		return
	}
	b.audience, b.delivery = s.audience, link
	for r := range b.handlers() {
		r.introduce(b)
	}
}

// drain delivers what is queued until ctx ends, and calls done once no handler
// is running. Only a deleted namespace adds deletes to that.
func (b *bucket[T]) drain(ctx context.Context, reason part.Reason, done func()) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	if ctx.Err() != nil {
		b.abortMailboxes()
	} else {
		for r := range b.handlers() {
			if reason == part.Deleted || r.deleteOnLeave && reason == part.Deselected {
				for name, it := range b.objects.all() {
					b.mailbox(r).put(name, it, it, true)
				}
			}
		}
		for box := range b.mailboxes() {
			box.drain()
		}
	}
	if b.draining = true; b.boxes == nil {
		done()
		return
	}
	stopTimer := context.AfterFunc(ctx, func() {
		b.stripe.mu.Lock()
		defer b.stripe.mu.Unlock()
		b.abortMailboxes()
	})
	b.extend().drained = func() {
		stopTimer()
		done()
	}
}
