package informers

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/part"
)

// stripe is one shard's share of a source.
type stripe[T Object] struct {
	mu      sync.RWMutex // guards buckets and their contents; never held while user code runs
	buckets map[string]*bucket[T]
	shard   int
	none    extras[T] // stands in for those of a bucket without any; never changed
}

// bucket is one tenant's objects of one source, for one membership. The objects
// of a cluster-scoped kind are in a bucket without a name.
type bucket[T Object] struct {
	name   string
	stripe *stripe[T]

	// Guarded by the stripe's lock.
	objects table[*item[T]]
	floor   uint64       // events up to this version were in its backfill
	version uint64       // the newest that it has seen
	stream  *part.Health // of the feed that serves it; shared, so never changed
	cache   part.Link    // nil until it is opened
	more    *extras[T]
	post[T]

	loaded   bool
	synced   bool // loaded and watched: reads may be served
	draining bool // its handlers take no more changes
	closed   bool

	opened bool // guarded by the source's lock
}

// extras is what most buckets do without. The stripe's lock guards it.
type extras[T Object] struct {
	bad     map[string]error     // objects whose latest version cannot be decoded
	early   map[string]update[T] // the latest event per object, while its backfill is on its way
	filling *part.Health         // of its backfill, if that is in trouble

	projections   map[*lens[T]]*projection[T]
	followers     []follower
	registrations []*registration[T] // handlers of this bucket alone
	drained       func()             // called once draining has emptied the mailboxes
}

// extra returns the bucket's extras, to read.
func (b *bucket[T]) extra() *extras[T] { return cmp.Or(b.more, &b.stripe.none) }

// extend returns the bucket's extras, to change.
func (b *bucket[T]) extend() *extras[T] {
	if b.more == nil {
		b.more = &extras[T]{}
	}
	return b.more
}

// event applies a watch event.
func (b *bucket[T]) event(u update[T]) {
	b.stripe.mu.Lock()
	defer b.stripe.mu.Unlock()
	switch {
	case b.closed:
	case !b.loaded && b.cache == nil: // not opened: its LIST is yet to be sent, and will be newer
	case !b.loaded:
		if b.extend().early == nil {
			b.more.early = map[string]update[T]{}
		}
		b.more.early[u.name] = u
	case b.floor == 0 || u.version > b.floor:
		hadBad := len(b.extra().bad) > 0
		if b.apply(u); hadBad || len(b.extra().bad) > 0 {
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
	if b.objects.len() > 0 {
		gone := maps.Collect(b.objects.all())
		for _, u := range list {
			delete(gone, u.name)
		}
		for name := range gone {
			b.apply(update[T]{name: name, deleted: true})
		}
	} else {
		b.objects = newTable[*item[T]](len(list))
	}
	early := b.extra().early
	if b.more != nil {
		b.more.bad, b.more.early, b.more.filling = nil, nil, nil
	}
	for _, u := range list {
		b.apply(u)
	}
	if b.version, b.floor = version, 0; merge {
		b.floor = version
		for _, u := range early {
			if u.version > version {
				b.apply(u)
			}
		}
	}
	b.loaded = true
	b.publish()
}

func (b *bucket[T]) apply(u update[T]) {
	previous := b.objects.get(u.name)
	b.version = max(b.version, u.version)
	delete(b.extra().bad, u.name)
	switch {
	case u.deleted && previous == nil:
	case u.deleted:
		b.objects.delete(u.name)
		last := previous
		if u.item != nil && u.item.uid == previous.uid {
			last = u.item
		}
		b.changed(u.name, previous, last, true)
	case u.err != nil:
		// The last good version stays, for the delete event.
		if b.extend().bad == nil {
			b.more.bad = map[string]error{}
		}
		b.more.bad[u.name] = u.err
	case u.item != previous:
		b.objects.set(u.name, u.item)
		b.changed(u.name, previous, u.item, false)
	}
}

func (b *bucket[T]) changed(name string, previous, next *item[T], deleted bool) {
	b.project(name)
	for r := range b.handlers() {
		b.mailbox(r).put(name, previous, next, deleted)
	}
}

// unreadable returns the error of the first object that cannot be decoded.
func (b *bucket[T]) unreadable() error {
	bad := b.extra().bad
	if len(bad) == 0 {
		return nil
	}
	return bad[slices.Min(slices.Collect(maps.Keys(bad)))]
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
		for _, f := range b.extra().followers {
			if !isClosed(f.synced) {
				close(f.synced)
			}
		}
	}
	if b.cache == nil || b.closed {
		return
	}
	h := *b.stream
	if filling := b.extra().filling; h.Err == nil && h.Waiting == "" && filling != nil {
		h = *filling
	}
	if h.Ready = b.synced; h.Err == nil {
		h.Err = b.unreadable()
	}
	b.cache.Report(h)
}
