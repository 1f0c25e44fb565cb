package tenantry_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

var onConfigMaps = apirecord.Resource("configmaps")

func TestEqualViewsShareOneWatchUntilTheLastCloses(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	tenant := f.tenants.Create(t, 20)[0]
	one := watch[*corev1.ConfigMap](f, tenantry.WatchOptions{LabelSelector: "!a, b!=1"})
	two := watch[*corev1.ConfigMap](f, tenantry.WatchOptions{LabelSelector: "b!=1,!a"})
	j := &journal{}
	registration := record(t, j, one)
	f.start()
	assert.Equal(t, 1, f.requests.Count(onConfigMaps, apirecord.Verb("list")))
	assert.Equal(t, 1, f.requests.OpenWatches(onConfigMaps))

	one.Close()
	clustertest.Receive(t, "the handler's end", registration.Done())
	_, err := one.List(tenant)
	assert.ErrorIs(t, err, tenantry.ErrClosed)
	f.putConfigMap(tenant, "a")
	clustertest.EventuallyEqual(t, []string{"a"}, func() []string { return names(t, two, tenant) })
	assert.Empty(t, j.of(tenant))

	two.Close()
	clustertest.EventuallyEqual(t, 0, func() int { return f.requests.OpenWatches(onConfigMaps) })
	assert.Empty(t, f.status(tenant).Parts)
	assert.True(t, f.Active(tenant))
}

func TestAWatchAddedWhileRunningServesActiveTenants(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{}, readConfigMaps)
		tenant := f.tenants.Create(t, 3)[0]
		f.putConfigMap(tenant, "a")
		f.start()
		release := make(chan struct{})
		f.faults.Inject(faults.Hold(release), faults.Path("configmaps"))
		view, j := f.configMaps(scope), &journal{}
		record(t, j, view)
		_, err := view.Get(tenant, "a")
		assert.ErrorIs(t, err, tenantry.ErrNotSynced)
		assert.True(t, f.Active(tenant))
		close(release)
		clustertest.Receive(t, "Synced", view.Synced())
		assert.Equal(t, []string{"a"}, names(t, view, tenant))
		j.await(t, tenant, "put a")
	})
}

func TestAutoScopeFallsBackToRightsInTheTenants(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenants := f.tenants.Create(t, 3)
	for _, tenant := range tenants {
		f.user.Grant(t, tenant, readConfigMaps)
		f.putConfigMap(tenant, "a")
	}
	view := f.configMaps(tenantry.ScopeAuto)
	f.start()
	for _, tenant := range tenants {
		assert.True(t, f.Active(tenant))
		assert.Equal(t, []string{"a"}, names(t, view, tenant))
	}
	assert.Equal(t, 3, f.requests.OpenWatches(onConfigMaps))
}

func TestABurstOfJoinersSharesLoads(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	joiners := f.tenants.CreateOthers(t, 60)
	for _, tenant := range joiners {
		f.putConfigMap(tenant, tenant)
	}
	f.tenants.Create(t, 1)
	view := f.configMaps(tenantry.ScopeCluster)
	f.start()
	// The hold must be brief: a load that waits for ten seconds has stalled, and is sent again.
	release := make(chan struct{})
	f.faults.Inject(faults.Hold(release), faults.Path("configmaps"))
	f.tenants.Label(t, joiners...)
	f.awaitPhase(tenantry.PhaseRegistering, joiners...)
	close(release)
	f.awaitPhase(tenantry.PhaseActive, joiners...)
	for _, tenant := range joiners {
		assert.Equal(t, []string{tenant}, names(t, view, tenant))
	}
	assert.Less(t, f.requests.Count(onConfigMaps, apirecord.Verb("list")), 15)
}

func TestAJoinerIsNotActiveBeforeEveryKindFollows(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{}, readConfigMaps, readSecrets)
		f.tenants.Create(t, 1)
		tenant := f.tenants.CreateOthers(t, 1)[0]
		f.putConfigMap(tenant, "a")
		configMaps, secrets := f.configMaps(scope), watch[*corev1.Secret](f, tenantry.WatchOptions{Scope: scope})
		j := &journal{}
		record(t, j, configMaps)
		f.start()
		release := make(chan struct{})
		f.faults.Inject(faults.Hold(release), faults.Path("secrets"))
		f.tenants.Label(t, tenant)
		clustertest.EventuallyNoError(t, func() error {
			_, err := configMaps.Get(tenant, "a")
			return err
		})
		_, err := secrets.List(tenant)
		assert.ErrorIs(t, err, tenantry.ErrNotSynced)
		assert.False(t, f.Active(tenant))
		assert.Empty(t, j.of(tenant))
		close(release)
		j.await(t, tenant, "put a")
		assert.Empty(t, names(t, secrets, tenant))
	})
}

func TestAHandlersErrorRetriesThatObjectAlone(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	tenant := f.tenants.Create(t, 1)[0]
	f.putConfigMap(tenant, "bad")
	f.putConfigMap(tenant, "good")
	var bad, good atomic.Int32
	_, err := f.configMaps(tenantry.ScopeCluster).Handle("h", func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
		if e.Object.Name == "good" {
			good.Add(1)
			return nil
		}
		switch bad.Add(1) {
		case 1:
			return errors.New("not now")
		case 2:
			panic("nor now")
		}
		return nil
	})
	require.NoError(t, err)
	stop := f.start()
	clustertest.EventuallyEqual(t, 3, bad.Load)
	require.NoError(t, stop())
	assert.EqualValues(t, 3, bad.Load())
	assert.EqualValues(t, 1, good.Load())
}

func TestEventsFlowWhileANamespaceTerminates(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{}, readConfigMaps)
		tenant := f.tenants.Create(t, 1)[0]
		f.putConfigMap(tenant, "held", "test.tenantry.io/hold")
		view, j := f.configMaps(scope), &journal{}
		f.subscribe(j, tenantry.Subscriber{Name: "s"})
		_, err := view.Handle("finalizer", func(ctx context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
			if e.Deleted {
				j.note(tenant, "delete %s", e.Object.Name)
			} else if e.Object.DeletionTimestamp != nil {
				j.note(tenant, "finalize, terminating=%t", e.Tenant.Terminating)
				_, err := f.env.Admin.CoreV1().ConfigMaps(tenant).Patch(ctx, "held", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
				return err
			}
			return nil
		})
		require.NoError(t, err)
		f.start()
		f.tenants.Delete(t, tenant)
		j.await(t, tenant, "s add", "finalize, terminating=true", "delete held", "s remove Deleted")
	})
}

func TestAKindIsPickedUpWhenItsCRDArrives(t *testing.T) {
	kind := schema.GroupVersionKind{Group: "late.tenantry.io", Version: "v1", Kind: "Gadget"}
	t.Parallel()
	f := newFixture(t, clustertest.Shared(t), readNamespaces)
	kind.Group = f.tenants.Create(t, 1)[0] + "." + kind.Group
	f.user.Grant(t, "", clustertest.Rule(kind.Group, "gadgets", "list", "watch"))
	f = f.manage(tenantry.Options{})
	watch[*unstructured.Unstructured](f, tenantry.WatchOptions{GVK: kind})
	f.start()
	tenant := f.Snapshot()[0].Name
	assert.Contains(t, f.errorsOf(tenant), "is its CRD installed?")
	f.env.InstallCRD(t, kind.Group, kind.Kind)
	f.awaitPhase(tenantry.PhaseActive, tenant)
}

func TestAClusterScopedKindNeedsNoTenant(t *testing.T) {
	f := setUp(t, tenantry.Options{}, clustertest.Rule(rbacv1.GroupName, "clusterroles", "list", "watch"))
	view, j := watch[*rbacv1.ClusterRole](f, tenantry.WatchOptions{FieldSelector: "metadata.name=view"}), &journal{}
	record(t, j, view)
	f.start()
	clustertest.Receive(t, "Synced", view.Synced())
	assert.Equal(t, []string{"view"}, names(t, view, ""))
	j.await(t, "", "put view")
	f.awaitPhase(tenantry.PhaseActive, f.tenants.Create(t, 1)...)
}

func TestTransformAndManagedFieldsAreHonoured(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	tenant := f.tenants.Create(t, 1)[0]
	f.putConfigMap(tenant, "a")
	whole := watch[*corev1.ConfigMap](f, tenantry.WatchOptions{KeepManagedFields: true})
	slim := watch[*corev1.ConfigMap](f, tenantry.WatchOptions{Transform: func(o tenantry.Object) error {
		o.(*corev1.ConfigMap).Data = nil
		return nil
	}})
	f.start()
	a, err := whole.Get(tenant, "a")
	require.NoError(t, err)
	assert.NotEmpty(t, a.ManagedFields)
	assert.NotEmpty(t, a.Data)
	a, err = slim.Get(tenant, "a")
	require.NoError(t, err)
	assert.Empty(t, a.Data)
}
