package tenancy

import (
	"context"
	"sync"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// Complete is b.Complete for a controller of one kind. If the manager follows the tenants, it binds
// each Reconcile to its tenant, and has r forget a tenant that leaves.
func Complete(b *builder.Builder, mgr ctrl.Manager, kind client.Object, name string, workers int, r reconcile.Reconciler, options ...ctrlcache.BindOption) error {
	tenants, stock := ctrlcache.ManagerOf(mgr.GetCache())
	if stock != nil {
		return b.Complete(r)
	}
	m := &memory{Reconciler: r, cache: mgr.GetCache(), kind: kind, names: map[string]*names{}}
	// BeforeCaches, so that Remove comes after the tenant's last Reconcile.
	err := tenants.Subscribe(tenantry.Subscriber{
		Name: "fission/" + name, BeforeCaches: true, Add: func(context.Context, tenantry.Tenant) error { return nil }, Remove: m.forget,
	})
	if err != nil {
		return err
	}
	return b.WithOptions(ctrlcache.ControllerOptions(mgr, controller.Options{MaxConcurrentReconciles: workers})).Complete(ctrlcache.Bind(mgr, m, options...))
}

// Release takes a finalizer off the Functions of a tenant that leaves, which could otherwise never be
// deleted. Their workloads stay, and go with them by their owner references.
func Release(finalizer string, c client.Client) ctrlcache.BindOption {
	return ctrlcache.LastCall(&fv1.Function{}, func(ctx context.Context, fn *fv1.Function) error {
		if !controllerutil.RemoveFinalizer(fn, finalizer) {
			return nil
		}
		return c.Update(ctx, fn)
	})
}

// A memory notes what a reconciler has seen. Fission's reconcilers keep routes, pools, timers and
// subscriptions for their objects, and drop them only when they find the object gone.
type memory struct {
	reconcile.Reconciler
	cache client.Reader
	kind  client.Object

	mu    sync.Mutex
	names map[string]*names // by namespace
}

type names struct {
	missed  map[string]bool // whether the last prune found no such object
	pruneAt int
}

func (m *memory) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	m.note(ctx, request)
	return m.Reconciler.Reconcile(ctx, request)
}

func (m *memory) note(ctx context.Context, request reconcile.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.names[request.Namespace]
	if n == nil {
		n = &names{missed: map[string]bool{}}
		m.names[request.Namespace] = n
	}
	if n.missed[request.Name] = false; len(n.missed) < n.pruneAt+64 {
		return
	}
	// A name goes at the second miss, since the request for its deletion may still be queued at the first.
	object, _ := m.kind.DeepCopyObject().(client.Object)
	for name, missed := range n.missed {
		n.missed[name] = apierrors.IsNotFound(m.cache.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: name}, object))
		if missed && n.missed[name] {
			delete(n.missed, name)
		}
	}
	n.pruneAt = len(n.missed) * 5 / 4
}

// forget shows the reconciler a cluster in which the tenant's objects are gone, and nothing can be changed.
func (m *memory) forget(ctx context.Context, t tenantry.Tenant, why tenantry.Reason) error {
	m.mu.Lock()
	n := m.names[t.Name]
	delete(m.names, t.Name)
	m.mu.Unlock()
	if n == nil || why == tenantry.Shutdown {
		return nil
	}
	for name := range n.missed {
		// An error can only be about what the reconciler was not allowed to clean up in the cluster.
		_, _ = m.Reconciler.Reconcile(offline(ctx), reconcile.Request{NamespacedName: client.ObjectKey{Namespace: t.Name, Name: name}})
	}
	return nil
}
