package apply

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// A request that takes longer than slowAfter gives its worker to other tenants, as long as fewer than maxYielded have.
	slowAfter  = 250 * time.Millisecond
	maxYielded = 128
	// After stuckAfter with no answer, a request no longer waits for its turn.
	stuckAfter = 3 * time.Second
	// hungAfter is just over a webhook's default timeout. A retry gets the whole time of its call.
	hungAfter = 12 * time.Second
)

var (
	errNoAnswer = errors.New("the server did not answer")
	errBusy     = errors.New("the server is not answering other requests about this kind, so none was sent")
)

// An urgency is how much of a limit a request may use.
type urgency int

const (
	retrying urgency = iota
	joining
	repairing
)

// A limit bounds the requests in flight for one kind. The server runs only a few dozen of an account's requests
// at once, and one that hangs keeps its place. The levels nest, so retries leave room for new tenants, and those for repairs.
type limit [repairing + 1]struct {
	places chan struct{}
	moved  atomic.Pointer[time.Time] // when a place was last taken
}

func newLimit() *limit {
	var l limit
	for i, places := range []int{retrying: 8, joining: 12, repairing: 16} {
		l[i].places = make(chan struct{}, places)
		l[i].moved.Store(new(time.Now()))
	}
	return &l
}

// within calls send once it has a place at its level and those above.
func (l *limit) within(ctx context.Context, u urgency, send func() error) error {
	if u > repairing {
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
		patience := stuckAfter - time.Since(*level.moved.Load())
		if patience <= 0 {
			return errBusy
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
	return l.within(ctx, u+1, send)
}
