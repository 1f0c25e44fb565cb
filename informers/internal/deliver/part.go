package deliver

import (
	"context"

	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/part"
)

// Reserve has nothing to prepare: the watch's part makes the bucket.
func (*Handlers[T]) Reserve(part.Tenant) {}

// Open starts the handlers for a tenant that has become active.
func (h *Handlers[T]) Open(t part.Tenant, link part.Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start(h.store.Find(t.Name), link)
	link.Report(part.Health{Ready: true})
}

// Close drains the queue of a tenant that leaves.
func (h *Handlers[T]) Close(ctx context.Context, t part.Tenant, reason part.Reason, done func()) {
	Drain(ctx, h.store.Find(t.Name), reason, done)
}

// StartClusterScoped starts the handlers for the one bucket of a cluster-scoped kind.
func (h *Handlers[T]) StartClusterScoped(b *store.Bucket[T, Queue[T]]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start(b, nil)
}

// start gives every handler all of a bucket's objects. The handlers' lock is held.
func (h *Handlers[T]) start(b *store.Bucket[T, Queue[T]], link part.Link) {
	q := &b.Delivery
	b.Lock()
	defer b.Unlock()
	if q.shared != nil || q.draining || b.Closed() {
		return
	}
	q.shared, q.link = h.shared, link
	for r := range q.handlers() {
		r.replay(b)
	}
}

// Drain delivers what is queued until ctx ends, and calls done once no handler
// is running. Only a deleted namespace adds deletes to that.
func Drain[T store.Object](ctx context.Context, b *store.Bucket[T, Queue[T]], reason part.Reason, done func()) {
	q := &b.Delivery
	b.Lock()
	defer b.Unlock()
	if ctx.Err() != nil {
		q.abortMailboxes()
	} else {
		for r := range q.handlers() {
			if reason == part.Deleted || r.DeleteOnLeave && reason == part.Deselected {
				for name, it := range b.All() {
					r.mailbox(b).put(name, it, it, true)
				}
			}
		}
		for box := range q.mailboxes() {
			box.drain()
		}
	}
	q.draining = true
	if q.boxes == nil {
		done()
		return
	}
	stopTimer := context.AfterFunc(ctx, func() {
		b.Lock()
		defer b.Unlock()
		q.abortMailboxes()
	})
	q.extend().drained = func() {
		stopTimer()
		done()
	}
}
