package shard

import (
	"slices"
	"time"

	"github.com/tenantry/tenantry/internal/part"
)

// Farewell admits a namespace that left while nobody served it, only for it to leave again. It has the
// watches, so that views can be read, and the parts that are owed a Stop, which are never started.
// It reports false if the shard is not owned, or the namespace is wanted or a member.
func (t *Table) Farewell(ns Namespace, reason part.Reason, owed ...*part.Part) bool {
	s := t.shardOf(ns.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner == nil || !s.owner.admits || s.wanted[ns.Name] != nil || s.members[ns.Name] != nil {
		return false
	}
	m := &member{ns: &ns, epoch: s.owner.epoch, phase: Discovered, since: time.Now(), farewell: &reason}
	m.add(slices.DeleteFunc(slices.Clone(s.specs), func(spec *partSpec) bool {
		return !slices.Contains(owed, spec.Part) && (spec.Stage != part.Cache || spec.Bridge)
	})...)
	for _, p := range m.parts {
		p.ready = p.Resource == nil
	}
	s.members[ns.Name] = m
	s.loop.Wake(ns.Name)
	return true
}

// mayDepart reports whether a farewell has nothing more to wait for.
func mayDepart(m *member) bool {
	return m.farewell != nil && m.exit == nil && m.phase == Registering &&
		!slices.ContainsFunc(m.parts, func(p *partState) bool { return !p.ready && !p.retired && !p.blocked() })
}
