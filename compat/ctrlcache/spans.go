package ctrlcache

import (
	"context"
	"sync"
)

// spans makes the contexts of one controller's Reconciles. As on the stock cache, one outlives its
// Reconcile, which may have handed it to a goroutine. Those that end together share their cancellation.
type spans struct {
	mu   sync.Mutex
	open map[ends]context.Context
}

// ends is what ends a context: its parent, the loss of the shard, and the tenant's leave.
type ends [3]<-chan struct{}

func (s *spans) within(parent, owned, membership context.Context) context.Context {
	key := ends{parent.Done(), owned.Done(), membership.Done()}
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.open[key]
	if shared == nil {
		var cancel context.CancelFunc
		shared, cancel = context.WithCancel(parent)
		first, second := context.AfterFunc(owned, cancel), context.AfterFunc(membership, cancel)
		context.AfterFunc(shared, func() {
			first()
			second()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.open, key)
		})
		if s.open == nil {
			s.open = map[ends]context.Context{}
		}
		s.open[key] = shared
	}
	return withValues{shared, context.WithoutCancel(parent)}
}

type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
