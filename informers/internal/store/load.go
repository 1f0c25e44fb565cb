package store

import (
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/tenantry/tenantry/informers/internal/receive"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// load gathers one LIST for a fixed set of buckets, and skips all other objects.
type load[T Object, D any] struct {
	codec *Codec[T]
	lists map[string]*list[T, D]
}

type list[T Object, D any] struct {
	bucket  *Bucket[T, D]
	updates []update[T]
}

// NewLoad begins a LIST for these buckets.
func (s *Store[T, D]) NewLoad(buckets ...*Bucket[T, D]) receive.Load {
	l := &load[T, D]{codec: s.codec, lists: make(map[string]*list[T, D], len(buckets))}
	lists := make([]list[T, D], len(buckets))
	for i, b := range buckets {
		lists[i].bucket, l.lists[b.name] = b, &lists[i]
	}
	return l
}

func (l *load[T, D]) Add(o *wire.Object) {
	target := l.lists[string(o.Namespace)]
	if target == nil {
		return
	}
	b := target.bucket
	b.partition.mu.RLock()
	known, closed := b.objects.Get(string(o.Name)), b.closed
	b.partition.mu.RUnlock()
	if !closed {
		target.updates = append(target.updates, l.codec.read(b.name, o, known, false))
	}
}

func (l *load[T, D]) Replace(resourceVersion string, merge bool) {
	version, _ := receive.ParseVersion(resourceVersion)
	for _, target := range l.lists {
		target.bucket.replace(target.updates, version, merge)
	}
}

// Event passes a watch event to its namespace's bucket, if there is one.
func (s *Store[T, D]) Event(deleted bool, o *wire.Object) {
	p := &s.partitions[xxhash.Sum64(o.Namespace)%uint64(len(s.partitions))] // as shard.Of, without making a string
	p.mu.RLock()
	b := p.buckets[string(o.Namespace)]
	p.mu.RUnlock()
	if b != nil {
		b.readEvent(deleted, o)
	}
}

// Event packs an event of the bucket's own watch, with no lock held, and applies it.
func (b *Bucket[T, D]) Event(deleted bool, o *wire.Object) {
	// On a goroutine of its own, the stack that packing takes does not stay with each of thousands of watches.
	var packing sync.WaitGroup
	packing.Go(func() { b.readEvent(deleted, o) })
	packing.Wait()
}

func (b *Bucket[T, D]) readEvent(deleted bool, o *wire.Object) {
	u := b.partition.store.codec.read(b.name, o, nil, true)
	u.deleted = deleted
	b.applyEvent(u)
}
