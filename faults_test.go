package tenantry_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestAForbiddenTenantFailsAloneAndHealsWhenGranted(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenants := f.tenants.Create(t, 3)
	f.user.Grant(t, tenants[1], readConfigMaps)
	f.user.Grant(t, tenants[2], readConfigMaps)
	view := f.configMaps(tenantry.ScopeNamespaced)
	f.start()
	assert.True(t, f.Active(tenants[1]) && f.Active(tenants[2]))
	assert.Equal(t, tenantry.PhaseFailed, f.status(tenants[0]).Phase)
	assert.Contains(t, f.errorsOf(tenants[0]), "cannot list configmaps")
	_, err := view.List(tenants[0])
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)

	f.user.Grant(t, tenants[0], clustertest.Rule("", "configmaps", "list"))
	clustertest.Eventually(t, "the missing verb is named", func() bool {
		return strings.Contains(f.errorsOf(tenants[0]), "cannot watch configmaps")
	})
	assert.False(t, f.Active(tenants[0]))
	f.user.Grant(t, tenants[0], readConfigMaps)
	f.awaitPhase(tenantry.PhaseActive, tenants[0])
}

func TestADeletedListedNamespaceIsForbiddenNotEmpty(t *testing.T) {
	t.Parallel()
	f := newFixture(t, clustertest.Shared(t))
	tenants := f.tenants.CreateOthers(t, 2)
	for _, tenant := range tenants {
		f.user.Grant(t, tenant, readConfigMaps)
	}
	f.tenants.Delete(t, tenants[0])
	f = f.manage(tenantry.Options{Namespaces: tenants})
	view := f.configMaps(tenantry.ScopeAuto)
	f.start()
	assert.True(t, f.Active(tenants[1]))
	assert.Contains(t, f.errorsOf(tenants[0]), "forbidden")
	_, err := view.List(tenants[0])
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)
}

func TestARevokedRightDegradesATenantAndDeletesNothing(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	revoke := f.user.Grant(t, tenant, readConfigMaps)
	f.putConfigMap(tenant, "a")
	view := f.configMaps(tenantry.ScopeNamespaced)
	record(t, j, view)
	f.start()
	revoke()
	f.faults.CutWatches(faults.Path("configmaps"))
	clustertest.Eventually(t, "the tenant is degraded", func() bool { return f.status(tenant).Degraded })
	assert.True(t, f.Active(tenant))
	assert.Equal(t, []string{"a"}, names(t, view, tenant))

	f.putConfigMap(tenant, "b")
	f.user.Grant(t, tenant, readConfigMaps)
	j.await(t, tenant, "put a", "put b")
	clustertest.Eventually(t, "the tenant is well", func() bool { return !f.status(tenant).Degraded })
}

func TestARelistFindsExactlyWhatChanged(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{}, readConfigMaps)
		tenant, j := f.tenants.Create(t, 1)[0], &journal{}
		for _, name := range []string{"deleted", "recreated", "same"} {
			f.putConfigMap(tenant, name)
		}
		view := f.configMaps(scope)
		_, err := view.Handle("h", func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
			j.note(e.Object.Name, "deleted=%t of=%s", e.Deleted, e.Object.Data["of"])
			return nil
		})
		require.NoError(t, err)
		stop := f.start()
		clustertest.Eventually(t, "the first events", func() bool { return len(j.of("deleted"))+len(j.of("recreated"))+len(j.of("same")) == 3 })

		heal := f.faults.Inject(faults.Status(http.StatusGone), faults.Path("configmaps"))
		f.faults.CutWatches(faults.Path("configmaps"))
		clustertest.Eventually(t, "the watch has expired", func() bool { return f.faults.Injected() > 0 })
		f.deleteConfigMap(tenant, "deleted")
		f.deleteConfigMap(tenant, "recreated")
		f.putConfigMap(tenant, "recreated")
		f.putConfigMap(tenant, "unseen")
		f.deleteConfigMap(tenant, "unseen")
		heal()
		j.await(t, "deleted", "deleted=false of=deleted", "deleted=true of=deleted")
		j.await(t, "recreated", "deleted=false of=recreated", "deleted=true of=recreated", "deleted=false of=recreated")
		require.NoError(t, stop())
		assert.Len(t, j.of("deleted"), 2)
		assert.Len(t, j.of("same"), 1)
		assert.Empty(t, j.of("unseen"))
	})
}

func TestAListThatBreaksOffIsNeverTakenForTheWhole(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]faults.Fault{"cut": faults.CutReply(300), "stalled": faults.Stall(300)} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, tenantry.Options{MaxLoads: 1}, readConfigMaps)
			tenant, j := f.tenants.Create(t, 1)[0], &journal{}
			for _, name := range []string{"a", "b", "c"} {
				f.putConfigMap(tenant, name)
			}
			view := f.configMaps(tenantry.ScopeNamespaced)
			f.subscribe(j, tenantry.Subscriber{Name: "s", Add: func(context.Context, tenantry.Tenant) error {
				objects, err := view.List(tenant)
				j.note(tenant, "sees %d", len(objects))
				return err
			}})
			f.faults.Inject(fault, faults.Path("configmaps"), faults.Reads, faults.First(1))
			f.launch()
			j.await(t, tenant, "sees 3")
			assert.Equal(t, 2, f.requests.Count(onConfigMaps, apirecord.Verb("list")))
		})
	}
}

func TestWhenEveryWatchExpiresRelistsAreBoundedAndReadsGoOn(t *testing.T) {
	f := setUp(t, tenantry.Options{MaxLoads: 4}, readConfigMaps)
	tenants := f.tenants.Create(t, 40)
	f.putConfigMap(tenants[0], "a")
	view := f.configMaps(tenantry.ScopeNamespaced)
	f.start()
	f.requests.Reset()
	for _, tenant := range tenants {
		f.faults.Inject(faults.Status(http.StatusGone), faults.Watches, faults.Path(tenant+"/configmaps"), faults.First(1))
	}
	f.faults.Inject(faults.Delay(50*time.Millisecond), faults.Reads, faults.Path("configmaps"))
	f.faults.CutWatches(faults.Path("configmaps"))
	for _, tenant := range tenants {
		clustertest.Eventually(t, tenant+" has relisted and watches again", func() bool {
			require.Equal(t, []string{"a"}, names(t, view, tenants[0]))
			own := apirecord.Namespace(tenant)
			return f.requests.Count(own, apirecord.Verb("list")) > 0 && f.requests.OpenWatches(own) == 1
		})
	}
	assert.LessOrEqual(t, f.requests.PeakLoads(), 4)
	// If the server's cache is behind, the loads that are reading it at that moment list again.
	assert.LessOrEqual(t, f.requests.Count(onConfigMaps, apirecord.Verb("list")), len(tenants)+4)
}

func TestTenantsConvergeWhileAFifthOfRequestsFail(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{Name: component(t), Conditions: true}, readConfigMaps, writeStatus)
		tenants := f.tenants.Create(t, 30)
		view := f.configMaps(scope)
		f.faults.Inject(faults.OneOf(
			faults.Status(http.StatusServiceUnavailable), faults.Status(http.StatusTooManyRequests), faults.Status(http.StatusForbidden),
			faults.Status(http.StatusGone), faults.Cut, faults.CutReply(20), faults.Delay(200*time.Millisecond),
		), faults.Share(0.2))
		f.launch()
		for i, tenant := range tenants {
			f.tenants.Unlabel(t, tenant)
			f.putConfigMap(tenant, "a")
			if i%3 > 0 {
				f.tenants.Label(t, tenant)
			}
			if i%10 == 0 {
				f.faults.CutWatches()
			}
		}
		for i, tenant := range tenants {
			if i%3 == 0 {
				f.awaitPhase(tenantry.PhaseRemoved, tenant)
				f.awaitCondition(tenant, component(t), "")
				continue
			}
			f.awaitCondition(tenant, component(t), "True Active ")
			clustertest.EventuallyNoError(t, func() error {
				_, err := view.Get(tenant, "a")
				return err
			})
		}
	})
}

func TestSlowAServerRestartChangesNoPhaseAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, clustertest.Own(t), readNamespaces, readConfigMaps).manage(tenantry.Options{MaxLoads: 4})
	tenants, j := f.tenants.Create(t, 20), &journal{}
	for _, tenant := range tenants {
		f.putConfigMap(tenant, "a")
	}
	wide, narrow := f.configMaps(tenantry.ScopeAuto), f.configMaps(tenantry.ScopeNamespaced)
	record(t, j, wide)
	record(t, j, narrow)
	f.subscribe(j, tenantry.Subscriber{Name: "s"})
	stop := f.start()
	before := f.Snapshot()
	waitsForServer := func() bool { return strings.Contains(f.status(tenants[0]).Waiting, "the API server") }

	f.env.Cluster.KillAPIServer()
	clustertest.Eventually(t, "the outage is noticed", waitsForServer)
	assert.Equal(t, []string{"a"}, names(t, narrow, tenants[0]))
	_, err := wide.Get(tenants[0], "b")
	assert.True(t, apierrors.IsNotFound(err))
	f.requests.Reset()
	require.NoError(t, f.env.Cluster.StartAPIServer(t.Context()))
	for _, tenant := range tenants {
		f.putConfigMap(tenant, "b")
	}
	for _, tenant := range tenants {
		j.await(t, tenant, "s add", "put a", "put a", "put b", "put b")
	}
	// A load's events can reach the handlers before its watch is open.
	clustertest.Eventually(t, "every watch is open, and ScopeAuto is still cluster-wide", func() bool {
		return f.requests.OpenWatches(onConfigMaps, apirecord.Namespace("")) == 1 && f.requests.OpenWatches(onConfigMaps) == len(tenants)+1
	})
	clustertest.Eventually(t, "no tenant waits or is degraded", func() bool {
		return !slices.ContainsFunc(f.Snapshot(), func(s tenantry.TenantStatus) bool { return s.Degraded || s.Waiting != "" })
	})
	assert.LessOrEqual(t, f.requests.PeakLoads(), 4)
	assert.True(t, slices.EqualFunc(before, f.Snapshot(), func(a, b tenantry.TenantStatus) bool { return a.Since.Equal(b.Since) }))

	f.env.Cluster.KillAPIServer()
	clustertest.Eventually(t, "the outage is noticed", waitsForServer)
	require.NoError(t, stop(), "a shutdown needs no server")
}

func TestOneRefusalAfterOtherFaultsDoesNotEndTheStart(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant := f.tenants.Create(t, 1)[0]
	f.faults.Inject(faults.Status(http.StatusServiceUnavailable), faults.Path("namespaces"), faults.First(5))
	f.faults.Inject(faults.Status(http.StatusForbidden), faults.Path("namespaces"), faults.First(1))
	f.start()
	assert.True(t, f.Active(tenant))
	assert.Equal(t, 6, f.faults.Injected())
}
