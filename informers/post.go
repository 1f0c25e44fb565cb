package informers

import (
	"fmt"
	"iter"

	"github.com/tenantry/tenantry/internal/part"
)

// audience is the handlers that a source has for every tenant. It is replaced, never changed.
type audience[T Object] struct{ registrations []*registration[T] }

// post is the delivery of one bucket's events. The stripe's lock guards it.
type post[T Object] struct {
	audience *audience[T] // nil until its handlers start
	delivery part.Link    // set with audience; nil for a cluster-scoped kind
	boxes    *mailbox[T]  // a list, of the handlers that have something to learn
}

// handlers visits those that are told of the bucket's changes.
func (b *bucket[T]) handlers() iter.Seq[*registration[T]] {
	return func(yield func(*registration[T]) bool) {
		if b.audience == nil || b.draining {
			return
		}
		for _, group := range [...][]*registration[T]{b.audience.registrations, b.extra().registrations} {
			for _, r := range group {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// tenant needs no lock of the caller's, once the handlers have started.
func (p *post[T]) tenant() part.Tenant {
	if p.delivery == nil {
		return part.Tenant{}
	}
	return p.delivery.Tenant()
}

// mailboxes allows the loop to remove the one that it is at.
func (p *post[T]) mailboxes() iter.Seq[*mailbox[T]] {
	return func(yield func(*mailbox[T]) bool) {
		for box := p.boxes; box != nil; box = box.next {
			if !yield(box) {
				return
			}
		}
	}
}

// findMailbox returns nil if the handler is up to date.
func (p *post[T]) findMailbox(r *registration[T]) *mailbox[T] {
	box := p.boxes
	for box != nil && box.registration != r {
		box = box.next
	}
	return box
}

// mailbox returns a handler's mailbox, for a change to be put into it.
func (b *bucket[T]) mailbox(r *registration[T]) *mailbox[T] {
	box := b.findMailbox(r)
	if box == nil {
		box = &mailbox[T]{registration: r, bucket: b, next: b.boxes}
		b.boxes = box
		r.users.Add(1)
	}
	return box
}

func (b *bucket[T]) removeMailbox(box *mailbox[T]) {
	at := &b.boxes
	for *at != box {
		at = &(*at).next
	}
	if *at = box.next; b.draining && b.boxes == nil {
		b.extra().drained()
	}
	box.registration.detached()
}

func (p *post[T]) abortMailboxes() {
	for box := range p.mailboxes() {
		box.abort()
	}
}

// reportOverdue degrades the tenant while a handler ignores its timeout.
func (p *post[T]) reportOverdue() {
	if p.delivery == nil {
		return
	}
	h := part.Health{Ready: true}
	for box := range p.mailboxes() {
		if r := box.registration; box.overdue {
			h.Stuck, h.Err = true, fmt.Errorf("handler %q has not returned, though its timeout of %s has passed", r.name, r.timeout)
		}
	}
	p.delivery.Report(h)
}
