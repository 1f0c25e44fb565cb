package tenantcache

import (
	"context"
	"fmt"
	"time"
)

// takeIdle moves the entries that have been idle for too long to expired.
func (e *Entries[K, V]) takeIdle(maxIdle time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	oldest := int64(time.Since(e.began) - maxIdle)
	for key, it := range e.items {
		if it.used.Load() <= oldest {
			delete(e.items, key)
			e.expired = append(e.expired, pair[K, V]{key, it.value})
		}
	}
	if len(e.items) == 0 {
		e.items = nil // a map never shrinks
	}
}

// offerExpired gives each expired entry to accept once, and keeps those that it fails on.
func (e *Entries[K, V]) offerExpired(ctx context.Context, accept func(K, V) error) error {
	var last error
	for range len(e.expired) {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%d entries still wait for OnExpire: %w", len(e.expired), err)
		}
		// It goes to the back first, so that after a panic it is neither lost nor in the others' way.
		next := e.expired[0]
		e.expired[0] = pair[K, V]{}
		e.expired = append(e.expired[1:], next)
		if err := accept(next.key, next.value); err != nil {
			last = err
			continue
		}
		back := len(e.expired) - 1
		e.expired[back] = pair[K, V]{}
		e.expired = e.expired[:back]
	}
	if last != nil {
		// Keys are left out, since the message ends up in the Namespace's condition.
		return fmt.Errorf("OnExpire failed for %d of the idle entries: %w", len(e.expired), last)
	}
	e.expired = nil
	return nil
}
