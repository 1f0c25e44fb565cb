package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

var unavailable = faults.Status(http.StatusServiceUnavailable)

func TestEachProcessHasOneWatchForEachKind(t *testing.T) {
	f := newFixture(t)
	var tenants []string
	for range 10 {
		f.ns = f.namespace()
		tenants = append(tenants, f.ns)
		f.create(poolmgr)
		f.setManaged(true)
		f.awaitDeployment("executorType=poolmgr")
		f.awaitDeployment("owner=buildermgr")
		f.awaitRoute(poolmgr, true)
	}
	for p, kinds := range map[*rig.Process]string{
		f.router:  "namespaces functions httptriggers",
		f.builder: "namespaces environments packages pods",
		f.executor: "namespaces functions environments pods replicasets deployments services configmaps secrets events " +
			"leases serviceaccounts roles rolebindings",
	} {
		for kind := range strings.FieldsSeq(kinds) {
			assert.Equal(t, 1, p.Requests.OpenWatches(apirecord.Resource(kind)), kind)
		}
		assert.Equal(t, len(strings.Fields(kinds)), p.Requests.OpenWatches(), kinds)
	}
	for _, name := range tenants {
		f.ns = name
		f.leave()
		f.deleteNamespace(name)
	}
}

func TestTheIdleReapersReadTheCaches(t *testing.T) {
	f := &fixture{T: t, pods: newStandIn(t)}
	f.executor = f.run(rig.Executor, "", "OBJECT_REAPER_INTERVAL=1")
	f.router = f.run(rig.Router, f.executor.URL)
	f.ns = f.namespace()
	f.create(poolmgr)
	patch := []byte(`{"spec":{"idletimeout":1}}`)
	_, err := cluster.Fission.CoreV1().Functions(f.ns).Patch(t.Context(), string(poolmgr), "application/merge-patch+json", patch, metav1.PatchOptions{})
	require.NoError(t, err)
	f.join()
	f.bringUp(poolmgr)
	f.invoke(poolmgr)

	f.executor.Requests.Reset()
	clustertest.Eventually(t, "the idle Pod is deleted", func() bool {
		return f.executor.Requests.Count(apirecord.Verb("delete"), apirecord.Resource("pods")) == 1
	})
	assert.Empty(t, f.executor.Requests.Requests(func(r apirecord.Request) bool { return r.Group == "fission.io" }))
}

func TestA503DuringAJoinIsReportedAndHeals(t *testing.T) {
	f := newFixture(t)
	f.create(poolmgr, newdeploy)
	var heals []func()
	for _, p := range []*rig.Process{f.executor, f.router, f.builder} {
		heals = append(heals, p.Faults.Inject(unavailable, faults.Path("/namespaces/"+f.ns+"/"), func(r *http.Request) bool {
			return !strings.HasSuffix(r.URL.Path, "/status")
		}))
	}
	f.setManaged(true)
	f.awaitReason("Failed")
	assert.Equal(t, corev1.ConditionFalse, f.condition(f.ns).Status)

	// Fission's own first steps fail too, and more often than it would try.
	creates := func(r *http.Request) bool { return r.Method == http.MethodPost }
	f.executor.Faults.Inject(unavailable, faults.Path("/deployments"), creates, faults.First(10))
	f.builder.Faults.Inject(unavailable, faults.Path("/deployments"), creates, faults.First(1))
	for _, heal := range heals {
		heal()
	}
	f.awaitReason("Active")
	f.awaitDeployment("owner=buildermgr")
	f.bringUp(poolmgr)
	f.bringUp(newdeploy)
	f.invoke(poolmgr)
	f.invoke(newdeploy)
	f.assertNoWorkloadDeleted(f.executor, f.builder)
}

func TestTheRouterServesATenantOnlyWhileItsExecutorDoes(t *testing.T) {
	f := newFixture(t, "ROUTER_REQUIRE_EXECUTOR=true")
	ungated := f.run(rig.Router, f.executor.URL)
	f.create(poolmgr)
	route := rig.Route(f.ns, poolmgr)
	heal := f.executor.Faults.Inject(unavailable, faults.Path("/namespaces/"+f.ns+"/pods"))
	f.setManaged(true)
	f.awaitReason("Failed")
	clustertest.Eventually(t, "a router that was not asked to wait has the route", func() bool { return ungated.HasRoute(t.Context(), route) })
	assert.False(t, f.router.HasRoute(t.Context(), route))
	heal()
	f.awaitRoute(poolmgr, true)

	// The next executor fails for a tenant that the router already serves.
	next := f.run(rig.Executor, "")
	heal = next.Faults.Inject(unavailable, faults.Path("/namespaces/"+f.ns+"/pods"))
	require.NoError(t, f.executor.Stop())
	f.awaitRoute(poolmgr, false)
	heal()
	f.awaitRoute(poolmgr, true)
}

func TestARollingUpdateKeepsWarmPods(t *testing.T) {
	f := newFixture(t)
	f.create(poolmgr, newdeploy)
	f.join()
	f.awaitDeployment("owner=buildermgr")
	f.bringUp(poolmgr)
	f.bringUp(newdeploy)
	f.invoke(poolmgr)
	f.invoke(newdeploy)
	workloads := f.specs()

	old, next := f.executor, f.run(rig.Executor, "")
	f.router = f.run(rig.Router, next.URL)
	f.awaitHealthy(next, "/healthz")
	assert.Empty(t, next.Requests.Requests(apirecord.Request.IsWrite, apirecord.Namespace(f.ns)), "two executors write at once")
	require.NoError(t, old.Stop())

	f.invoke(poolmgr)
	f.invoke(newdeploy)
	assert.EqualValues(t, 1, f.pods.specialized.Load())
	assert.Equal(t, 1, next.Requests.Count(apirecord.Verb("patch"), apirecord.Resource("pods")), "the Pod is stamped again")
	assert.Equal(t, workloads, f.specs())
	f.assertNoWorkloadDeleted(old, next)
}

func TestAccountsNeverDangle(t *testing.T) {
	f := newFixture(t)
	f.join()
	require.Equal(t, 6, f.accounts())
	heal := f.executor.Faults.Inject(unavailable, func(r *http.Request) bool { return r.Method == http.MethodDelete })
	f.setManaged(false)
	clustertest.Eventually(t, "the clean-up has failed more than once", func() bool { return f.executor.Faults.Injected() > 6 })
	require.Equal(t, 6, f.accounts())
	heal()
	clustertest.EventuallyEqual(t, 0, f.accounts)

	// This time the label comes off while no executor runs.
	f.join()
	require.NoError(t, f.executor.Stop())
	f.setManaged(false)
	require.Equal(t, 6, f.accounts())
	f.run(rig.Executor, "")
	clustertest.EventuallyEqual(t, 0, f.accounts)
}

func TestLeavingClearsTheFunctionCache(t *testing.T) {
	f := newFixture(t)
	f.create(poolmgr)
	f.join()
	f.bringUp(poolmgr)
	f.invoke(poolmgr)
	require.Contains(t, f.functionCache(), f.pods.ip)
	f.leave()
	assert.Empty(t, f.functionCache())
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
