package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// rememberLeaves outlasts the longest back-off of a controller's queue.
const rememberLeaves = 30 * time.Minute

// contents is what the tenancy asks of the cache.
type contents interface {
	pinned(namespace string) bool
	holds(client.ObjectKey) bool
}

// tenancy ties reconciles to tenants. It is a subscriber, so a tenant is a member here before
// it is active, and can still be read while its last reconciles end.
type tenancy struct {
	manager *tenantry.Manager
	cache   contents
	shared  bool // replicas share the work
	seesAll bool // and each caches every tenant
	routes  routes
	// deleted reports whether a tenant's namespace is gone. Its objects are then NotFound.
	deleted func(namespace string) bool

	mu              sync.Mutex // guards all below
	members         map[string]*membership
	left            map[string]time.Time // deselected of late
	prunedAt        time.Time
	queues          []*queue
	binds, optioned int // the calls of Bind and of ControllerOptions
	lastCalls       map[schema.GroupKind]int
}

// A membership lasts from a tenant's Add until its Remove.
type membership struct {
	ctx     context.Context
	end     context.CancelFunc
	running int           // reconciles; guarded by the tenancy's lock
	idle    chan struct{} // closed once it has ended and none is running
}

func newTenancy(manager *tenantry.Manager, cache contents, seesAll bool) (*tenancy, error) {
	t := &tenancy{
		manager: manager, cache: cache, shared: manager.Options().Coordination != nil, seesAll: seesAll, deleted: extend.Deletions(manager),
		members: map[string]*membership{}, left: map[string]time.Time{}, lastCalls: map[schema.GroupKind]int{},
	}
	t.routes = refused{t}
	err := manager.Subscribe(tenantry.Subscriber{Name: "ctrlcache/reconciles", Add: t.add, Remove: t.remove, AlwaysRemove: true, Acquired: t.acquired})
	if err != nil || !seesAll {
		return t, err
	}
	own := extend.Sources(manager)
	t.routes = newRelayed(t, own)
	stop := func(context.Context, part.Tenant, part.Reason) error { return nil }
	return t, own.Parts.Add(&part.Part{Name: "ctrlcache/backlog", Stage: part.Deliver, Start: t.activated, Stop: stop})
}

func (t *tenancy) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *tenancy) allQueues() (queues []*queue) {
	t.update(func() { queues = slices.Clone(t.queues) })
	return queues
}

func (t *tenancy) add(_ context.Context, tenant tenantry.Tenant) error {
	m := &membership{idle: make(chan struct{})}
	m.ctx, m.end = context.WithCancel(context.Background())
	t.update(func() { t.members[tenant.Name] = m })
	return nil
}

func (t *tenancy) remove(ctx context.Context, tenant tenantry.Tenant, why tenantry.Reason) error {
	if why == tenantry.Deselected {
		t.noteLeave(tenant.Name)
	}
	if err := t.quiesce(ctx, tenant.Name); err != nil {
		return err
	}
	t.update(func() { delete(t.members, tenant.Name) })
	return nil
}

// quiesce ends a tenant's reconciles, and waits for them.
func (t *tenancy) quiesce(ctx context.Context, namespace string) error {
	t.mu.Lock()
	m := t.members[namespace]
	if m != nil && m.ctx.Err() == nil {
		m.end()
		m.settle()
	}
	t.mu.Unlock()
	if m == nil {
		return nil
	}
	select {
	case <-m.idle:
		return nil
	case <-ctx.Done():
		return errors.New("a Reconcile has not returned, though its context has ended")
	}
}

func (t *tenancy) noteLeave(namespace string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.left[namespace] = now
	if now.Sub(t.prunedAt) > time.Minute {
		maps.DeleteFunc(t.left, func(_ string, at time.Time) bool { return now.Sub(at) > rememberLeaves })
		t.prunedAt = now
	}
}

// joined and deselected are told of every tenant that is cached, whichever replica serves it.
func (t *tenancy) joined(namespace string) { t.update(func() { delete(t.left, namespace) }) }

func (t *tenancy) deselected(namespace string) {
	t.noteLeave(namespace)
	for _, q := range t.allQueues() {
		if !t.cache.pinned(namespace) {
			q.backlog.forget(namespace)
		}
	}
}

func (m *membership) settle() {
	if m.running == 0 && m.ctx.Err() != nil {
		close(m.idle)
	}
}

// enter counts a reconcile in until exit is called. It returns nil unless the namespace is an active tenant here.
func (t *tenancy) enter(namespace string) (lasts context.Context, exit func()) {
	active := t.manager.Active(namespace)
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.members[namespace]
	if !active || m == nil || m.ctx.Err() != nil {
		return nil, nil
	}
	m.running++
	return m.ctx, func() {
		t.update(func() {
			m.running--
			m.settle()
		})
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
	return (left || standing.Member) && !t.deleted(namespace)
}

// leaving reports whether a deselected tenant's Removes and last calls are under way here.
func (t *tenancy) leaving(namespace string) bool {
	standing := t.manager.Standing(namespace)
	return standing.Member && !standing.Selected && !t.deleted(namespace)
}

func (t *tenancy) owns(request reconcile.Request) bool {
	return !t.shared || t.manager.Standing(placeOf(request)).Owned
}

// everywhere reports whether a request is for something that is cached whoever the tenants are.
func (t *tenancy) everywhere(request reconcile.Request) bool {
	return request.Namespace == "" || t.cache.pinned(request.Namespace)
}

// mayRun is asked of a request that this replica owns. One whose tenant is not active yet is in the backlog.
func (t *tenancy) mayRun(request reconcile.Request) bool {
	namespace := request.Namespace
	if t.seesAll && !t.everywhere(request) && t.manager.Standing(namespace).Selected {
		return t.manager.Active(namespace)
	}
	return t.everywhere(request) || !t.hasLeft(namespace)
}

// acquired queues a shard's requests that no tenant's becoming active will bring.
func (t *tenancy) acquired(index int) {
	shards := t.manager.Options().Shards
	for _, q := range t.allQueues() {
		for _, namespace := range q.backlog.namespaces() {
			if namespace == "" || shard.Of(namespace, shards) == index {
				q.replay(namespace, func(r reconcile.Request) bool { return shard.Of(placeOf(r), shards) == index && t.mayRun(r) })
			}
		}
	}
	t.routes.opened("")
}

func (t *tenancy) activated(_ context.Context, tenant part.Tenant) error {
	for _, q := range t.allQueues() {
		q.replay(tenant.Name, func(reconcile.Request) bool { return true })
	}
	return nil
}

// unreadable says why a namespace that the cache does not show cannot be read.
func (t *tenancy) unreadable(namespace string) error {
	standing := t.manager.Standing(namespace)
	if standing.Selected && (standing.Owned || !t.shared || t.seesAll) {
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
		return fmt.Sprintf("%v of this replica; remove ctrlcache.OwnTenantsOnly, or read it through ctrlcache.AnyTenant", tenantry.ErrNotTenant)
	}
	return tenantry.ErrNotTenant.Error()
}

func (e *notTenantError) Unwrap() error { return tenantry.ErrNotTenant }

// Is finds the error about one namespace among several. The target's left is a requirement.
func (e *notTenantError) Is(target error) bool {
	other, ok := target.(*notTenantError)
	return ok && other.namespace == e.namespace && (e.left || !other.left)
}
