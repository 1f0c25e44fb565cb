package host

import (
	"context"
	"sync"

	"github.com/tenantry/tenantry/dispatch"
)

// services are the goroutines that last as long as Run.
type services struct {
	values context.Context // set once, before anything runs

	mu      sync.Mutex // guards all below
	ctx     context.Context
	group   *dispatch.Group
	waiting []func(context.Context)
}

func (s *services) add(service func(context.Context)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch ctx := s.ctx; {
	case ctx == nil:
		s.waiting = append(s.waiting, service)
	case ctx.Err() != nil:
		return false
	default:
		s.group.Go(func() { service(ctx) })
	}
	return true
}

func (s *services) start(ctx context.Context) *dispatch.Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values, s.ctx, s.group = context.WithoutCancel(ctx), ctx, dispatch.NewGroup()
	for _, service := range s.waiting {
		s.group.Go(func() { service(ctx) })
	}
	s.waiting = nil
	return s.group
}
