package tenantcache

import (
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantry/tenantry"
)

// Entries is what one tenant has in a [Cache] during one membership. Once that
// ends it is empty and refuses writes for good, even if the namespace joins
// again. It is safe for concurrent use.
type Entries[K comparable, V any] struct {
	namespace string
	began     time.Time // times of use count from here, to stay on the monotonic clock

	mu    sync.RWMutex // guards items and ended; never held while user code runs
	items map[K]*item[V]
	ended bool

	// expired waits for OnExpire. It needs no lock: only the subscriber's calls
	// use it, and they never overlap.
	expired []pair[K, V]
}

type item[V any] struct {
	value V
	used  atomic.Int64 // atomic, so that Get needs only the read lock
}

type pair[K comparable, V any] struct {
	key   K
	value V
}

func newEntries[K comparable, V any](namespace string) *Entries[K, V] {
	return &Entries[K, V]{namespace: namespace, began: time.Now()}
}

func (e *Entries[K, V]) touch(it *item[V]) { it.used.Store(int64(time.Since(e.began))) }

// Get returns the value for key, and counts as a use of it.
func (e *Entries[K, V]) Get(key K) (value V, ok bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	it, ok := e.items[key]
	if !ok {
		return value, false
	}
	e.touch(it)
	return it.value, true
}

// Put sets the value for key. If the membership has ended, the error wraps
// [tenantry.ErrNotTenant], and it is for the caller to dispose of the value.
func (e *Entries[K, V]) Put(key K, value V) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.put(key, value)
}

// GetOrPut returns the value for key if there is one, and otherwise stores and
// returns the given value. It tells callers that missed at the same time which
// of them must dispose of theirs. It fails as Put does.
func (e *Entries[K, V]) GetOrPut(key K, value V) (actual V, found bool, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if it, ok := e.items[key]; ok {
		e.touch(it)
		return it.value, true, nil
	}
	if err := e.put(key, value); err != nil {
		return actual, false, err
	}
	return value, false, nil
}

func (e *Entries[K, V]) put(key K, value V) error {
	if e.ended {
		return fmt.Errorf("%s has left since these entries were looked up: %w", e.namespace, tenantry.ErrNotTenant)
	}
	if e.items == nil {
		e.items = map[K]*item[V]{}
	}
	it := &item[V]{value: value}
	e.touch(it)
	e.items[key] = it
	return nil
}

// Delete takes key out, and returns the value that it had.
func (e *Entries[K, V]) Delete(key K) (value V, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	it, ok := e.items[key]
	if !ok {
		return value, false
	}
	delete(e.items, key)
	return it.value, true
}

// Len is the number of entries.
func (e *Entries[K, V]) Len() int {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return len(e.items)
}

// All yields a copy of the entries as they are now, in no order. It does not
// count as a use, and the loop's body may change the cache.
func (e *Entries[K, V]) All() iter.Seq2[K, V] {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return sequence(e.appendItems(nil))
}

// end refuses further writes, and returns everything that was held.
func (e *Entries[K, V]) end() iter.Seq2[K, V] {
	e.mu.Lock()
	defer e.mu.Unlock()
	left := e.appendItems(e.expired)
	e.items, e.expired, e.ended = nil, nil, true
	return sequence(left)
}

func (e *Entries[K, V]) appendItems(pairs []pair[K, V]) []pair[K, V] {
	for key, it := range e.items {
		pairs = append(pairs, pair[K, V]{key, it.value})
	}
	return pairs
}

func sequence[K comparable, V any](pairs []pair[K, V]) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, p := range pairs {
			if !yield(p.key, p.value) {
				return
			}
		}
	}
}
