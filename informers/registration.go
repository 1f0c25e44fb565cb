package informers

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/shard"
)

// delta is one step of a mailbox, before a view's filter is applied.
type delta[T Object] struct {
	bucket  *bucket[T]
	old     *item[T] // the last version delivered, if any
	now     *item[T] // for a delete, the last known version
	deleted bool
	initial bool
}

// registration is one handler of a source.
type registration[T Object] struct {
	source *source[T]
	name   string
	// deliver reports hidden if it told the handler that an object which still
	// exists has left its view.
	deliver       func(context.Context, delta[T]) (hidden bool, err error)
	timeout       time.Duration
	serial        bool       // one call at a time over all shards
	only          *bucket[T] // nil for every tenant
	deleteOnLeave bool
	log           *logr.Logger // the manager's if nil

	lanes  []*dispatch.Lane // one per shard, or a single one if serial
	series metrics.Call
	resync *time.Timer // guarded by the source's lock

	listing atomic.Bool  // tenants that start now are part of the first list
	initial atomic.Int64 // events of the first list that are not handled, plus one while listing
	synced  chan struct{}

	closing   chan struct{}
	closeOnce sync.Once
	users     atomic.Int64 // mailboxes, plus one until it is closed
	done      chan struct{}
}

func (s *source[T]) register(r *registration[T]) {
	r.source, r.series = s, s.env.Feeds.Metrics.Call(r.name, "handle")
	r.synced, r.closing, r.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
	if r.log == nil {
		r.log = &s.env.Feeds.Log
	}
	if r.serial {
		r.lanes = append(r.lanes, s.env.Table.Lane(shard.Of(r.name, s.env.Shards), 1))
	} else {
		for i := range s.stripes {
			r.lanes = append(r.lanes, s.env.Table.Lane(i, s.env.Workers))
		}
	}
	r.users.Store(1)
	r.initial.Store(1)
	r.listing.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	r.enrol(func(all []*registration[T]) []*registration[T] { return append(slices.Clip(all), r) }, r.introduce)
}

// enrol replaces the list of handlers that r belongs in, and calls then for each bucket
// that has the new list and has started its handlers. The source's lock is held.
func (r *registration[T]) enrol(edit func([]*registration[T]) []*registration[T], then func(*bucket[T])) {
	s := r.source
	if r.only == nil {
		s.audience = &audience[T]{edit(s.audience.registrations)}
	}
	s.eachOf(r.only, func(b *bucket[T]) {
		if r.only != nil {
			b.extend().registrations = edit(b.extra().registrations)
		}
		if b.audience != nil {
			b.audience = s.audience
			then(b)
		}
	})
}

// introduce gives the handler all of a bucket's objects. The locks of the source and
// the stripe are held.
func (r *registration[T]) introduce(b *bucket[T]) {
	if b.draining {
		return
	}
	if size := b.objects.len(); size > 0 {
		box := b.mailbox(r)
		box.changes = newTable[*change[T]](size)
		for name, it := range b.objects.all() {
			if c := box.put(name, nil, it, false); r.listing.Load() {
				c.initial = true
				r.initial.Add(1)
			}
		}
	}
	if r.only != nil {
		r.listed()
	}
}

func (r *registration[T]) lane(b *bucket[T]) *dispatch.Lane {
	return r.lanes[b.stripe.shard%len(r.lanes)]
}

// endListing closes the first list: tenants that start later are not in it.
func (r *registration[T]) endListing() {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.listed()
}

func (r *registration[T]) listed() {
	if r.listing.Swap(false) && r.initial.Add(-1) == 0 {
		close(r.synced)
	}
}

func (r *registration[T]) handled(c *change[T]) {
	if c.initial {
		if c.initial = false; r.initial.Add(-1) == 0 {
			close(r.synced)
		}
	}
}

func (r *registration[T]) detached() {
	if r.users.Add(-1) == 0 {
		for _, lane := range r.lanes {
			lane.Close()
		}
		close(r.done)
	}
}

// close does not wait, so that a handler can close itself.
func (r *registration[T]) close() {
	r.closeOnce.Do(func() {
		s := r.source
		s.mu.Lock()
		defer s.mu.Unlock()
		if close(r.closing); r.resync != nil {
			r.resync.Stop()
		}
		without := func(all []*registration[T]) []*registration[T] {
			return slices.DeleteFunc(slices.Clone(all), func(other *registration[T]) bool { return other == r })
		}
		r.enrol(without, func(b *bucket[T]) {
			if box := b.findMailbox(r); box != nil {
				box.abort()
			}
		})
		r.detached()
	})
}
