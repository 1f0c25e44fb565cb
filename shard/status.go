package shard

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
)

// TenantStatus is a copy of one tenant's state.
type TenantStatus struct {
	Name  string    `json:"name"`
	UID   types.UID `json:"uid,omitempty"`
	Shard int       `json:"shard"`
	Epoch uint64    `json:"epoch"`
	Phase Phase     `json:"phase"`
	// Since is when the tenant entered its phase.
	Since time.Time `json:"since"`
	// Reason says why a tenant is leaving.
	Reason part.Reason `json:"reason,omitempty"`
	// Degraded marks an active tenant with a failing part. It keeps serving.
	Degraded bool `json:"degraded,omitempty"`
	// Stuck is set if any part is stuck.
	Stuck bool `json:"stuck,omitempty"`
	// Waiting names what the tenant waits for outside the process, if anything.
	Waiting string `json:"waiting,omitempty"`
	// Parts has one entry per subscriber, watch and requirement, in starting
	// order. A watch's handlers appear only when they are in trouble.
	Parts []PartStatus `json:"parts"`
}

// PartStatus is a copy of the state of one part of a tenant.
type PartStatus struct {
	Name  string    `json:"name"`
	State PartState `json:"state"`
	// Error is the last failure, until a success. A ready part can have one.
	Error string `json:"error,omitempty"`
	// Failures counts failures in a row.
	Failures int `json:"failures,omitempty"`
	// Stuck means five failures in a row, or a call that ignores its timeout.
	Stuck   bool   `json:"stuck,omitempty"`
	Waiting string `json:"waiting,omitempty"`
}

// PartState is how far a part has got.
type PartState string

// The states of a part.
const (
	PartPending  PartState = "pending"
	PartReady    PartState = "ready"
	PartFailed   PartState = "failed"
	PartStopping PartState = "stopping"
	PartStopped  PartState = "stopped"
)

func (p *partState) stuck() bool {
	return !p.stopped && (max(p.failures, p.crashes) >= stuckAfter || p.reportsStuck || p.call != nil && p.call.overdue)
}

func (m *member) health() (degraded, stuck bool) {
	for _, p := range m.parts {
		degraded = degraded || m.phase == Active && p.err != nil && !p.retired
		stuck = stuck || p.stuck()
	}
	return degraded, stuck
}

func (m *member) partState(p *partState) PartState {
	switch {
	case p.stopped:
		return PartStopped
	case m.phase == Deregistering:
		return PartStopping
	case p.ready:
		return PartReady
	case p.err != nil:
		return PartFailed
	}
	return PartPending
}

// overstays reports cancelled goroutines that have had their time to end.
func (p *partState) overstays(now time.Time) bool {
	return p.goroutines() > 0 && p.work.ended() && !p.work.graceEnd().After(now)
}

func (s *shard) status(m *member, now time.Time) TenantStatus {
	t := TenantStatus{
		Name: m.ns.Name, UID: m.ns.UID, Shard: s.index, Epoch: m.epoch, Phase: m.phase, Since: m.since,
		Parts: make([]PartStatus, 0, len(m.parts)),
	}
	t.Degraded, t.Stuck = m.health()
	if m.exit != nil {
		t.Reason = m.exit.reason
	}
	if m.ns.Missing {
		t.Waiting = "the namespace to be created"
	}
	for stage := part.Grant; stage <= part.Deliver; stage++ {
		for _, p := range m.parts {
			draining := p.closing && !p.stopped
			if p.Stage != stage || p.retired || stage == part.Deliver && p.err == nil && !draining {
				continue
			}
			ps := PartStatus{Name: p.Name, State: m.partState(p), Failures: int(p.failures), Stuck: p.stuck(), Waiting: p.waiting}
			if p.err != nil {
				ps.Error = p.err.Error()
			}
			if p.overstays(now) {
				ps.Waiting = "its cancelled goroutines to end"
			}
			t.Waiting = cmp.Or(t.Waiting, ps.Waiting)
			t.Parts = append(t.Parts, ps)
		}
	}
	return t
}

// Status describes one tenant.
func (t *Table) Status(namespace string) (TenantStatus, bool) {
	s := t.shardOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	if m := s.members[namespace]; m != nil {
		return s.status(m, time.Now()), true
	}
	return TenantStatus{}, false
}

// Snapshot describes every tenant, in order of name. It locks one shard at a time.
func (t *Table) Snapshot() []TenantStatus {
	all, now := []TenantStatus{}, time.Now()
	for _, s := range t.shards {
		s.mu.RLock()
		all = slices.Grow(all, len(s.members))
		for _, m := range s.members {
			all = append(all, s.status(m, now))
		}
		s.mu.RUnlock()
	}
	slices.SortFunc(all, func(a, b TenantStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Entries is the table's account in the ledger.
func (t *Table) Entries() []leak.Entry {
	var entries []leak.Entry
	now := time.Now()
	for _, s := range t.shards {
		s.mu.RLock()
		for name, m := range s.members {
			late := m.releasing() && !m.exit.deadline.After(now)
			for _, p := range m.parts {
				add := func(kind leak.Kind, count int, overdue bool) {
					entries = append(entries, leak.Entry{Tenant: name, Owner: p.Name, Kind: kind, Count: count, Overdue: overdue})
				}
				if p.call != nil && p.call.ctx != nil {
					add(leak.Calls, 1, p.call.overdue || late)
				} else if p.call != nil || p.retryAt.After(now) && !p.released {
					add(leak.Queued, 1, false)
				}
				if n := p.goroutines(); n > 0 {
					add(leak.Goroutines, n, p.overstays(now) || late)
				}
			}
		}
		s.mu.RUnlock()
	}
	return entries
}

// Gauges reads each shard's gauges.
func (t *Table) Gauges() []metrics.Shard {
	gauges, now := make([]metrics.Shard, len(t.shards)), time.Now()
	for i, s := range t.shards {
		g := &gauges[i]
		g.Queued, g.Busy, g.Oldest = s.pool.Load()
		g.Tenants = make(map[string]int, len(transitions))
		for phase := range transitions {
			g.Tenants[string(phase)] = 0
		}
		s.mu.RLock()
		g.Owned = s.owner != nil
		for _, m := range s.members {
			g.Tenants[string(m.phase)]++
			degraded, stuck := m.health()
			if degraded {
				g.Degraded++
			}
			if stuck {
				g.Stuck++
			}
			for _, p := range m.parts {
				if p.ready && p.err == nil && m.exit == nil && p.resyncAt != nil {
					g.ResyncLag = max(g.ResyncLag, now.Sub(*p.resyncAt))
				}
			}
		}
		s.mu.RUnlock()
	}
	return gauges
}
