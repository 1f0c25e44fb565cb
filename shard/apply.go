package shard

import (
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
		s.steps = next(s.steps[:0], m, now)
		if len(s.steps) == 0 {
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
	for i := range s.effects {
		s.effects[i].run()
	}
	clear(s.effects)
	s.effects = s.effects[:0]
	s.table.config.Changed(name)
	return again
}

// effect is what a step leaves until visit has let go of the lock. The two that
// each tenant has for every watch are data, which spares them an allocation.
type effect struct {
	op     op // opReserve or opStart, of a resource; otherwise do is set
	part   *partState
	tenant part.Tenant
	do     func()
}

func (e *effect) run() {
	switch {
	case e.do != nil:
		e.do()
	case e.op == opReserve:
		e.part.Resource.Reserve(e.tenant)
	default:
		e.part.Resource.Open(e.tenant, link{e.part})
	}
}

func (s *shard) unlocked(do func()) { s.effects = append(s.effects, effect{do: do}) }

func (s *shard) apply(m *member, st step, now time.Time) {
	p := st.part
	switch st.op {
	case opNone:
	case opDepart:
		m.leave(*m.farewell)
	case opEnter:
		s.enter(m, st.phase, now)
	case opResyncAll:
		m.askResync(m.resyncAt)
		m.resyncAt = s.nextResync(m, now)
		for _, p := range m.parts {
			p.crashes = 0
		}
	case opReserve:
		p.reserved = true
		s.effects = append(s.effects, effect{op: opReserve, part: p, tenant: p.tenant()})
	case opStart:
		if p.Resource != nil {
			p.started = true
			s.effects = append(s.effects, effect{op: opStart, part: p, tenant: p.tenant()})
		} else {
			s.submit(p, callStart)
		}
	case opResync:
		s.submit(p, callResync)
	case opCancelCall:
		p.call.abort()
	case opCancelWork:
		p.work.end(now)
	case opStop:
		if p.Resource != nil {
			s.close(m, p)
		} else {
			p.lastTried = m.releasing()
			s.submit(p, callStop)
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
	name := m.ns.Name
	switch phase {
	case Registering:
		m.joined, m.resyncAt = now, s.nextResync(m, now)
	case Active:
		took := now.Sub(m.joined)
		s.table.config.Metrics.TimeToActive.Observe(took.Seconds())
		s.unlocked(func() {
			if log := s.table.config.Log; log.Enabled() {
				log.Info("Tenant is active", "tenant", name, "shard", s.index, "took", took.String())
			}
		})
	case Deregistering:
		for _, p := range m.parts {
			if p.call == nil || !p.call.overdue {
				p.clearFailure()
			}
		}
	case Removed:
		reason, log := m.exit.reason, s.table.config.Log
		if reason == part.Moved || reason == part.Shutdown {
			log = log.V(1)
		}
		s.unlocked(func() { log.Info("Tenant is removed", "tenant", name, "shard", s.index, "reason", reason) })
		s.remove(m)
	case Discovered, Failed:
	}
}

func (p *partState) tenant() part.Tenant {
	m := p.member
	t := part.Tenant{
		Name: m.ns.Name, UID: m.ns.UID, Labels: m.ns.Labels, Annotations: m.ns.AnnotationValues, Terminating: m.ns.Terminating,
		Epoch: m.epoch, Shard: p.shard.index,
	}
	switch {
	case p.Stage == part.Deliver && p.Resource != nil:
		t.Work = link{p}
	case p.work != nil:
		t.Work = p.work
	}
	return t
}
