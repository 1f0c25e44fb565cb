package pace

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// StuckAfter is how long nothing must have moved for a request to stop waiting for its turn.
const StuckAfter = 3 * time.Second

// ErrBusy means that a request was not sent.
var ErrBusy = errors.New("the server is not answering other requests about this kind, so none was sent")

// An Urgency is how much of a Limit a request may use.
type Urgency int

// The urgencies.
const (
	Retrying Urgency = iota
	Joining
	Repairing
)

// A Limit bounds the requests in flight for one kind. The server runs only a few dozen of an account's requests
// at once, and one that hangs keeps its place. The levels nest, so retries leave room for new tenants, and those for repairs.
type Limit [Repairing + 1]struct {
	places chan struct{}
	moved  atomic.Pointer[time.Time] // when a place was last taken
}

// NewLimit returns one with nothing in flight.
func NewLimit() *Limit {
	var l Limit
	for i, places := range []int{Retrying: 8, Joining: 16, Repairing: 20} {
		l[i].places = make(chan struct{}, places)
		l[i].moved.Store(new(time.Now()))
	}
	return &l
}

// Within calls send once it has a place at its level and those above.
func (l *Limit) Within(ctx context.Context, u Urgency, send func() error) error {
	if u > Repairing {
		return send()
	}
	level := &l[u]
	for taken := false; !taken; {
		select {
		case level.places <- struct{}{}:
			taken = true
			continue
		default:
		}
		patience := StuckAfter - time.Since(*level.moved.Load())
		if patience <= 0 {
			return ErrBusy
		}
		select {
		case level.places <- struct{}{}:
			taken = true
		case <-time.After(patience):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	level.moved.Store(new(time.Now()))
	defer func() { <-level.places }()
	return l.Within(ctx, u+1, send)
}
