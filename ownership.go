package tenantry

import (
	"context"

	"github.com/tenantry/tenantry/shard"
)

// Standing is a namespace's relation to this process:
//
//   - Owned: this process owns its shard, whether or not it is a tenant.
//   - Selected: it should be a tenant, of whichever replica owns its shard.
//   - Member: it is a tenant here, in any phase, deregistering included.
type Standing = shard.Standing

// Standing looks up any namespace, with no request. Selected means nothing until the
// tenants found at start are known, which is before any shard is owned.
func (m *Manager) Standing(namespace string) Standing { return m.table.Standing(namespace) }

// Selects reports whether the Selector matches a namespace with these labels.
func (m *Manager) Selects(namespace string, labels map[string]string) bool {
	return m.discovery.Matches(namespace, labels)
}

// Hold keeps a namespace's shard for a piece of work outside a subscriber's calls. The
// context ends when the shard is to be given up, and the hand-over waits until done is
// called, for DrainTimeout at most. ok is false if this process does not own the shard.
func (m *Manager) Hold(namespace string) (ctx context.Context, done func(), ok bool) {
	return m.table.Retain(namespace)
}

// Confirm asks the API server whether this process still owns the tenant's shard in the
// tenant's epoch, with time to spare. Call it before a write that a process which was
// paused must not make. Without Coordination it returns nil.
func (m *Manager) Confirm(ctx context.Context, t Tenant) error {
	if m.coordinator == nil {
		return nil
	}
	return m.coordinator.Confirm(ctx, t.Name, t.Epoch)
}
