// Package store is the second step of an object's way. It packs what package receive
// hands over, keeps it in a bucket for each tenant, and decodes what is read. It passes
// each change to an [OnChange], and knows nothing of handlers.
//
// A decoded object hangs on its item while it is in use, so a repeated read takes no further
// lock. An event stays decoded only while another handler has yet to see it, so a load leaves
// nothing behind. A change only marks a name for the indexes, and the next lookup runs their
// functions: on the watch's goroutine, slow ones would make the server drop the watch.
//
// A store has a lock for each shard's partition, third in the order source, handlers,
// partition, shard. It is the only one that an event or a Get takes. Under it a bucket
// reports its health, which takes the shard's lock. A [Reader] has a lock of its own,
// under which nothing else is taken.
//
// User code never runs under a lock. A [Codec]'s Transform runs once for each version, on the
// watch's goroutine. A Reader's transform and index functions run on the goroutine that reads.
package store

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// The errors of a read.
var (
	ErrNotTenant = errors.New("not a tenant")
	ErrNotSynced = errors.New("not synced yet")
)

// OnChange is told, under the bucket's lock, that a name went from previous to next. For
// a delete, next is the object's last state. It must not block or run user code.
type OnChange[T Object, D any] func(b *Bucket[T, D], name string, previous, next *Item[T], deleted bool)

// Store holds one source's objects of type T, in a bucket for each tenant. D is what
// delivery keeps for each bucket. It lies inside the bucket, so that a tenant costs one
// allocation and an event one lock.
type Store[T Object, D any] struct {
	codec      *Codec[T]
	onChange   OnChange[T, D]
	partitions []partition[T, D]
}

// partition is one shard's share of a store.
type partition[T Object, D any] struct {
	mu      sync.RWMutex // guards buckets and their contents; never held while user code runs
	buckets map[string]*Bucket[T, D]
	store   *Store[T, D]
	shard   int
	none    extras[T, D] // stands in for those of a bucket without any; never changed
}

// New returns an empty store.
func New[T Object, D any](codec *Codec[T], shards int, onChange OnChange[T, D]) *Store[T, D] {
	s := &Store[T, D]{codec: codec, onChange: onChange, partitions: make([]partition[T, D], shards)}
	for i := range s.partitions {
		p := &s.partitions[i]
		p.store, p.shard, p.buckets = s, i, map[string]*Bucket[T, D]{}
	}
	return s
}

func (s *Store[T, D]) partitionOf(namespace string) *partition[T, D] {
	return &s.partitions[shard.Of(namespace, len(s.partitions))]
}

// Add makes a namespace's bucket. One that is loaded from the start needs no LIST.
func (s *Store[T, D]) Add(namespace string, stream *part.Health, loaded bool) {
	b := &Bucket[T, D]{name: namespace, partition: s.partitionOf(namespace), stream: stream, loaded: loaded}
	b.edit(func() { b.partition.buckets[namespace] = b })
}

// Remove drops a closed bucket and its objects, without a call of OnChange.
func (s *Store[T, D]) Remove(b *Bucket[T, D]) {
	b.edit(func() {
		p := b.partition
		delete(p.buckets, b.name)
		if len(p.buckets) == 0 {
			p.buckets = map[string]*Bucket[T, D]{} // a map never shrinks, and tenants keep a closed source reachable
		}
		b.objects, b.more = Table[*Item[T]]{}, nil
		b.sorted.Store(nil)
	})
}

// Find returns nil if the namespace has no bucket.
func (s *Store[T, D]) Find(namespace string) *Bucket[T, D] {
	p := s.partitionOf(namespace)
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.buckets[namespace]
}

// Readable returns a namespace's bucket, or a bare ErrNotTenant or ErrNotSynced.
func (s *Store[T, D]) Readable(namespace string) (*Bucket[T, D], error) {
	p := s.partitionOf(namespace)
	p.mu.RLock()
	defer p.mu.RUnlock()
	b := p.buckets[namespace]
	if err := b.check(); err != nil {
		return nil, err
	}
	return b, nil
}

// Get is [Bucket.Get] in a namespace's bucket.
func (s *Store[T, D]) Get(namespace, name string) (*Item[T], error) {
	p := s.partitionOf(namespace)
	p.mu.RLock()
	it, err := p.buckets[namespace].get(name)
	p.mu.RUnlock()
	return it, err
}

// each visits every bucket under its read lock.
func (s *Store[T, D]) each(visit func(*Bucket[T, D])) {
	for i := range s.partitions {
		p := &s.partitions[i]
		p.mu.RLock()
		for _, b := range p.buckets {
			visit(b)
		}
		p.mu.RUnlock()
	}
}

// Buckets returns every bucket, in no order.
func (s *Store[T, D]) Buckets() (all []*Bucket[T, D]) {
	s.each(func(b *Bucket[T, D]) { all = append(all, b) })
	return all
}

// SyncedBuckets returns those that can be read, in order of name.
func (s *Store[T, D]) SyncedBuckets() (synced []*Bucket[T, D]) {
	s.each(func(b *Bucket[T, D]) {
		if b.synced && !b.closed {
			synced = append(synced, b)
		}
	})
	slices.SortFunc(synced, func(a, b *Bucket[T, D]) int { return cmp.Compare(a.name, b.name) })
	return synced
}

// EachLocked visits one bucket, or all if only is nil, under its write lock.
func (s *Store[T, D]) EachLocked(only *Bucket[T, D], visit func(*Bucket[T, D])) {
	buckets := []*Bucket[T, D]{only}
	if only == nil {
		buckets = s.Buckets()
	}
	for _, b := range buckets {
		b.Lock()
		visit(b)
		b.Unlock()
	}
}

// Count visits every bucket under its read lock, with the number of objects that it
// holds, those set aside for a backfill included.
func (s *Store[T, D]) Count(visit func(b *Bucket[T, D], objects int)) {
	s.each(func(b *Bucket[T, D]) { visit(b, b.objects.Len()+len(b.extra().early)) })
}
