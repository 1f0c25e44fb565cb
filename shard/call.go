package shard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/part"
)

const (
	// stuckAfter is how many failures in a row mark a part as stuck.
	stuckAfter = 5
	// triesAfterDeletion bounds Stop for a namespace that is gone: what it would
	// clean up has most likely gone with it.
	triesAfterDeletion = 5
)

type callKind uint8

const (
	callStart callKind = iota
	callResync
	callStop
	callKinds
)

// callNames are the names that users know the calls by.
var callNames = [callKinds]string{"Add", "Resync", "Remove"}

// call is one call of a part, from its place in the lane until it returns.
type call struct {
	part *partState
	kind callKind

	// Guarded by the shard's lock.
	ctx       *dispatch.Context // nil until it runs
	saw       *Namespace        // as it was when the call began
	slot      *dispatch.Slot
	timers    []*time.Timer // of a hand-over; stopped when it returns
	cancelled bool
	overdue   bool
}

func (s *shard) submit(p *partState, kind callKind) {
	c := &call{part: p, kind: kind}
	p.call = c
	// As an effect, so that a worker cannot overtake the Reserve calls of this visit.
	s.unlocked(func() { p.lane.Submit(c) })
}

// abort withdraws a call that is queued, and cancels one that runs.
func (c *call) abort() {
	c.cancelled = true
	if c.ctx == nil {
		c.part.call = nil
	} else {
		c.ctx.Cancel()
	}
}

// evictSoon frees the slot of a running call that ignores a hand-over, so that
// the shard's other tenants still get their Stop before the deadline.
func (c *call) evictSoon() {
	s := c.part.shard
	c.timers = append(c.timers, time.AfterFunc(s.table.config.DrainTimeout/4, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.part.call == c {
			c.slot.Release()
		}
	}))
}

// Run makes the call, on a worker.
func (c *call) Run(slot *dispatch.Slot) {
	s, m, p := c.part.shard, c.part.member, c.part
	s.mu.Lock()
	if c.cancelled || m.exit != nil && c.kind != callStop {
		s.mu.Unlock()
		return // the visit that the exit causes withdraws it
	}
	start, retry := time.Now(), p.failures > 0
	c.slot = slot
	timeout := cmp.Or(p.Timeout, part.DefaultTimeout)
	deadline := start.Add(timeout)
	if m.releasing() && m.exit.deadline.Before(deadline) {
		deadline = m.exit.deadline
	}
	c.ctx = dispatch.NewContext(s.table.ctx, deadline)
	defer c.ctx.Cancel()
	c.saw, p.resyncAt = m.ns, nil // this call sees everything that has happened so far
	if c.kind == callStart {
		p.started, p.work = true, &work{part: p}
	}
	t, reason := p.tenant(), part.Shutdown
	if m.exit != nil {
		reason = m.exit.reason
	}
	s.mu.Unlock()

	slot.Call(c.ctx, timeout, func(ctx context.Context) error {
		switch c.kind {
		case callStart:
			return p.Start(ctx, t)
		case callResync:
			return p.Resync(ctx, t)
		default:
			return p.Stop(ctx, t, reason)
		}
	}, func() { c.markOverdue(t.Name, timeout) }, func(err error) {
		// The message is taken here because Error is user code too.
		if err != nil {
			err = fmt.Errorf("%s: %w", callNames[c.kind], err)
		}
		counts := c.finish(err, part.IsPermanent(err), part.IsDegraded(err))
		p.metrics[c.kind].Observe(time.Since(start).Seconds(), counts, retry)
		if counts {
			s.table.config.Log.Error(err, "Subscriber failed", "tenant", t.Name, "subscriber", p.Name)
		}
	})
}

func (c *call) markOverdue(tenant string, timeout time.Duration) {
	s, p := c.part.shard, c.part
	err := fmt.Errorf("%s has not returned, though its timeout of %s has passed", callNames[c.kind], timeout)
	s.mu.Lock()
	running := p.call == c
	if running {
		c.overdue = true
		p.updateHealth(func(state *health) { state.err = err })
		s.loop.Wake(tenant)
	}
	s.mu.Unlock()
	if running {
		s.table.config.Log.Error(err, "Subscriber is stuck", "tenant", tenant, "subscriber", p.Name)
	}
}

// finish records the result, and reports whether it counts as a failure.
func (c *call) finish(err error, permanent, degraded bool) bool {
	s, m, p, now := c.part.shard, c.part.member, c.part, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.loop.Wake(m.ns.Name)
	p.call = nil
	for _, timer := range c.timers {
		timer.Stop()
	}
	switch {
	case c.kind != callStop && m.exit != nil, c.cancelled && err != nil:
		p.clearFailure() // Stop is next, whatever the result
		return false
	case c.kind != callStop && p.work.ended():
		return false // one of its goroutines panicked meanwhile, and that failure stands
	case err == nil:
		p.clearFailure()
		p.ready, p.released = c.kind != callStop, c.kind == callStop
		return false
	}
	s.fail(p, err, now)
	// A change or a request for a Resync during the call deserves another try.
	p.permanent = permanent && m.ns == c.saw && p.resyncAt == nil
	switch {
	case c.kind == callStop:
		p.released = p.lastTried || p.retired || m.exit.reason == part.Deleted && (permanent || p.failures >= triesAfterDeletion)
	case c.kind == callResync || degraded && p.Resync != nil:
		p.ready = true
		p.askResync(p.retryAt)
	default:
		p.work.end(now)
	}
	return true
}

func (s *shard) fail(p *partState, err error, now time.Time) {
	p.updateHealth(func(state *health) {
		state.err, state.failures = err, state.failures+1
		state.retryAt = now.Add(s.table.config.Budget.Delay(int(max(state.failures, p.crashes))))
	})
}
