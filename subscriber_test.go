package tenantry_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// century is a resync period that keeps the periodic Resync out of a test.
const century = 100 * 365 * 24 * time.Hour

func (f *fixture) awaitParts(namespace string, want ...string) {
	f.t.Helper()
	clustertest.EventuallyEqual(f.t, want, func() (names []string) {
		for _, p := range f.status(namespace).Parts {
			names = append(names, p.Name)
		}
		return names
	})
}

func TestDegradedAddServesUntilResyncCuresIt(t *testing.T) {
	f, j := setUp(t, tenantry.Options{}), &journal{}
	tenant := f.tenants.Create(t, 1)[0]
	var warm atomic.Bool
	f.subscribe(j, tenantry.Subscriber{
		Name: "cache",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			j.note(t.Name, "cache add")
			return tenantry.Degraded(errors.New("cold"))
		},
		Resync: func(context.Context, tenantry.Tenant) error {
			if !warm.Load() {
				return errors.New("cold")
			}
			return nil
		},
	})
	f.subscribe(j, tenantry.Subscriber{Name: "router", After: []string{"cache"}})
	f.start()
	f.awaitPhase(tenantry.PhaseActive, tenant)
	assert.True(t, f.status(tenant).Degraded)
	assert.Contains(t, f.errorsOf(tenant), "cold")

	warm.Store(true)
	clustertest.Eventually(t, "the cure", func() bool { return !f.status(tenant).Degraded })
	assert.Equal(t, []string{"cache add", "router add"}, j.of(tenant))
	assert.NoError(t, tenantry.Degraded(nil))
}

func TestDegradedWithoutResyncIsAFailure(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant := f.tenants.Create(t, 1)[0]
	f.subscribe(&journal{}, tenantry.Subscriber{
		Name: "cache", Add: func(context.Context, tenantry.Tenant) error { return tenantry.Degraded(errors.New("cold")) },
	})
	f.start()
	assert.Equal(t, tenantry.PhaseFailed, f.status(tenant).Phase)
}

func TestAlwaysRemoveNeedsNoAdd(t *testing.T) {
	f, j := setUp(t, tenantry.Options{}), &journal{}
	tenant := f.tenants.Create(t, 1)[0]
	f.subscribe(j, tenantry.Subscriber{Name: "first", Add: func(context.Context, tenantry.Tenant) error { return errors.New("no") }})
	f.subscribe(j, tenantry.Subscriber{Name: "plain", After: []string{"first"}})
	f.subscribe(j, tenantry.Subscriber{Name: "always", After: []string{"first"}, AlwaysRemove: true})
	f.start()
	f.tenants.Unlabel(t, tenant)
	f.awaitPhase(tenantry.PhaseRemoved, tenant)
	assert.Equal(t, []string{"always remove " + string(tenantry.Deselected), "first remove " + string(tenantry.Deselected)}, j.of(tenant))
}

func TestResyncReachesOneSubscriberOfOneTenant(t *testing.T) {
	f, j := setUp(t, tenantry.Options{Resync: century}), &journal{}
	tenants := f.tenants.Create(t, 2)
	for _, name := range []string{"asked", "other"} {
		f.subscribe(&journal{}, tenantry.Subscriber{Name: name, Resync: func(_ context.Context, t tenantry.Tenant) error {
			j.note(t.Name, "%s", name)
			return nil
		}})
	}
	stop := f.start()
	f.Resync("absent", "asked")
	f.Resync(tenants[1], "absent")
	f.Resync(tenants[0], "asked")
	j.await(t, tenants[0], "asked")
	require.NoError(t, stop())
	assert.Equal(t, []string{"asked"}, j.of(tenants[0]))
	assert.Empty(t, j.of(tenants[1]))
}

func TestResyncLiftsAPermanentFailure(t *testing.T) {
	f := setUp(t, tenantry.Options{Resync: century})
	tenant := f.tenants.Create(t, 1)[0]
	var cured atomic.Bool
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "picky", Add: func(context.Context, tenantry.Tenant) error {
		if !cured.Load() {
			return tenantry.Permanent(errors.New("no"))
		}
		return nil
	}})
	f.start()
	f.awaitPhase(tenantry.PhaseFailed, tenant)
	cured.Store(true)
	f.Resync(tenant, "picky")
	f.awaitPhase(tenantry.PhaseActive, tenant)
}

func TestUnsubscribeRemovesOnceAndTheTenantStays(t *testing.T) {
	t.Parallel()
	for name, result := range map[string]error{"Remove succeeds": nil, "Remove fails": errors.New("no")} {
		t.Run(name, func(t *testing.T) {
			f, j := setUp(t, tenantry.Options{}), &journal{}
			tenant := f.tenants.Create(t, 1)[0]
			f.subscribe(&journal{}, tenantry.Subscriber{Name: "stays"})
			f.subscribe(j, tenantry.Subscriber{Name: "goes", Remove: func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
				j.note(t.Name, "goes remove %s", why)
				return result
			}})
			stop := f.start()
			require.NoError(t, f.Unsubscribe("goes"))
			f.awaitParts(tenant, "stays")
			assert.True(t, f.Active(tenant))
			assert.False(t, f.status(tenant).Degraded)

			later := f.tenants.Create(t, 1)[0]
			f.awaitPhase(tenantry.PhaseActive, later)
			require.NoError(t, stop())
			assert.Equal(t, []string{"goes add", "goes remove " + string(tenantry.Shutdown)}, j.of(tenant))
			assert.Empty(t, j.of(later))
		})
	}
}

func TestUnsubscribeKeepsTheOrderOfAfter(t *testing.T) {
	f, j := setUp(t, tenantry.Options{}), &journal{}
	tenant := f.tenants.Create(t, 1)[0]
	f.subscribe(j, tenantry.Subscriber{Name: "builder"})
	f.subscribe(j, tenantry.Subscriber{Name: "router", After: []string{"builder"}})
	f.start()
	assert.ErrorContains(t, f.Unsubscribe("builder"), `"router" is After "builder"`)
	assert.ErrorContains(t, f.Unsubscribe("absent"), `no subscriber "absent"`)

	require.NoError(t, f.Unsubscribe("router"))
	require.NoError(t, f.Unsubscribe("builder"))
	why := string(tenantry.Shutdown)
	j.await(t, tenant, "builder add", "router add", "router remove "+why, "builder remove "+why)
}

func TestGoLastsFromDiscoveryUntilTheTenantsHaveStopped(t *testing.T) {
	f, j := setUp(t, tenantry.Options{}), &journal{}
	tenant := f.tenants.Create(t, 1)[0]
	f.subscribe(j, tenantry.Subscriber{Name: "s"})
	selected := make(chan bool, 1)
	f.Go(func(ctx context.Context) {
		selected <- f.Standing(tenant).Selected
		<-ctx.Done()
		j.note(tenant, "ended")
	})
	stop := f.start()
	assert.True(t, clustertest.Receive(t, "the goroutine", selected))
	require.NoError(t, stop())
	f.Go(func(context.Context) { t.Error("it ran after Run") })
	assert.Equal(t, []string{"s add", "s remove " + string(tenantry.Shutdown), "ended"}, j.of(tenant))
}

func TestOptionsComeWithTheirDefaults(t *testing.T) {
	f := setUp(t, tenantry.Options{Workers: 7})
	o := f.Options()
	assert.Equal(t, []any{"tenantry", f.tenants.Selector, 16, 7}, []any{o.Name, o.Selector, o.Shards, o.Workers})
	assert.NotNil(t, o.Scheme)
}

func TestListAsksTheServer(t *testing.T) {
	f := setUp(t, tenantry.Options{}, clustertest.Rule("", "configmaps", "list"))
	other := f.tenants.CreateOthers(t, 1)[0]
	f.start()
	f.putConfigMap(other, "a")
	f.putConfigMap(other, "b")
	found, err := tenantry.List[*corev1.ConfigMap](t.Context(), f.Manager, other, tenantry.WatchOptions{FieldSelector: "metadata.name=b"})
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, map[string]string{"of": "b"}, found[0].Data)

	_, err = tenantry.List[*corev1.Secret](t.Context(), f.Manager, other, tenantry.WatchOptions{})
	assert.True(t, apierrors.IsForbidden(err), "%v", err)
}

func TestResolveFindsAKindOnceItIsServed(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	resource, namespaced, err := f.Resolve(t.Context(), corev1.SchemeGroupVersion.WithKind("Node"))
	f.start()
	require.NoError(t, err)
	assert.Equal(t, corev1.SchemeGroupVersion.WithResource("nodes"), resource)
	assert.False(t, namespaced)

	kind := schema.GroupVersionKind{Group: f.tenants.CreateOthers(t, 1)[0] + ".example.com", Version: "v1", Kind: "Site"}
	_, _, err = f.Resolve(t.Context(), kind)
	require.True(t, meta.IsNoMatchError(err), "%v", err)
	want := f.env.InstallCRD(t, kind.Group, kind.Kind)
	clustertest.EventuallyNoError(t, func() error {
		resource, namespaced, err = f.Resolve(t.Context(), kind)
		return err
	})
	assert.Equal(t, want, resource)
	assert.True(t, namespaced)
}

func TestUnsubscribeRemovesAfterAPermanentFailure(t *testing.T) {
	f, j := setUp(t, tenantry.Options{Resync: century}), &journal{}
	tenant := f.tenants.Create(t, 1)[0]
	f.subscribe(j, tenantry.Subscriber{
		Name: "picky", Add: func(context.Context, tenantry.Tenant) error { return tenantry.Permanent(errors.New("no")) },
	})
	f.start()
	require.NoError(t, f.Unsubscribe("picky"))
	f.awaitPhase(tenantry.PhaseActive, tenant)
	j.await(t, tenant, "picky remove "+string(tenantry.Shutdown))
}

func TestASubscriberOfAnEarlierNameStartsAfterTheEarlierHasStopped(t *testing.T) {
	f := setUp(t, tenantry.Options{Resync: century})
	tenant := f.tenants.Create(t, 1)[0]
	removing, release := make(chan struct{}), make(chan struct{})
	var removed atomic.Bool
	nothing := func(context.Context, tenantry.Tenant) error { return nil }
	require.NoError(t, f.Subscribe(tenantry.Subscriber{Name: "same", Add: nothing, Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error {
		close(removing)
		<-release
		removed.Store(true)
		return nil
	}}))
	f.start()
	f.awaitPhase(tenantry.PhaseActive, tenant)
	require.NoError(t, f.Unsubscribe("same"))
	clustertest.Receive(t, "the first Remove", removing)

	added, witnessed := make(chan bool, 1), make(chan struct{})
	gone := func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil }
	require.NoError(t, f.Subscribe(tenantry.Subscriber{Name: "same", Remove: gone, Add: func(context.Context, tenantry.Tenant) error {
		added <- removed.Load()
		return nil
	}}))
	require.NoError(t, f.Subscribe(tenantry.Subscriber{Name: "witness", Remove: gone, Add: func(context.Context, tenantry.Tenant) error {
		close(witnessed)
		return nil
	}}))
	clustertest.Receive(t, "a later subscriber's Add", witnessed)
	close(release)
	assert.True(t, clustertest.Receive(t, "the second Add", added))
}
