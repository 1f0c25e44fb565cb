package tenantry

import (
	"cmp"
	"slices"

	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// Phase is where a tenant is in its lifecycle:
//
//	discovered → registering → active → deregistering → removed
//	                  ↘ failed ↗
//
// A tenant may leave from any phase.
type Phase = shard.Phase

// The phases.
const (
	// PhaseDiscovered is a namespace that is listed by name and does not exist yet.
	PhaseDiscovered = shard.Discovered
	// PhaseRegistering is a tenant whose parts are starting.
	PhaseRegistering = shard.Registering
	// PhaseActive is a tenant whose parts have all been ready.
	PhaseActive = shard.Active
	// PhaseFailed is a tenant that is not active yet and has had a part fail. That
	// part is retried.
	PhaseFailed = shard.Failed
	// PhaseDeregistering is a tenant whose parts are stopping.
	PhaseDeregistering = shard.Deregistering
	// PhaseRemoved is the end. Such a tenant holds nothing, and is in no snapshot.
	PhaseRemoved = shard.Removed
)

// TenantStatus is a copy of one tenant's state.
type TenantStatus = shard.TenantStatus

// PartStatus is a copy of the state of one subscriber, watch or requirement for one tenant.
type PartStatus = shard.PartStatus

// PartState is how far a part has got.
type PartState = shard.PartState

// The states of a part.
const (
	PartPending  = shard.PartPending
	PartReady    = shard.PartReady
	PartFailed   = shard.PartFailed
	PartStopping = shard.PartStopping
	PartStopped  = shard.PartStopped
)

// Active reports whether the namespace is an active tenant of this process.
func (m *Manager) Active(namespace string) bool { return m.table.Active(namespace) }

// Tenants names the active tenants of this process, in no order. It is much quicker than Snapshot.
func (m *Manager) Tenants() []string { return m.table.ActiveNames() }

// Snapshot describes the tenants of this process, in order of name.
func (m *Manager) Snapshot() []TenantStatus { return m.table.Snapshot() }

// Ledger lists what each tenant holds, by tenant and owner. Entries that are
// Overdue are leaks.
func (m *Manager) Ledger() []leak.Entry {
	return slices.SortedFunc(m.ledger.All(), func(a, b leak.Entry) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Kind, b.Kind))
	})
}

func (m *Manager) watchEntries() (entries []leak.Entry) {
	for _, f := range m.feeds.States() {
		entries = append(entries, leak.Entry{Tenant: f.Tenant, Owner: f.Source, Kind: leak.Watches, Count: 1})
	}
	return entries
}

func (m *Manager) gauges() metrics.State {
	state := metrics.State{Shards: m.table.Gauges(), Sources: map[string]metrics.Source{}, Overdue: map[string]int{}}
	state.GateInUse, state.GateWaiting, state.Gate = m.feeds.Gate.Use()
	for _, name := range m.parts.Subscribers() {
		state.Overdue[name] = 0
	}
	for _, f := range m.feeds.States() {
		source := state.Sources[f.Source]
		source.Staleness = max(source.Staleness, f.Down)
		if f.Watching {
			source.Watches++
		}
		state.Sources[f.Source] = source
	}
	for e := range m.ledger.All() {
		if e.Kind == leak.Objects {
			source := state.Sources[e.Owner]
			source.Objects += e.Count
			state.Sources[e.Owner] = source
		}
		if e.Overdue {
			state.Leaks++
		}
		if e.Overdue && e.Kind == leak.Calls {
			state.Overdue[e.Owner] += e.Count
		}
	}
	return state
}
