package client

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/dispatch"
)

const (
	probeEvery   = 250 * time.Millisecond
	probeTimeout = 3 * time.Second
	// probesForOutage tells an outage from a request that was unlucky.
	probesForOutage = 3
	// startingFor is how long a server that answers, but denies /api or is not ready, is taken
	// to be starting. After that it is not: the cause may be one that does not stop it from serving.
	startingFor = 20 * time.Second
	// trustFor is how long a good probe vouches for the server's refusals.
	trustFor = time.Second
)

// prober finds the server again on behalf of every watch.
type prober struct {
	running sync.WaitGroup

	mu         sync.Mutex // guards round, restarts and readyAt
	round      *round
	restarts   uint32
	readyAt    time.Time
	notReadyAt time.Time // used by the round in progress alone
}

// Restarts counts the times that the server was seen starting, or went unheard for long enough to have.
func (c *Client) Restarts() uint32 {
	c.prober.mu.Lock()
	defer c.prober.mu.Unlock()
	return c.prober.restarts
}

type round struct {
	down chan struct{} // closed once the failures amount to an outage
	done chan struct{}
	err  error // set before down closes
}

// Code is the HTTP status of a failed request, or 0 if the server gave none.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// IsRefusal reports whether code denies a request. A server that is starting denies good ones too.
func IsRefusal(code int) bool {
	return code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound
}

// Outage reports whether the server's absence explains a failure, and if so
// waits for its return, after telling onDown.
func (c *Client) Outage(ctx context.Context, failure error, onDown func(error)) bool {
	code := Code(failure)
	if code != 0 && code < 500 && !IsRefusal(code) {
		return false
	}
	r := c.joinRound(code != 0)
	if r == nil {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-r.down:
	case <-r.done:
		select {
		case <-r.down:
		default:
			return false
		}
	}
	onDown(r.err)
	select {
	case <-ctx.Done():
	case <-r.done:
	}
	return true
}

func (c *Client) joinRound(answered bool) *round {
	p := &c.prober
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.round == nil && c.ctx.Err() == nil && (!answered || time.Since(p.readyAt) >= trustFor) {
		r := &round{down: make(chan struct{}), done: make(chan struct{})}
		p.round = r
		p.running.Go(func() { c.runRound(r) })
	}
	return p.round
}

func (c *Client) runRound(r *round) {
	starting := false
	for failures := 1; ; failures++ {
		err := c.probe(failures > probesForOutage)
		starting = starting || !c.prober.notReadyAt.IsZero()
		if err != nil && failures == probesForOutage {
			r.err = err
			close(r.down)
		}
		if err == nil || !dispatch.Sleep(c.ctx, probeEvery) {
			break
		}
	}
	c.prober.mu.Lock()
	defer c.prober.mu.Unlock()
	c.prober.round, c.prober.readyAt = nil, time.Now()
	if r.err != nil && starting {
		c.prober.restarts++
	}
	close(r.done)
}

// probe goes by /api, which every front passes. After an outage it also heeds a /readyz that
// says 500, since a server answers /api before it can serve lists.
func (c *Client) probe(afterOutage bool) error {
	err := c.ask("/api")
	p, code := &c.prober, Code(err)
	starting := code == http.StatusForbidden
	if err == nil && afterOutage {
		if unready := c.ask("/readyz"); Code(unready) == http.StatusInternalServerError {
			err, starting = unready, true
		}
	}
	if !starting {
		p.notReadyAt = time.Time{}
		if code != 0 && code < 500 {
			return nil
		}
		return err
	}
	if p.notReadyAt.IsZero() {
		p.notReadyAt = time.Now()
	}
	if time.Since(p.notReadyAt) > startingFor {
		return nil
	}
	return err
}
