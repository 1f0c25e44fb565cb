package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
)

// rememberLeaves outlasts the longest back-off of a controller's queue.
const rememberLeaves = 30 * time.Minute

// everywhere is what every replica caches, whatever its tenants.
type everywhere interface {
	pinned(namespace string) bool
	holds(client.ObjectKey) bool
}

// tenancy ties reconciles to tenants. It is a subscriber, so a tenant is a member here before
// its first event, and can still be read while its last reconciles end.
type tenancy struct {
	manager *tenantry.Manager
	cache   everywhere
	shared  bool // replicas share the tenants
	// deleted reports whether a tenant's namespace is gone. Its objects are then NotFound.
	deleted func(namespace string) bool

	mu        sync.Mutex // guards all below
	members   map[string]*membership
	left      map[string]time.Time // deselected of late
	prunedAt  time.Time
	queues    []*queue
	binds     int
	lastCalls []func(ctx context.Context, namespace string) error
}

// A membership lasts from a tenant's Add until its Remove.
type membership struct {
	ctx     context.Context
	end     context.CancelFunc
	running int           // reconciles; guarded by the tenancy's lock
	idle    chan struct{} // closed once it has ended and none is running
}

func newTenancy(manager *tenantry.Manager, cache everywhere) (*tenancy, error) {
	t := &tenancy{
		manager: manager, cache: cache, shared: manager.Options().Coordination != nil, deleted: extend.Deletions(manager),
		members: map[string]*membership{}, left: map[string]time.Time{},
	}
	return t, manager.Subscribe(tenantry.Subscriber{Name: "ctrlcache/reconciles", Add: t.add, Remove: t.remove, AlwaysRemove: true, Acquired: t.acquired})
}

func (t *tenancy) add(_ context.Context, tenant tenantry.Tenant) error {
	m := &membership{idle: make(chan struct{})}
	m.ctx, m.end = context.WithCancel(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.members[tenant.Name] = m
	delete(t.left, tenant.Name)
	return nil
}

func (t *tenancy) remove(ctx context.Context, tenant tenantry.Tenant, why tenantry.Reason) error {
	t.mu.Lock()
	m, lastCalls := t.members[tenant.Name], t.lastCalls
	if m != nil && m.ctx.Err() == nil {
		m.end()
		m.settle()
	}
	if why == tenantry.Deselected {
		t.noteLeave(tenant.Name)
	}
	t.mu.Unlock()
	if m == nil {
		return nil // it was never synced, so nothing was reconciled and nothing can be listed
	}
	select {
	case <-m.idle:
	case <-ctx.Done():
		return errors.New("a Reconcile has not returned, though its context has ended")
	}
	for _, lastCall := range lastCalls {
		if why == tenantry.Deselected && !t.manager.Standing(tenant.Name).Selected {
			if err := lastCall(ctx, tenant.Name); err != nil {
				return err
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.members, tenant.Name)
	return nil
}

func (t *tenancy) noteLeave(namespace string) {
	now := time.Now()
	t.left[namespace] = now
	if now.Sub(t.prunedAt) > time.Minute {
		maps.DeleteFunc(t.left, func(_ string, at time.Time) bool { return now.Sub(at) > rememberLeaves })
		t.prunedAt = now
	}
}

func (m *membership) settle() {
	if m.running == 0 && m.ctx.Err() != nil {
		close(m.idle)
	}
}

// enter counts a reconcile in until exit is called. It returns nil unless the namespace is a member.
func (t *tenancy) enter(namespace string) (lasts context.Context, exit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.members[namespace]
	if m == nil || m.ctx.Err() != nil {
		return nil, nil
	}
	m.running++
	return m.ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		m.running--
		m.settle()
	}
}

// hasLeft reports whether the namespace was a tenant of this process, and is no longer. A deleted
// one does not count, since its requests still run, to learn that their objects are gone.
func (t *tenancy) hasLeft(namespace string) bool {
	standing := t.manager.Standing(namespace)
	if standing.Selected {
		return t.shared && !standing.Owned
	}
	t.mu.Lock()
	_, left := t.left[namespace]
	t.mu.Unlock()
	return left && !t.deleted(namespace)
}

func (t *tenancy) acquired(shard int) {
	t.mu.Lock()
	queues := slices.Clone(t.queues)
	t.mu.Unlock()
	for _, q := range queues {
		q.acquired(shard)
	}
}

// unreadable says why a namespace that the cache does not show cannot be read.
func (t *tenancy) unreadable(namespace string) error {
	standing := t.manager.Standing(namespace)
	if standing.Selected && (standing.Owned || !t.shared) {
		return tenantry.ErrNotSynced
	}
	return &notTenantError{namespace: namespace, left: t.hasLeft(namespace), elsewhere: standing.Selected}
}

// notTenantError is tenantry.ErrNotTenant with the namespace that it is about.
type notTenantError struct {
	namespace string
	left      bool
	elsewhere bool // it is another replica's
}

func (e *notTenantError) Error() string {
	if e.elsewhere {
		return fmt.Sprintf("%v of this replica; read it through ctrlcache.AnyTenant or the manager's APIReader", tenantry.ErrNotTenant)
	}
	return tenantry.ErrNotTenant.Error()
}

func (e *notTenantError) Unwrap() error { return tenantry.ErrNotTenant }

// Is finds the error about one namespace among several. The target's left is a requirement.
func (e *notTenantError) Is(target error) bool {
	other, ok := target.(*notTenantError)
	return ok && other.namespace == e.namespace && (e.left || !other.left)
}
