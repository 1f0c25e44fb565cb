package store

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tenantry/tenantry/informers/internal/receive"
	"github.com/tenantry/tenantry/internal/part"
)

// Bucket is one tenant's objects of one source, for one membership. The objects
// of a cluster-scoped kind are in a bucket without a name.
type Bucket[T Object, D any] struct {
	name      string
	partition *partition[T, D]

	// sorted is the objects in order, from a list until the next change or period. It is set under the read lock.
	sorted atomic.Pointer[[]Named[T]]

	// Guarded by the partition's lock.
	objects Table[*Item[T]]
	floor   uint64       // events up to this version were in its backfill
	version uint64       // the newest that it has seen
	stream  *part.Health // of the feed that serves it; shared, so never changed
	cache   part.Link    // nil until it is opened
	more    *extras[T, D]
	// Delivery belongs to the OnChange, and the store never looks into it.
	Delivery D

	loaded bool
	synced bool // loaded and watched: reads may be served
	closed bool
}

// extras is what most buckets do without. The partition's lock guards it.
type extras[T Object, D any] struct {
	bad      map[string]error     // objects whose latest version cannot be decoded
	early    map[string]update[T] // the latest event per object, while its backfill is on its way
	backfill *part.Health         // set while that is in trouble

	projections map[*Reader[T, D]]*projection[T]
	waiters     []waiter
}

// extra returns the bucket's extras, to read.
func (b *Bucket[T, D]) extra() *extras[T, D] { return cmp.Or(b.more, &b.partition.none) }

// extend returns the bucket's extras, to change.
func (b *Bucket[T, D]) extend() *extras[T, D] {
	if b.more == nil {
		b.more = &extras[T, D]{}
	}
	return b.more
}

// Name is the bucket's namespace.
func (b *Bucket[T, D]) Name() string { return b.name }

// Shard is the one that the bucket's tenant belongs to.
func (b *Bucket[T, D]) Shard() int { return b.partition.shard }

// Lock takes the lock that the bucket shares with the rest of its partition.
func (b *Bucket[T, D]) Lock() { b.partition.mu.Lock() }

// Unlock releases it.
func (b *Bucket[T, D]) Unlock() { b.partition.mu.Unlock() }

// Len is the number of objects. The lock is held.
func (b *Bucket[T, D]) Len() int { return b.objects.Len() }

// All visits the objects by name, in no order. The lock is held.
func (b *Bucket[T, D]) All() iter.Seq2[string, *Item[T]] { return b.objects.All() }

// Closed reports whether the tenant has left. The lock is held.
func (b *Bucket[T, D]) Closed() bool { return b.closed }

// applyEvent applies a watch event.
func (b *Bucket[T, D]) applyEvent(u update[T]) {
	b.partition.mu.Lock()
	defer b.partition.mu.Unlock()
	switch {
	case b.closed:
	case !b.loaded && b.cache == nil: // not opened: its LIST is yet to be sent, and will be newer
	case !b.loaded:
		b.extend()
		if b.more.early == nil {
			b.more.early = map[string]update[T]{}
		}
		b.more.early[u.name] = u
	case b.floor == 0 || u.version > b.floor:
		hadBad := len(b.extra().bad) > 0
		b.apply(u)
		if hadBad || len(b.extra().bad) > 0 {
			b.publish()
		}
	}
}

// replace makes the bucket equal to a list. If the stream ran on meanwhile, the
// two are merged: later events are kept on top of the list, and earlier ones that
// are still on their way are ignored.
func (b *Bucket[T, D]) replace(list []update[T], version uint64, merge bool) {
	b.partition.mu.Lock()
	defer b.partition.mu.Unlock()
	if b.closed {
		return
	}
	if b.objects.Len() > 0 {
		gone := maps.Collect(b.objects.All())
		for _, u := range list {
			delete(gone, u.name)
		}
		for name := range gone {
			b.apply(update[T]{name: name, deleted: true})
		}
	} else {
		b.objects = NewTable[*Item[T]](len(list))
	}
	early := b.extra().early
	if b.more != nil {
		b.more.bad, b.more.early, b.more.backfill = nil, nil, nil
	}
	for _, u := range list {
		b.apply(u)
	}
	b.version, b.floor = version, 0
	if merge {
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

func (b *Bucket[T, D]) apply(u update[T]) {
	previous := b.objects.Get(u.name)
	b.version = max(b.version, u.version)
	delete(b.extra().bad, u.name)
	switch {
	case u.deleted && previous == nil:
	case u.deleted:
		b.objects.Delete(u.name)
		last := previous
		if u.item != nil && u.item.uid == previous.uid {
			last = u.item
		}
		b.changed(u.name, previous, last, true)
	case u.err != nil:
		// The last good version stays, for the delete event.
		b.extend()
		if b.more.bad == nil {
			b.more.bad = map[string]error{}
		}
		b.more.bad[u.name] = u.err
	case u.item != previous:
		if previous != nil {
			u.item.usedIn.Store(previous.usedIn.Load()) // it is the object that is in use, whatever its version
		}
		b.objects.Set(u.name, u.item)
		b.changed(u.name, previous, u.item, false)
	}
}

func (b *Bucket[T, D]) changed(name string, previous, next *Item[T], deleted bool) {
	b.sorted.Store(nil)
	b.project(name)
	b.partition.store.onChange(b, name, previous, next, deleted)
}

// unreadable returns the error of the first object that cannot be decoded.
func (b *Bucket[T, D]) unreadable() error {
	bad := b.extra().bad
	if len(bad) == 0 {
		return nil
	}
	return bad[slices.Min(slices.Collect(maps.Keys(bad)))]
}

// check returns a bare sentinel if b, which may be nil, cannot be read. The lock is held.
func (b *Bucket[T, D]) check() error {
	switch {
	case b == nil || b.closed:
		return ErrNotTenant
	case !b.synced:
		return ErrNotSynced
	}
	return nil
}

// Get returns nil and no error if the object does not exist. It fails with a bare
// ErrNotTenant or ErrNotSynced, or with the reason why the object cannot be decoded.
func (b *Bucket[T, D]) Get(name string) (*Item[T], error) {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	return b.get(name)
}

func (b *Bucket[T, D]) get(name string) (*Item[T], error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	if b.more != nil && b.more.bad[name] != nil {
		return nil, b.more.bad[name]
	}
	return b.objects.Get(name), nil
}

// Named is an item with its object's name.
type Named[T Object] struct {
	Name string
	Item *Item[T]
}

func byName[T Object](a, b Named[T]) int { return cmp.Compare(a.Name, b.Name) }

// Items returns a bucket's contents in order of name, which must not be changed. open is false
// if the tenant has left since it was found.
func (b *Bucket[T, D]) Items() (items []Named[T], open bool, unreadable error) {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	if known := b.sorted.Load(); known != nil {
		return *known, !b.closed, b.unreadable()
	}
	sorted := make([]Named[T], 0, b.objects.Len())
	for name, it := range b.objects.All() {
		sorted = append(sorted, Named[T]{name, it})
	}
	if len(sorted) > 1 {
		slices.SortFunc(sorted, byName)
		b.sorted.Store(&sorted)
		b.partition.store.codec.usage.held.Store(true)
	}
	return sorted, !b.closed, b.unreadable()
}

// Bookmark says that the bucket's own watch has sent all up to a version.
func (b *Bucket[T, D]) Bookmark(resourceVersion []byte) {
	version, _ := receive.ParseVersion(resourceVersion)
	b.Lock()
	defer b.Unlock()
	b.version = max(b.version, version)
}

// Version is the newest resourceVersion that the bucket has seen.
func (b *Bucket[T, D]) Version() uint64 {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	return b.version
}
