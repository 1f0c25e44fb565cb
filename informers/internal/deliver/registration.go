// Package deliver is the third step of an object's way. It keeps what each handler has yet
// to learn of each tenant, and calls the handlers on their shards' workers, with retries.
//
// Queues and mailboxes are guarded by their bucket's lock, which a change arrives under, so
// an event takes no further one of a source. The lock of [Handlers] is second in the order
// source, handlers, partition, shard. It is taken when a handler comes or goes and when a
// tenant starts: never for an event or a read.
//
// User code runs only through a [Handler]'s Deliver, on a worker, with no lock held.
package deliver

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// Config is what a source's handlers need of the manager.
type Config struct {
	Shards, Workers int
	// Lane returns a new lane on a shard, with that many workers.
	Lane     func(shard, workers int) *dispatch.Lane
	Services *lifecycle.Services
	Metrics  *metrics.Metrics
	Log      *logr.Logger
}

// Handlers is all the handlers of one source. It is the [part.Resource] that starts
// them for a tenant that has become active, and drains them when it leaves.
type Handlers[T store.Object] struct {
	config Config
	store  *store.Store[T, Queue[T]]

	mu     sync.Mutex // guards shared, and orders registrations with the start of a tenant
	shared *handlerList[T]
}

// handlerList is the handlers that a source has for every tenant. It is replaced, never changed.
type handlerList[T store.Object] struct{ registrations []*Registration[T] }

// New returns the handlers of a store whose OnChange is [Enqueue].
func New[T store.Object](config Config, s *store.Store[T, Queue[T]]) *Handlers[T] {
	return &Handlers[T]{config: config, store: s, shared: &handlerList[T]{}}
}

// Delta is one step of a mailbox, before a view's filter is applied.
type Delta[T store.Object] struct {
	Old     *store.Item[T] // the last version delivered, if any
	Now     *store.Item[T] // for a delete, the last known version
	Deleted bool
	Initial bool      // it is part of the handler's first list
	Use     store.Use // Briefly, if another handler has yet to handle a change of this object
	queue   *Queue[T]
}

// Tenant is the object's tenant as it is now, or zero for a cluster-scoped kind.
func (d Delta[T]) Tenant() part.Tenant { return d.queue.tenant() }

// Handler describes one handler of a source.
type Handler[T store.Object] struct {
	Name string
	// Deliver runs on a worker, with no lock held. It reports hidden if it told the
	// handler that an object which still exists has left its view.
	Deliver       func(context.Context, Delta[T]) (hidden bool, err error)
	Timeout       time.Duration              // of a call; none if zero
	Serial        bool                       // one call at a time over all shards
	Only          *store.Bucket[T, Queue[T]] // nil for every tenant
	DeleteOnLeave bool                       // a deselected tenant's objects get deletes
	Log           *logr.Logger               // the manager's if nil
}

// Registration is a Handler that has been registered.
type Registration[T store.Object] struct {
	Handler[T]
	handlers *Handlers[T]

	lanes  []*dispatch.Lane // one per shard, or a single one if serial
	series metrics.Call
	resync *time.Timer // guarded by the handlers' lock

	listing atomic.Bool  // tenants that start now are part of the first list
	initial atomic.Int64 // events of the first list that are not handled, plus one while listing
	synced  chan struct{}

	closing   chan struct{}
	closeOnce sync.Once
	users     atomic.Int64 // mailboxes, plus one until it is closed
	done      chan struct{}
}

// Register adds a handler. It is given the objects of each tenant that has started.
func (h *Handlers[T]) Register(handler Handler[T]) *Registration[T] {
	r := &Registration[T]{Handler: handler, handlers: h, series: h.config.Metrics.Call(handler.Name, "handle")}
	r.synced, r.closing, r.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
	if r.Log == nil {
		r.Log = h.config.Log
	}
	if r.Serial {
		r.lanes = append(r.lanes, h.config.Lane(shard.Of(r.Name, h.config.Shards), 1))
	} else {
		for i := range h.config.Shards {
			r.lanes = append(r.lanes, h.config.Lane(i, h.config.Workers))
		}
	}
	r.users.Store(1)
	r.initial.Store(1)
	r.listing.Store(true)
	h.mu.Lock()
	defer h.mu.Unlock()
	r.editList(func(all []*Registration[T]) []*Registration[T] { return append(slices.Clip(all), r) }, r.replay)
	return r
}

// Synced closes once the handler has been given its first list.
func (r *Registration[T]) Synced() <-chan struct{} { return r.synced }

// Done closes once the registration is closed and its last call has returned.
func (r *Registration[T]) Done() <-chan struct{} { return r.done }

// editList replaces the list of handlers that r belongs in, and calls then for each bucket
// that has the new list and has started its handlers. The handlers' lock is held.
func (r *Registration[T]) editList(edit func([]*Registration[T]) []*Registration[T], then func(*store.Bucket[T, Queue[T]])) {
	h := r.handlers
	if r.Only == nil {
		h.shared = &handlerList[T]{edit(h.shared.registrations)}
	}
	h.store.EachLocked(r.Only, func(b *store.Bucket[T, Queue[T]]) {
		q := &b.Delivery
		if r.Only != nil {
			more := q.extend()
			more.own = edit(more.own)
		}
		if q.shared != nil {
			q.shared = h.shared
			then(b)
		}
	})
}

// replay gives the handler all of a bucket's objects. The locks of the handlers and
// the bucket are held.
func (r *Registration[T]) replay(b *store.Bucket[T, Queue[T]]) {
	if b.Delivery.draining {
		return
	}
	if size := b.Len(); size > 0 {
		box := r.mailbox(b)
		box.changes = store.NewTable[*change[T]](size)
		for name, it := range b.All() {
			c := box.put(name, nil, it, false)
			if r.listing.Load() {
				c.initial = true
				r.initial.Add(1)
			}
		}
	}
	if r.Only != nil {
		r.listed()
	}
}

func (r *Registration[T]) lane(b *store.Bucket[T, Queue[T]]) *dispatch.Lane {
	return r.lanes[b.Shard()%len(r.lanes)]
}

// EndListing closes the first list: tenants that start later are not in it.
func (r *Registration[T]) EndListing() {
	r.handlers.mu.Lock()
	defer r.handlers.mu.Unlock()
	r.listed()
}

func (r *Registration[T]) listed() {
	wasListing := r.listing.Swap(false)
	if wasListing {
		r.countDown()
	}
}

func (r *Registration[T]) handled(c *change[T]) {
	if c.initial {
		c.initial = false
		r.countDown()
	}
}

// countDown takes one from what the first list waits for.
func (r *Registration[T]) countDown() {
	left := r.initial.Add(-1)
	if left == 0 {
		close(r.synced)
	}
}

func (r *Registration[T]) detached() {
	left := r.users.Add(-1)
	if left == 0 {
		for _, lane := range r.lanes {
			lane.Close()
		}
		close(r.done)
	}
}

// Close does not wait, so that a handler can close itself.
func (r *Registration[T]) Close() {
	r.closeOnce.Do(func() {
		h := r.handlers
		h.mu.Lock()
		defer h.mu.Unlock()
		close(r.closing)
		if r.resync != nil {
			r.resync.Stop()
		}
		without := func(all []*Registration[T]) []*Registration[T] {
			return slices.DeleteFunc(slices.Clone(all), func(other *Registration[T]) bool { return other == r })
		}
		r.editList(without, func(b *store.Bucket[T, Queue[T]]) {
			if box := b.Delivery.findMailbox(r); box != nil {
				box.abort()
			}
		})
		r.detached()
	})
}

// ResyncEvery replays the cache to the handler, as updates from each object to itself.
func (r *Registration[T]) ResyncEvery(period time.Duration) {
	r.handlers.mu.Lock()
	defer r.handlers.mu.Unlock()
	if lifecycle.Closed(r.closing) {
		return
	}
	r.resync = time.AfterFunc(period, func() {
		r.handlers.store.EachLocked(r.Only, func(b *store.Bucket[T, Queue[T]]) {
			if !b.Delivery.active() || lifecycle.Closed(r.closing) {
				return
			}
			for name, it := range b.All() {
				box := r.mailbox(b)
				if box.changes.Get(name) == nil {
					box.put(name, it, it, false)
				}
			}
		})
		r.ResyncEvery(period)
	})
}
