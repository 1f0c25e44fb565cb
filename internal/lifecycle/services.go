package lifecycle

import (
	"context"
	"sync"

	"github.com/tenantry/tenantry/dispatch"
)

// Services are the goroutines that last as long as Run. The zero value has none.
type Services struct {
	values context.Context // set once, before anything runs

	mu      sync.Mutex // guards all below
	ctx     context.Context
	group   *dispatch.Group
	waiting []func(context.Context)
	last    []func(context.Context)
}

// Go runs a service from the start of Run, or from now if that has passed. Its
// context ends after the tenants have stopped, and Run waits for it to return.
// It reports false, and runs nothing, if that end has already come.
func (s *Services) Go(service func(context.Context)) bool {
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

// Finally has Finish call fn, when the tenants have stopped and the connections are still open.
func (s *Services) Finally(fn func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = append(s.last, fn)
}

// Finish calls what Finally was given.
func (s *Services) Finish(ctx context.Context) {
	s.mu.Lock()
	last := s.last
	s.mu.Unlock()
	for _, fn := range last {
		fn(ctx)
	}
}

// Values returns a context with the values of Run's, that never ends. It is for use while running.
func (s *Services) Values() context.Context { return s.values }

// Start runs what Go was given, and returns the services' group.
func (s *Services) Start(ctx context.Context) *dispatch.Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values, s.ctx, s.group = context.WithoutCancel(ctx), ctx, dispatch.NewGroup()
	for _, service := range s.waiting {
		s.group.Go(func() { service(ctx) })
	}
	s.waiting = nil
	return s.group
}
