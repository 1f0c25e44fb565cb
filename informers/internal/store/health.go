package store

import (
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
)

// Open has the bucket report its health to link from now on.
func (b *Bucket[T, D]) Open(link part.Link) { b.edit(func() { b.cache = link }) }

// Opened reports whether Open has been called.
func (b *Bucket[T, D]) Opened() bool {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	return b.cache != nil
}

// NeedsLoad reports whether the bucket still waits for its first list.
func (b *Bucket[T, D]) NeedsLoad() bool {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	return !b.loaded && !b.closed
}

// Trouble reports whether the bucket has synced and, if not, the last failure of its load.
func (b *Bucket[T, D]) Trouble() (synced bool, err error) {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	if b.synced {
		return true, nil
	}
	if backfill := b.extra().backfill; b.stream.Err == nil && backfill != nil {
		return false, backfill.Err
	}
	return false, b.stream.Err
}

// Unreadable returns the error of an object that cannot be decoded, or nil.
func (b *Bucket[T, D]) Unreadable() error {
	b.partition.mu.RLock()
	defer b.partition.mu.RUnlock()
	return b.unreadable()
}

// DropEarlyEvents forgets the events that were set aside for a backfill.
func (b *Bucket[T, D]) DropEarlyEvents() {
	b.Lock()
	defer b.Unlock()
	if b.more != nil {
		b.more.early = nil
	}
}

// SetHealth records the health of the feed that serves the bucket.
func (b *Bucket[T, D]) SetHealth(h *part.Health) { b.edit(func() { b.stream = h }) }

// SetBackfillHealth records the trouble of a backfill, if the bucket still needs one.
func (b *Bucket[T, D]) SetBackfillHealth(h *part.Health) {
	b.edit(func() {
		if !b.loaded {
			b.extend().backfill = h
		}
	})
}

// LeaveClusterFeed says that the cluster-wide feed has ended for good.
func (b *Bucket[T, D]) LeaveClusterFeed(h *part.Health) {
	b.edit(func() {
		// What an unopened bucket got from that feed is no longer kept fresh.
		b.stream, b.synced = h, b.synced && b.cache != nil
		if b.more != nil {
			b.more.backfill = nil
		}
	})
}

// waiter is an informer of one bucket.
type waiter struct {
	synced  chan struct{}
	onClose func()
}

// Notify returns a channel that closes when the bucket has synced, and has
// onClose called when its tenant leaves. ok is false if it already has.
func (b *Bucket[T, D]) Notify(onClose func()) (synced <-chan struct{}, ok bool) {
	b.Lock()
	defer b.Unlock()
	if b.closed {
		return nil, false
	}
	w, more := waiter{make(chan struct{}), onClose}, b.extend()
	more.waiters = append(more.waiters, w)
	if b.synced {
		close(w.synced)
	}
	return w.synced, true
}

// Close ends reads and changes, and then calls each onClose of Notify with no lock held.
func (b *Bucket[T, D]) Close() {
	var waiters []waiter
	b.edit(func() {
		b.closed = true
		if b.more != nil {
			waiters, b.more.waiters = b.more.waiters, nil
		}
	})
	for _, w := range waiters {
		w.onClose()
	}
}

// edit changes the bucket's health under the partition's lock.
func (b *Bucket[T, D]) edit(change func()) {
	b.partition.mu.Lock()
	defer b.partition.mu.Unlock()
	change()
	b.publish()
}

// publish reports under the lock, so that reports arrive in order.
func (b *Bucket[T, D]) publish() {
	if !b.synced && b.loaded && b.stream.Ready {
		b.synced = true
		for _, w := range b.extra().waiters {
			if !lifecycle.Closed(w.synced) {
				close(w.synced)
			}
		}
	}
	if b.cache == nil || b.closed {
		return
	}
	h := *b.stream
	if backfill := b.extra().backfill; h.Err == nil && h.Waiting == "" && backfill != nil {
		h = *backfill
	}
	h.Ready = b.synced
	if h.Err == nil {
		h.Err = b.unreadable()
	}
	b.cache.Report(h)
}
