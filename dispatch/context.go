package dispatch

import (
	"context"
	"sync"
	"time"
)

// Context is the context of one call. Many calls never look at theirs, so the
// channel, the timer and the tie to the parent are made on first use.
type Context struct {
	parent   context.Context
	deadline time.Time // zero for none

	mu        sync.Mutex // guards all below
	made      context.Context
	cancel    context.CancelFunc
	cancelled bool
}

// NewContext returns a context that ends with parent, at Cancel, or at the deadline
// unless that is zero. The caller cancels it when the call has returned.
func NewContext(parent context.Context, deadline time.Time) *Context {
	return &Context{parent: parent, deadline: deadline}
}

// Cancel ends the context.
func (c *Context) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelled = true
	if c.cancel != nil {
		c.cancel()
	}
}

// Cancelled tells Cancel from the other ways to end.
func (c *Context) Cancelled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cancelled
}

func (c *Context) real() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.made != nil:
		return c.made
	case c.cancelled || c.deadline.IsZero():
		c.made, c.cancel = context.WithCancel(c.parent)
	default:
		c.made, c.cancel = context.WithDeadline(c.parent, c.deadline)
	}
	if c.cancelled {
		c.cancel()
	}
	return c.made
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) {
	if inherited, ok := c.parent.Deadline(); c.deadline.IsZero() || ok && inherited.Before(c.deadline) {
		return inherited, ok
	}
	return c.deadline, true
}

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.real().Done() }

// Err implements context.Context.
func (c *Context) Err() error { return c.real().Err() }

// Value implements context.Context. Through it, package context finds the real one,
// so that a derived context needs no goroutine.
func (c *Context) Value(key any) any { return c.real().Value(key) }
