package ctrlcache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestTenantIsVisibleOnlyOnceAllItsKindsHaveSynced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps", "secrets")
	first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	f.configMap(first, "first", "colour", "red")
	f.configMap(late, "late", "colour", "red")
	c := f.cache(cache.Options{})
	require.NoError(t, c.IndexField(t.Context(), &corev1.ConfigMap{}, "colour", byData("colour")))
	f.start(f.watch(c, &corev1.Secret{}))
	red := client.MatchingFields{"colour": "red"}
	hidden := func(why error) {
		t.Helper()
		_, err := f.get(c, late, "late")
		assert.ErrorIs(t, err, why)
		assert.ErrorIs(t, c.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(late)), why)
		assert.ErrorIs(t, c.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(late), red), why)
		assert.Equal(t, []string{"first"}, f.names(c, ctrlcache.AllowPartial))
		assert.Equal(t, []string{"first"}, f.names(c, red, ctrlcache.AllowPartial))
	}
	hidden(tenantry.ErrNotTenant)

	release := make(chan struct{})
	f.faults.Inject(faults.Hold(release), faults.Path("secrets"), faults.Reads)
	f.tenants.Label(t, late)
	clustertest.Eventually(t, "the joiner's ConfigMaps have synced", func() bool {
		return slices.ContainsFunc(f.tenantry(c).Snapshot(), func(s tenantry.TenantStatus) bool {
			return s.Name == late && slices.Contains(s.Parts, tenantry.PartStatus{Name: "watch/configmaps", State: "ready"})
		})
	})
	hidden(tenantry.ErrNotSynced)

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := c.List(brief, &corev1.ConfigMapList{})
	assert.ErrorIs(t, err, context.DeadlineExceeded, "a List of all waits for the joiner")
	assert.ErrorContains(t, err, late)
	close(release)
	assert.ElementsMatch(t, []string{"first", "late"}, f.names(c, red))

	f.tenants.Unlabel(t, late)
	f.awaitGet(c, late, "late", tenantry.ErrNotTenant)
	hidden(tenantry.ErrNotTenant)
}

func TestSubscribersReadThroughTheCache(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	c := f.cache(cache.Options{})
	results := make(chan string, 4)
	read := func(ctx context.Context, call string) error {
		var all corev1.ConfigMapList
		err := errors.Join(c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "a"}, &corev1.ConfigMap{}), c.List(ctx, &all))
		results <- fmt.Sprint(call, " ", len(all.Items), " ", err)
		return nil
	}
	require.NoError(t, f.tenantry(c).Subscribe(tenantry.Subscriber{
		Name:   "reader",
		Add:    func(ctx context.Context, _ tenantry.Tenant) error { return read(ctx, "Add") },
		Remove: func(ctx context.Context, _ tenantry.Tenant, why tenantry.Reason) error { return read(ctx, string(why)) },
	}))
	next := func() string { return clustertest.Receive(t, "a call", results) }

	stop := f.run(c.Start)
	assert.Equal(t, "Add 1 <nil>", next(), "the kind is first used here")
	f.tenants.Unlabel(t, namespace)
	assert.Equal(t, "Deselected 1 <nil>", next())
	f.tenants.Label(t, namespace)
	assert.Equal(t, "Add 1 <nil>", next())
	stop()
	assert.Equal(t, "Shutdown 1 <nil>", next())
}

// reconciled runs a controller of ConfigMaps, and returns the names that it is asked for.
func (f *fixture) reconciled(mgr ctrl.Manager) <-chan string {
	names := make(chan string, 16)
	require.NoError(f, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(
		reconcile.Func(func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			names <- request.Name
			return ctrl.Result{}, nil
		})))
	f.run(mgr.Start)
	return names
}

func TestForbiddenTenantDoesNotStopTheManager(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	names := f.tenants.Create(t, 2)
	f.configMap(names[0], "allowed")
	f.configMap(names[1], "forbidden")
	f.user.Grant(t, names[0], reads("configmaps"))
	mgr := f.manager()
	reconciled := f.reconciled(mgr)

	assert.Equal(t, "allowed", clustertest.Receive(t, "a reconcile", reconciled))
	_, err := f.get(mgr.GetClient(), names[1], "forbidden")
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)

	f.user.Grant(t, names[1], reads("configmaps"))
	assert.Equal(t, "forbidden", clustertest.Receive(t, "a reconcile", reconciled))
}

func TestNoTenantsCountAsSynced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	assert.Empty(t, f.names(f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))))
}

func TestFailureOfTheManagerSurfacesFromStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.config = f.env.User(t).Config
	mgr := f.manager()
	done := make(chan error, 1)
	go func() { done <- mgr.Start(t.Context()) }()

	const cause = "needs the rights to list and watch namespaces"
	assert.ErrorContains(t, clustertest.Receive(t, "the end of Start", done), cause)
	assert.ErrorContains(t, mgr.GetClient().List(t.Context(), &corev1.ConfigMapList{}), cause)
}

func TestSourceReportsJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	mgr := f.manager()
	tenants := f.tenantry(mgr.GetCache())
	changes := ctrlcache.Source(mgr.GetCache(), func(ctx context.Context, c ctrlcache.Change) []ctrl.Request {
		err := mgr.GetCache().Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "a"}, &corev1.ConfigMap{})
		name := fmt.Sprintf("left=%s active=%t read=%v", c.Left, tenants.Active(c.Namespace), err)
		return []ctrl.Request{{NamespacedName: types.NamespacedName{Namespace: c.Namespace, Name: name}}}
	})
	seen := make(chan string, 8)
	require.NoError(t, ctrl.NewControllerManagedBy(mgr).Named("changes").WatchesRawSource(changes).Complete(
		reconcile.Func(func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			seen <- request.String()
			return ctrl.Result{}, nil
		})))
	next := func() string { return clustertest.Receive(t, "a change", seen) }

	f.run(mgr.Start)
	assert.Equal(t, namespace+"/left= active=true read=<nil>", next())
	f.tenants.Unlabel(t, namespace)
	assert.Equal(t, namespace+"/left=Deselected active=false read=<nil>", next())
	f.tenants.Label(t, namespace)
	assert.Equal(t, namespace+"/left= active=true read=<nil>", next())
}

func TestOtherCachesAreRefused(t *testing.T) {
	t.Parallel()
	_, err := ctrlcache.ManagerOf(&informertest.FakeInformers{})
	assert.ErrorContains(t, err, "set the manager's NewCache to ctrlcache.New")
	changes := ctrlcache.Source(&informertest.FakeInformers{}, func(context.Context, ctrlcache.Change) []ctrl.Request { return nil })
	assert.ErrorContains(t, changes.Start(t.Context(), nil), "set the manager's NewCache to ctrlcache.New")
}

func TestReconcilerRequeuesTheUnsyncedAndPassesOnTheRest(t *testing.T) {
	t.Parallel()
	own := ctrl.Result{RequeueAfter: -1}
	wrapped := func(err error) (ctrl.Result, error) {
		inner := reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return own, err })
		return ctrlcache.Reconciler(inner).Reconcile(t.Context(), ctrl.Request{})
	}

	result, err := wrapped(fmt.Errorf("get: %w", tenantry.ErrNotSynced))
	assert.NoError(t, err)
	assert.Positive(t, result.RequeueAfter)
	for _, other := range []error{nil, apierrors.NewBadRequest("no"), tenantry.ErrNotTenant} {
		result, err = wrapped(other)
		assert.Equal(t, other, err)
		assert.Equal(t, own, result)
	}
}
