package shard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/resync"
)

// visit moves one tenant on as far as it can go now. It runs on the shard's
// loop alone, which is what keeps the calls to each resource in order.
func (s *shard) visit(name string) (again time.Time) {
	now := time.Now()
	s.mu.Lock()
	for m := s.members[name]; m != nil; m = s.members[name] {
		if s.steps = next(s.steps[:0], m, now); len(s.steps) == 0 {
			again = nextVisit(m, now)
			s.notify(m)
			break
		}
		for _, st := range s.steps {
			s.apply(m, st, now)
		}
		clear(s.steps)
	}
	s.mu.Unlock()
	for _, effect := range s.effects {
		effect()
	}
	clear(s.effects)
	s.effects = s.effects[:0]
	s.table.config.Changed(name)
	return again
}

// unlocked defers an effect until visit has let go of the lock.
func (s *shard) unlocked(effect func()) { s.effects = append(s.effects, effect) }

func (s *shard) apply(m *member, st step, now time.Time) {
	p := st.part
	switch st.op {
	case opNone:
	case opEnter:
		s.enter(m, st.phase, now)
	case opResyncAll:
		m.askResync(m.resyncAt)
		m.resyncAt = s.nextResync(m, now)
		for _, p := range m.parts {
			p.crashes = 0
		}
	case opReserve:
		p.reserved, p.stale = true, false
		t := s.tenant(m, p)
		s.unlocked(func() { p.Resource.Reserve(t) })
	case opStart:
		if p.Resource != nil {
			s.open(m, p)
		} else {
			s.submit(m, p, callStart)
		}
	case opResync:
		s.submit(m, p, callResync)
	case opCancelCall:
		p.call.abort()
	case opCancelWork:
		p.work.end(now)
	case opStop:
		if p.Resource != nil {
			s.close(m, p)
		} else {
			p.lastTried = m.hurried()
			s.submit(m, p, callStop)
		}
	case opFinish:
		p.stopped, p.ready = true, false
		if p.retired {
			m.parts = slices.DeleteFunc(m.parts, func(q *partState) bool { return q == p })
		}
	}
}

func (s *shard) nextResync(m *member, now time.Time) time.Time {
	return resync.Next(xxhash.Sum64String(m.ns.Name), s.table.config.Resync, now)
}

// askResync asks every part for a Resync, and lifts permanent failures.
func (m *member) askResync(due time.Time) {
	for _, p := range m.parts {
		p.permanent = false
		p.askResync(due)
	}
}

func (p *partState) askResync(due time.Time) {
	if p.Resync != nil && p.started && p.resyncAt == nil {
		p.resyncAt = new(due)
	}
}

func (s *shard) enter(m *member, phase Phase, now time.Time) {
	if !m.phase.leadsTo(phase) {
		panic(fmt.Sprintf("tenantry: bug: tenant %s cannot go from %s to %s", m.ns.Name, m.phase, phase))
	}
	m.phase, m.since = phase, now
	name, log := m.ns.Name, s.table.config.Log
	switch phase {
	case Registering:
		m.joined, m.resyncAt = now, s.nextResync(m, now)
	case Active:
		took := now.Sub(m.joined)
		s.table.config.Metrics.TimeToActive.Observe(took.Seconds())
		s.unlocked(func() { log.Info("Tenant is active", "tenant", name, "shard", s.index, "took", took.String()) })
	case Deregistering:
		for _, p := range m.parts {
			if p.call == nil || !p.call.overdue {
				p.clearFailure()
			}
		}
	case Removed:
		reason := m.exit.reason
		if reason == part.Moved || reason == part.Shutdown {
			log = log.V(1)
		}
		s.unlocked(func() { log.Info("Tenant is removed", "tenant", name, "shard", s.index, "reason", reason) })
		s.remove(m)
	case Discovered, Failed:
	}
}

func (s *shard) tenant(m *member, p *partState) part.Tenant {
	t := part.Tenant{Name: m.ns.Name, UID: m.ns.UID, Labels: m.ns.Labels, Terminating: m.ns.Terminating, Epoch: m.epoch, Shard: s.index}
	if p.work != nil {
		t.Work = p.work
	}
	return t
}

func (s *shard) open(m *member, p *partState) {
	p.started = true
	if p.Stage == part.Deliver {
		p.work = &work{shard: s, member: m, part: p}
	}
	t := s.tenant(m, p)
	s.unlocked(func() { p.Resource.Open(t, func(h part.Health) { s.report(m, p, h) }) })
}

func (s *shard) report(m *member, p *partState, h part.Health) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.closing || m.exit != nil {
		return
	}
	p.ready = p.ready || h.Ready
	p.amend(func(b *setback) {
		// An outage hides an earlier failure, but does not cure it.
		if b.waiting = h.Waiting; h.Waiting == "" {
			b.err, b.failures, p.wedged = h.Err, int32(h.Failures), h.Stuck
		}
	})
	s.loop.Wake(m.ns.Name)
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (s *shard) close(m *member, p *partState) {
	p.closing = true
	t, drain, reason := s.tenant(m, p), cancelled, part.Shutdown
	if e := m.exit; e != nil {
		reason = e.reason
		if p.Stage == part.Deliver && !m.hurried() {
			if e.drain == nil {
				e.drain, e.endDrain = context.WithTimeout(s.table.ctx, s.table.config.DrainTimeout)
			}
			drain = e.drain
		}
	}
	s.unlocked(func() {
		p.Resource.Close(drain, t, reason, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			p.released = true
			s.loop.Wake(t.Name)
		})
	})
}
