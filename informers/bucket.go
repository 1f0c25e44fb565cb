package informers

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/part"
)

// stripe is one shard's share of a source.
type stripe[T Object] struct {
	mu      sync.RWMutex // guards buckets and their contents; never held while user code runs
	buckets map[string]*bucket[T]
}

// bucket is one tenant's objects of one source, for one membership. The objects
// of a cluster-scoped kind are in a bucket without a name.
type bucket[T Object] struct {
	name   string
	stripe *stripe[T]

	// Guarded by the stripe's lock.
	objects map[string]*item[T]
	bad     map[string]error     // objects whose latest version cannot be decoded
	early   map[string]update[T] // the latest event per object, while its backfill is on its way
	floor   uint64               // events up to this version were in its backfill
	version uint64               // the newest that it has seen
	stream  *part.Health         // of the feed that serves it; shared, so never changed
	filling *part.Health         // of its backfill, if that is in trouble
	report  func(part.Health)
	post    *post[T] // nil until its handlers start

	projections map[*lens[T]]*projection[T]
	followers   []follower

	loaded bool
	synced bool // loaded and watched: reads may be served
	closed bool

	// Guarded by the source's lock.
	opened bool
	tasks  int32              // goroutines that work for it alone
	stop   context.CancelFunc // of its own feed or backfill
	onIdle func()             // called when it is closed and tasks is zero
}

// event applies a watch event.
func (b *bucket[T]) event(u update[T]) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	switch {
	case b.closed:
	case !b.loaded && b.report == nil: // not opened: its LIST is yet to be sent, and will be newer
	case !b.loaded:
		if b.early == nil {
			b.early = map[string]update[T]{}
		}
		b.early[u.name] = u
	case b.floor == 0 || u.version > b.floor:
		hadBad := len(b.bad) > 0
		if b.apply(u); hadBad || len(b.bad) > 0 {
			b.publish()
		}
	}
}

// replace makes the bucket equal to a list. If the stream ran on meanwhile, the
// two are merged: later events are kept on top of the list, and earlier ones that
// are still on their way are ignored.
func (b *bucket[T]) replace(list []update[T], version uint64, merge bool) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	if b.closed {
		return
	}
	if len(b.objects) > 0 {
		gone := maps.Clone(b.objects)
		for _, u := range list {
			delete(gone, u.name)
		}
		for name := range gone {
			b.apply(update[T]{name: name, deleted: true})
		}
	} else if len(list) > 0 {
		b.objects = make(map[string]*item[T], len(list))
	}
	b.bad = nil
	for _, u := range list {
		b.apply(u)
	}
	if b.version, b.floor = version, 0; merge {
		b.floor = version
		for _, u := range b.early {
			if u.version > version {
				b.apply(u)
			}
		}
	}
	b.early, b.loaded, b.filling = nil, true, nil
	b.publish()
}

func (b *bucket[T]) apply(u update[T]) {
	previous := b.objects[u.name]
	b.version = max(b.version, u.version)
	delete(b.bad, u.name)
	switch {
	case u.deleted && previous == nil:
	case u.deleted:
		delete(b.objects, u.name)
		last := previous
		if u.item != nil && u.item.uid == previous.uid {
			last = u.item
		}
		b.changed(u.name, previous, last, true)
	case u.err != nil:
		// The last good version stays, for the delete event.
		if b.bad == nil {
			b.bad = map[string]error{}
		}
		b.bad[u.name] = u.err
	case u.item != previous:
		if b.objects == nil {
			b.objects = map[string]*item[T]{}
		}
		b.objects[u.name] = u.item
		b.changed(u.name, previous, u.item, false)
	}
}

func (b *bucket[T]) changed(name string, previous, next *item[T], deleted bool) {
	b.project(name)
	if b.post != nil && !b.post.draining {
		for _, box := range b.post.boxes {
			box.put(name, previous, next, deleted)
		}
	}
}

// unreadable returns the error of the first object that cannot be decoded.
func (b *bucket[T]) unreadable() error {
	if len(b.bad) == 0 {
		return nil
	}
	return b.bad[slices.Min(slices.Collect(maps.Keys(b.bad)))]
}

// edit changes the bucket's health under the stripe's lock.
func (b *bucket[T]) edit(change func()) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	change()
	b.publish()
}

// publish reports under the lock, so that reports arrive in order.
func (b *bucket[T]) publish() {
	if !b.synced && b.loaded && b.stream.Ready {
		b.synced = true
		for _, f := range b.followers {
			if !isClosed(f.synced) {
				close(f.synced)
			}
		}
	}
	if b.report == nil || b.closed {
		return
	}
	h := *b.stream
	if h.Err == nil && h.Waiting == "" && b.filling != nil {
		h = *b.filling
	}
	if h.Ready = b.synced; h.Err == nil {
		h.Err = b.unreadable()
	}
	b.report(h)
}
