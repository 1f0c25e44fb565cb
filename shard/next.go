package shard

import (
	"slices"
	"time"

	"github.com/tenantry/tenantry/internal/part"
)

// op is something that the shard does to a member or to one of its parts.
type op uint8

const (
	opNone       op = iota
	opDepart        // a farewell begins to leave
	opEnter         // change phase
	opResyncAll     // the tenant's turn in the resync period has come
	opReserve       // announce the tenant to a resource
	opStart         // call Start, or open a resource
	opResync        // call Resync
	opCancelCall    // cancel the call that is queued or running
	opCancelWork    // cancel the part's goroutines
	opStop          // call Stop, or close a resource
	opFinish        // the part holds nothing more
)

type step struct {
	op    op
	part  *partState
	phase Phase
}

// next appends the steps that bring m closer to what is wanted. It changes
// nothing and does no I/O. The shard applies the steps and asks again, until
// there are none.
func next(steps []step, m *member, now time.Time) []step {
	if mayDepart(m) {
		return append(steps, step{op: opDepart})
	}
	if phase := nextPhase(m); phase != m.phase {
		return append(steps, step{op: opEnter, phase: phase})
	}
	if m.phase == Discovered || m.phase == Removed {
		return steps
	}
	if !m.resyncAt.After(now) {
		return append(steps, step{op: opResyncAll})
	}
	// Resources hear of a tenant first, so that no part starts and finds it unknown to them.
	before := len(steps)
	for _, p := range m.parts {
		if p.Resource != nil && !p.reserved && m.exit == nil && !p.retired {
			steps = append(steps, step{op: opReserve, part: p})
		}
	}
	if len(steps) > before {
		return steps
	}
	reached := stageReached(m)
	for _, p := range m.parts {
		var op op
		if m.exit != nil || p.retired {
			op = tearDown(m, p, now)
		} else {
			op = bringUp(m, p, reached, now)
		}
		if op != opNone {
			steps = append(steps, step{op: op, part: p})
		}
	}
	return steps
}

func nextPhase(m *member) Phase {
	some := func(is func(*partState) bool) bool { return slices.ContainsFunc(m.parts, is) }
	counts := func(p *partState) bool { return p.Stage != part.Deliver && !p.retired }
	switch {
	case m.phase == Removed:
		return Removed
	case m.exit != nil && m.phase == Discovered:
		return Removed
	case m.exit != nil && m.phase == Deregistering && !some(func(p *partState) bool { return !p.stopped }):
		return Removed
	case m.exit != nil:
		return Deregistering
	case m.phase == Discovered && !m.ns.Missing:
		return Registering
	case m.phase == Discovered || m.phase == Active:
		return m.phase
	case !some(func(p *partState) bool { return counts(p) && !p.ready }):
		return Active
	case some(func(p *partState) bool { return counts(p) && !p.ready && p.err != nil }):
		return Failed
	}
	return m.phase
}

// stageReached is the latest stage whose parts may start.
func stageReached(m *member) part.Stage {
	reached := part.Deliver
	for _, p := range m.parts {
		if !p.ready && !p.retired {
			reached = min(reached, p.Stage)
		}
	}
	return reached
}

func bringUp(m *member, p *partState, reached part.Stage, now time.Time) op {
	switch {
	case p.Resource != nil && p.started:
		return opNone
	case p.call != nil || p.permanent || p.retryAt.After(now):
		return opNone
	case p.ready && p.resyncAt != nil:
		return opResync
	case !p.ready && p.goroutines() == 0 && mayStart(m, p, reached):
		return opStart
	}
	return opNone
}

func mayStart(m *member, p *partState, reached part.Stage) bool {
	if p.Stage == part.Deliver && m.phase != Active || p.Stage != part.Deliver && p.Stage > reached {
		return false
	}
	if p.Resource == nil && slices.ContainsFunc(m.parts, func(q *partState) bool { return q.retired && q.Name == p.Name }) {
		return false // an earlier subscriber of this name has yet to stop
	}
	return len(p.After) == 0 || !slices.ContainsFunc(m.parts, func(q *partState) bool { return !q.ready && !q.retired && p.follows(q.partSpec) })
}

// readyChangesNothing reports whether p's becoming ready gives m no step: all of its stage has
// started, and no stage follows, or another part of this one holds the rest back.
func readyChangesNothing(m *member, p *partState) bool {
	held := false
	for _, q := range m.parts {
		if q.Stage == p.Stage && !q.retired {
			if !q.started {
				return false
			}
			held = held || !q.ready
		}
	}
	return p.Stage == part.Deliver || held && m.phase == Registering
}

func tearDown(m *member, p *partState, now time.Time) op {
	lastTry := m.releasing() && !p.lastTried
	workRuns := p.work != nil && !p.work.ended()
	switch {
	case p.stopped:
		return opNone
	case p.call != nil && !p.call.cancelled && (p.call.kind != callStop || lastTry):
		return opCancelCall
	case workRuns && m.releasing():
		return opCancelWork
	case p.call != nil || !mayStop(m, p):
		return opNone
	case p.reserved && !p.closing:
		return opStop // a resource, whose handlers may still start goroutines
	case p.closing && !p.released:
		return opNone
	case workRuns:
		return opCancelWork
	case p.released || !p.started && !p.AlwaysStop:
		if p.goroutines() > 0 {
			return opNone
		}
		return opFinish
	case p.goroutines() > 0 && p.work.graceEnd().After(now):
		return opNone
	case lastTry || !p.permanent && !p.retryAt.After(now):
		return opStop
	}
	return opNone
}

func mayStop(m *member, p *partState) bool {
	return !slices.ContainsFunc(m.parts, func(q *partState) bool {
		if m.exit == nil {
			return q.retired && !q.stopped && q.follows(p.partSpec)
		}
		return !q.stopped && (q.Stage > p.Stage || q.follows(p.partSpec))
	})
}

// nextVisit is when the passing of time alone gives m a step.
func nextVisit(m *member, now time.Time) time.Time {
	at := m.resyncAt
	consider := func(t time.Time) {
		if t.After(now) && t.Before(at) {
			at = t
		}
	}
	for _, p := range m.parts {
		consider(p.retryAt)
		if p.goroutines() > 0 {
			consider(p.work.graceEnd())
		}
	}
	return at
}

// settled reports whether waiting for m, or for one part of it, is over: it is
// ready, has failed, or depends on something outside the process.
func settled(m *member, spec *part.Part) bool {
	if m.exit != nil || m.ns.Missing {
		return true
	}
	if spec == nil {
		// A failure counts once the loop has made it the phase, so that a snapshot agrees.
		return m.phase == Active || m.phase == Failed || slices.ContainsFunc(m.parts, func(p *partState) bool { return p.blocked() && p.err == nil })
	}
	p := m.find(spec)
	if p == nil || p.ready || p.retired || p.blocked() {
		return true
	}
	return !p.started && slices.ContainsFunc(m.parts, func(q *partState) bool { return q.Stage < p.Stage && q.blocked() })
}
