package dispatch

import (
	"context"
	"sync/atomic"
)

// Group counts goroutines. Unlike a sync.WaitGroup, waiting for it can be given
// up without leaving a goroutine behind.
type Group struct {
	running atomic.Int64
	idle    chan struct{}
}

// NewGroup returns an empty group.
func NewGroup() *Group { return &Group{idle: make(chan struct{}, 1)} }

// Go runs fn in a goroutine of the group.
func (g *Group) Go(fn func()) {
	g.running.Add(1)
	go func() {
		defer func() {
			left := g.running.Add(-1)
			if left == 0 {
				signal(g.idle)
			}
		}()
		fn()
	}()
}

// Wait reports whether the group emptied before ctx ended. It serves one caller
// at a time.
func (g *Group) Wait(ctx context.Context) bool {
	for g.running.Load() > 0 {
		select {
		case <-g.idle:
		case <-ctx.Done():
			return g.running.Load() == 0
		}
	}
	return true
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
