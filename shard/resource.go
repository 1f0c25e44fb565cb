package shard

import (
	"context"

	"github.com/tenantry/tenantry/internal/part"
)

// link is what an open resource holds of one membership.
type link struct{ part *partState }

func (l link) Tenant() part.Tenant {
	l.part.shard.mu.RLock()
	defer l.part.shard.mu.RUnlock()
	return l.part.tenant()
}

func (l link) Report(h part.Health) {
	s, m, p := l.part.shard, l.part.member, l.part
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.closing || m.exit != nil {
		return
	}
	wasReady := p.ready
	p.ready = p.ready || h.Ready
	// Good news about a healthy part is by far the most common, and rarely needs a visit.
	if p.health == healthy && !p.reportsStuck && h.Err == nil && h == (part.Health{Ready: h.Ready}) {
		if p.ready == wasReady {
			return
		}
		if readyChangesNothing(m, p) {
			s.notify(m)
			return
		}
	} else {
		p.updateHealth(func(state *health) {
			// An outage hides an earlier failure, but does not cure it.
			state.waiting = h.Waiting
			if h.Waiting == "" {
				state.err, state.failures, p.reportsStuck = h.Err, int32(h.Failures), h.Stuck
			}
		})
	}
	s.loop.Wake(m.ns.Name)
}

// Go starts a goroutine of a handler's. Few have any, so the work is made on first use.
func (l link) Go(fn func(context.Context)) {
	p := l.part
	p.shard.mu.Lock()
	if p.work == nil && !p.released && !p.member.releasing() {
		p.work = &work{part: p}
	}
	w := p.work
	p.shard.mu.Unlock()
	if w != nil {
		w.Go(fn)
	}
}

// Yield does nothing, since a handler's calls are not the shard's.
func (link) Yield() {}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (s *shard) close(m *member, p *partState) {
	p.closing = true
	t, drain, reason := p.tenant(), cancelled, part.Shutdown
	if e := m.exit; e != nil {
		reason = e.reason
		if p.Stage == part.Deliver && !m.releasing() {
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
