package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

var unavailable = faults.Status(http.StatusServiceUnavailable)

// onBoth runs one finding of the audit on stock Fission in dynamic mode, and on ours.
func onBoth(t *testing.T, test func(*fixture)) {
	t.Run("stock", func(t *testing.T) { test(newBareFixture(t, true)) })
	t.Run("ours", func(t *testing.T) { test(newBareFixture(t, false)) })
}

// serve brings the namespace to where a warm Pod has answered.
func (f *fixture) serve() {
	f.Helper()
	f.join()
	f.create(poolmgr)
	f.bringUp(poolmgr)
	f.invoke(poolmgr)
}

// awaitOthers returns once the processes have dealt with a tenant that joins now, and so with all that came before.
func (f *fixture) awaitOthers() {
	f.Helper()
	later := *f
	later.ns = f.namespace()
	later.join()
	later.create(poolmgr)
	later.awaitDeployment("executorType=poolmgr")
	later.awaitRoute(poolmgr, true)
}

func TestNeitherHasAFactoryForEachNamespaceButStockPollsEach(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start("OBJECT_REAPER_INTERVAL=1").serve()
		for _, p := range []*rig.Process{f.executor, f.router, f.builder} {
			assert.Zero(f, p.Requests.OpenWatches(apirecord.Namespace(f.ns), func(r apirecord.Request) bool { return r.Group == "fission.io" }))
		}
		if f.stock {
			clustertest.Eventually(f, "it polls the tenant", func() bool { return f.executor.Requests.Count(apirecord.Verb("list"), apirecord.Namespace(f.ns)) > 8 })
			return
		}
		assert.Equal(f, 4, f.executor.Requests.OpenWatches(apirecord.Namespace(f.ns)))
		for _, kind := range []string{"secrets", "configmaps", "replicasets", "events"} {
			assert.Equal(f, 1, f.executor.Requests.OpenWatches(apirecord.Namespace(f.ns), apirecord.Resource(kind)), kind)
			assert.Empty(f, f.executor.Requests.Requests(apirecord.Namespace(""), apirecord.Resource(kind)), kind)
		}
	})
}

func TestOnlyOursRollsALateTenantsFunctionsOnAChangedSetting(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start().serve()
		deletes := func() int { return f.executor.Requests.Count(apirecord.Verb("delete"), apirecord.Resource("pods")) }
		f.patch("configmap", rig.Settings, `{"data":{"a":"b"}}`)
		if f.stock {
			f.awaitOthers()
			assert.Zero(f, deletes())
			return
		}
		clustertest.EventuallyEqual(f, 1, deletes)
		f.bringUp(poolmgr)
		clustertest.Eventually(f, "another Pod is specialized", func() bool {
			_, _, err := rig.Call(f.Context(), http.MethodGet, f.router.URL+rig.Route(f.ns, poolmgr))
			return err == nil && f.pods.specialized.Load() == 2
		})
		f.patch("secret", rig.Settings, `{"stringData":{"a":"b"}}`)
		clustertest.Eventually(f, "the Secret rolls it too", func() bool { return deletes() > 1 })
	})
}

func TestOnlyOursGetsOverA503DuringAJoin(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start().create(poolmgr)
		f.awaitOthers()
		heal := f.executor.Faults.Inject(unavailable, faults.Path("/namespaces/"+f.ns+"/"), faults.Reads)
		f.enrol()
		f.awaitOthers()
		if !f.stock {
			f.awaitReason("Failed")
		}
		heal()
		if f.stock {
			f.awaitOthers()
			assert.Empty(f, f.deployments("executorType=poolmgr"), "until a restart")
			return
		}
		f.awaitReason("Active")
		f.bringUp(poolmgr)
		f.invoke(poolmgr)
	})
}

func TestOnlyStockRoutesToATenantWhoseExecutorHasFailed(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start().create(poolmgr)
		heal := f.executor.Faults.Inject(unavailable, faults.Path("/namespaces/"+f.ns+"/"), faults.Reads)
		if f.enrol(); !f.stock {
			f.awaitReason("Failed")
		}
		f.awaitRoute(poolmgr, f.stock)
		heal()
		f.awaitRoute(poolmgr, true)
	})
}

func TestOnlyOursKeepsWarmPodsThroughARollingUpdate(t *testing.T) {
	onBoth(t, func(f *fixture) {
		listed := "FISSION_RESOURCE_NAMESPACES=default," + f.ns
		f.start().serve()
		require.NoError(f, cluster.CreateFunction(f.Context(), f.ns, newdeploy))
		f.bringUp(newdeploy)
		f.invoke(newdeploy)
		workloads := f.specs()

		old, next := f.executor, f.run(rig.Executor, "", listed)
		f.awaitHealthy(next, "/readyz")
		if f.stock { // while the old one still serves from it
			assert.NotEmpty(f, next.Requests.Requests(apirecord.Verb("delete"), apirecord.Resource("pods"), apirecord.Namespace(f.ns)))
			return
		}
		assert.Empty(f, next.Requests.Requests(apirecord.Namespace(f.ns), func(r apirecord.Request) bool {
			return r.IsWrite() && r.Resource != "localsubjectaccessreviews"
		}), "two executors write at once")
		f.behindService.Store(next)
		require.NoError(f, old.Stop())
		f.invoke(poolmgr)
		f.invoke(newdeploy)
		assert.EqualValues(f, 1, f.pods.specialized.Load())
		assert.Equal(f, workloads, f.specs())
		f.assertNoWorkloadDeleted(old, next)
	})
}

func TestOnlyStockDeletesAFunctionsDeploymentOverA503(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start().join()
		heal := f.executor.Faults.Inject(unavailable, faults.Path("/horizontalpodautoscalers"), faults.Reads)
		f.create(newdeploy)
		f.bringUp(newdeploy)
		if f.stock {
			clustertest.Eventually(f, "it is deleted", func() bool {
				return f.executor.Requests.Count(apirecord.Verb("delete"), apirecord.Resource("deployments")) > 0
			})
			return
		}
		clustertest.Eventually(f, "it has failed more than once", func() bool { return f.executor.Faults.Injected() > 2 })
		heal()
		f.invoke(newdeploy)
		f.assertNoWorkloadDeleted(f.executor)
	})
}

func TestNeitherLeavesAccountsDangling(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.enrol()
		require.Equal(f, 7, f.accounts())
		heal := f.tenants.Faults.Inject(unavailable, func(r *http.Request) bool { return r.Method == http.MethodDelete })
		f.dismiss()
		clustertest.Eventually(f, "the clean-up has failed more than once", func() bool { return f.tenants.Faults.Injected() > 2 })
		require.Equal(f, 7, f.accounts())
		heal()
		clustertest.EventuallyEqual(f, 0, f.accounts)
	})
}

func TestOnlyStockKeepsTheRoutesCacheAndFinalizersOfATenantThatLeft(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.start().serve()
		require.Contains(f, f.functionCache(), f.pods.ip)
		f.leave()
		f.awaitOthers()
		f.awaitRoute(poolmgr, f.stock)
		assert.Equal(f, f.stock, strings.Contains(f.functionCache(), f.pods.ip))
		fn, err := cluster.Fission.CoreV1().Functions(f.ns).Get(f.Context(), string(poolmgr), metav1.GetOptions{})
		require.NoError(f, err)
		assert.Equal(f, f.stock, len(fn.Finalizers) > 0)
	})
}

// functionCache has the executor dump its cache of specialized Pods.
func (f *fixture) functionCache() string {
	code, _, err := rig.Call(f.Context(), http.MethodGet, f.executor.URL+"/v2/debugInfo")
	require.NoError(f, err)
	require.Equal(f, http.StatusOK, code)
	dumps, _ := filepath.Glob(filepath.Join(f.executor.Dir, "*.txt"))
	require.Len(f, dumps, 1)
	dump, err := os.ReadFile(dumps[0])
	require.NoError(f, err)
	require.NoError(f, os.Remove(dumps[0]))
	return string(dump)
}
