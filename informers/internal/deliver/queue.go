package deliver

import (
	"fmt"
	"iter"

	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
)

// Queue is the delivery of one bucket's events. It lies inside the bucket, whose lock guards it.
type Queue[T store.Object] struct {
	shared   *handlerList[T] // nil until its handlers start
	link     part.Link       // set with shared; nil for a cluster-scoped kind
	boxes    *mailbox[T]     // a list, of the handlers that have something to learn
	more     *extras[T]
	draining bool // its handlers take no more changes
}

// extras is what most queues do without.
type extras[T store.Object] struct {
	own     []*Registration[T] // handlers of this bucket alone
	drained func()             // called once draining has emptied the mailboxes
}

// extend returns the queue's extras, to change.
func (q *Queue[T]) extend() *extras[T] {
	if q.more == nil {
		q.more = &extras[T]{}
	}
	return q.more
}

// Enqueue is the [store.OnChange] that tells a bucket's handlers.
func Enqueue[T store.Object](b *store.Bucket[T, Queue[T]], name string, previous, next *store.Item[T], deleted bool) {
	for r := range b.Delivery.handlers() {
		r.mailbox(b).put(name, previous, next, deleted)
	}
}

// active reports whether the handlers have started and still take changes.
func (q *Queue[T]) active() bool { return q.shared != nil && !q.draining }

// handlers visits those that are told of the bucket's changes.
func (q *Queue[T]) handlers() iter.Seq[*Registration[T]] {
	return func(yield func(*Registration[T]) bool) {
		if !q.active() {
			return
		}
		groups := [2][]*Registration[T]{q.shared.registrations}
		if q.more != nil {
			groups[1] = q.more.own
		}
		for _, group := range groups {
			for _, r := range group {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// tenant needs no lock of the caller's, once the handlers have started.
func (q *Queue[T]) tenant() part.Tenant {
	if q.link == nil {
		return part.Tenant{}
	}
	return q.link.Tenant()
}

// mailboxes allows the loop to remove the one that it is at.
func (q *Queue[T]) mailboxes() iter.Seq[*mailbox[T]] {
	return func(yield func(*mailbox[T]) bool) {
		for box := q.boxes; box != nil; box = box.next {
			if !yield(box) {
				return
			}
		}
	}
}

// findMailbox returns nil if the handler is up to date.
func (q *Queue[T]) findMailbox(r *Registration[T]) *mailbox[T] {
	box := q.boxes
	for box != nil && box.registration != r {
		box = box.next
	}
	return box
}

// mailbox returns the handler's mailbox in a bucket, for a change to be put into it.
func (r *Registration[T]) mailbox(b *store.Bucket[T, Queue[T]]) *mailbox[T] {
	q := &b.Delivery
	box := q.findMailbox(r)
	if box == nil {
		box = &mailbox[T]{registration: r, bucket: b, next: q.boxes}
		q.boxes = box
		r.users.Add(1)
	}
	return box
}

func (q *Queue[T]) removeMailbox(box *mailbox[T]) {
	at := &q.boxes
	for *at != box {
		at = &(*at).next
	}
	*at = box.next
	if q.draining && q.boxes == nil {
		q.more.drained()
		q.more.drained = nil
	}
	box.registration.detached()
}

func (q *Queue[T]) abortMailboxes() {
	for box := range q.mailboxes() {
		box.abort()
	}
}

// reportOverdue degrades the tenant while a handler ignores its timeout.
func (q *Queue[T]) reportOverdue() {
	if q.link == nil {
		return
	}
	h := part.Health{Ready: true}
	for box := range q.mailboxes() {
		if r := box.registration; box.overdue {
			h.Stuck, h.Err = true, fmt.Errorf("handler %q has not returned, though its timeout of %s has passed", r.Name, r.Timeout)
		}
	}
	q.link.Report(h)
}

// AppendEntries adds the queue's share of the ledger. stray says that its tenant is
// no member any more. The bucket's lock is held, at least for reading.
func (q *Queue[T]) AppendEntries(entries []leak.Entry, stray bool) []leak.Entry {
	for box := range q.mailboxes() {
		entries = box.appendEntries(entries, stray)
	}
	return entries
}
