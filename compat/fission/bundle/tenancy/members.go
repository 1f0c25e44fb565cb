package tenancy

import (
	"context"
	"fmt"
	"slices"
	"sync"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/utils"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// members keeps the Manager's tenants, and Fission's resolver, in step with the FissionTenants.
type members struct {
	mgr           ctrl.Manager
	tenants       *tenantry.Manager
	fixed, listed map[string]string // always served; those of them that Fission counts as tenants
	needsExecutor bool

	mu     sync.Mutex
	ready  map[string]string // namespaces, by the name of their FissionTenant
	found  sets.Set[string]  // those that were ready before the watch, until it has synced
	failed sets.Set[string]  // in the executor
}

// follow finds the first tenants before the cache starts, so that the process is not ready without them. If needsExecutor,
// it serves no tenant for which the executor has failed.
func follow(ctx context.Context, mgr ctrl.Manager, fixed map[string]string, needsExecutor bool) error {
	tenants, err := ctrlcache.ManagerOf(mgr.GetCache())
	if err != nil {
		return err
	}
	m := &members{
		mgr: mgr, tenants: tenants, fixed: fixed, listed: utils.GetNamespaces(), needsExecutor: needsExecutor,
		ready: map[string]string{}, found: sets.New[string](), failed: sets.New[string](),
	}
	var list fv1.FissionTenantList
	if err := mgr.GetAPIReader().List(ctx, &list); err != nil {
		return err
	}
	for i := range list.Items {
		if t := &list.Items[i]; isReady(t) {
			m.found.Insert(t.Spec.Namespace)
			m.serve(t.Spec.Namespace, true)
		}
	}
	// The resolver learns of them only as they join. Fission's set-up takes what it holds for the chart's own list.
	err = tenants.Subscribe(tenantry.Subscriber{
		Name: "fission/resolver", BeforeCaches: true,
		Add:    func(_ context.Context, t tenantry.Tenant) error { m.change(func() {}, t.Name); return nil },
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	})
	if err != nil {
		return err
	}
	return mgr.Add(m)
}

// isReady waits for the tenant controller, since the watches in a tenant need its RoleBindings.
func isReady(t *fv1.FissionTenant) bool {
	return t.DeletionTimestamp == nil && meta.IsStatusConditionTrue(t.Status.Conditions, fv1.FissionTenantConditionReady)
}

func hasFailed(namespace *corev1.Namespace) bool {
	return slices.ContainsFunc(namespace.Status.Conditions, func(c corev1.NamespaceCondition) bool {
		return c.Type == "tenantry.io/"+Executor && c.Reason == "Failed"
	})
}

func (m *members) NeedLeaderElection() bool { return false }

func (m *members) Start(ctx context.Context) error {
	err := watch(ctx, m.mgr, &fv1.FissionTenant{}, func(t *fv1.FissionTenant, exists bool) {
		m.change(func() {
			if delete(m.ready, t.Name); exists && isReady(t) {
				m.ready[t.Name] = t.Spec.Namespace
			}
		}, t.Spec.Namespace) // which never changes
	})
	if err != nil {
		return err
	}
	m.change(func() { m.found.Clear() }, m.found.UnsortedList()...)
	if !m.needsExecutor {
		return nil
	}
	return watch(ctx, m.mgr, &corev1.Namespace{}, func(namespace *corev1.Namespace, exists bool) {
		m.change(func() {
			if m.failed.Delete(namespace.Name); exists && hasFailed(namespace) {
				m.failed.Insert(namespace.Name)
			}
		}, namespace.Name)
	})
}

// change makes an edit, and draws the consequences for the namespaces that it concerns.
func (m *members) change(edit func(), namespaces ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	for _, namespace := range namespaces {
		tenant := m.listed[namespace] != "" || m.found.Has(namespace)
		for _, other := range m.ready {
			tenant = tenant || other == namespace
		}
		if resolver := utils.DefaultNSResolver(); tenant {
			resolver.AddTenant(namespace)
		} else {
			resolver.RemoveTenant(namespace)
		}
		m.serve(namespace, (tenant || m.fixed[namespace] != "") && !m.failed.Has(namespace))
	}
}

func (m *members) serve(namespace string, wanted bool) {
	if !wanted {
		m.tenants.RemoveNamespace(namespace)
	} else if _, err := m.tenants.AddNamespace(namespace); err != nil {
		m.mgr.GetLogger().Error(err, "Cannot serve a FissionTenant", "namespace", namespace)
	}
}

// watch returns once see has had every object of a kind, and goes on calling it.
func watch[T client.Object](ctx context.Context, mgr ctrl.Manager, kind T, see func(object T, exists bool)) error {
	notify := func(object any, exists bool) {
		if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			see(typed, exists)
		}
	}
	informer, err := mgr.GetCache().GetInformer(ctx, kind)
	var handler toolscache.ResourceEventHandlerRegistration
	if err == nil {
		handler, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { notify(object, true) },
			UpdateFunc: func(_, object any) { notify(object, true) },
			DeleteFunc: func(object any) { notify(object, false) },
		})
	}
	if err != nil {
		return fmt.Errorf("cannot watch %T; are the rights of the bundle's rights.yaml in place? %w", kind, err)
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		return ctx.Err()
	}
	return nil
}
