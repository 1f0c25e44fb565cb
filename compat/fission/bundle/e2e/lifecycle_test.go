package e2e

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestANamespaceJoinsServesLeavesAndJoinsAgain(t *testing.T) {
	f := newFixture(t)
	all := []fv1.ExecutorType{poolmgr, newdeploy, container}
	f.create(all...)
	f.awaitRoute(poolmgr, false)
	require.Empty(t, f.deployments(""))

	f.join()
	f.awaitDeployment("owner=buildermgr")
	for _, executor := range all {
		f.bringUp(executor)
		f.invoke(executor)
	}
	workloads := f.specs()
	require.Len(t, workloads, 4)
	require.True(t, f.hasGoroutine(f.executor, "poolmgr.(*GenericPool)."))

	f.leave()
	for _, executor := range all {
		f.awaitRoute(executor, false)
		fn, err := cluster.Fission.CoreV1().Functions(f.ns).Get(t.Context(), string(executor), metav1.GetOptions{})
		require.NoError(t, err)
		assert.Empty(t, fn.Finalizers, "nobody would take it off")
	}
	f.awaitNoGoroutine(f.executor, "poolmgr.(*GenericPool).")
	assert.Equal(t, workloads, f.specs())

	f.join()
	for _, executor := range all {
		f.invoke(executor)
	}
	assert.Equal(t, workloads, f.specs())
	assert.EqualValues(t, 1, f.pods.specialized.Load(), "the warm Pod serves again")
	f.assertNoWorkloadDeleted(f.executor, f.builder)
}

func TestLeavingKeepsAFunctionThatIsStillStarting(t *testing.T) {
	f := newFixture(t)
	f.create(newdeploy)
	f.join()
	starting := f.awaitDeployment("executorType=newdeploy")
	f.leave()
	f.awaitNoGoroutine(f.executor, "newdeploy.(*NewDeploy).fnCreate")
	f.join()
	f.bringUp(newdeploy)
	f.invoke(newdeploy)
	assert.Equal(t, starting.UID, f.awaitDeployment("executorType=newdeploy").UID)
	f.assertNoWorkloadDeleted(f.executor)
}

func TestJoiningAgainCatchesUpWithWhatChanged(t *testing.T) {
	f := newFixture(t)
	f.create(newdeploy, container)
	f.join()
	f.awaitDeployment("executorType=poolmgr")
	for _, executor := range []fv1.ExecutorType{newdeploy, container} {
		f.bringUp(executor)
		f.invoke(executor)
	}
	f.leave()

	api := cluster.Fission.CoreV1()
	require.NoError(t, api.Functions(f.ns).Delete(t.Context(), string(container), metav1.DeleteOptions{}))
	_, err := api.Environments(f.ns).Patch(t.Context(), "runtime", types.MergePatchType, []byte(`{"spec":{"runtime":{"image":"runtime:2"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	f.join()
	for _, selector := range []string{"executorType=newdeploy", "executorType=poolmgr"} {
		clustertest.EventuallyEqual(t, "runtime:2", func() string { return f.awaitDeployment(selector).Spec.Template.Spec.Containers[0].Image })
	}
	f.invoke(newdeploy)
	f.awaitRoute(container, false)
	assert.Empty(t, f.deployments("executorType=container"))
}

func TestDeletingAFunctionOrAnEnvironmentDeletesItsWorkloads(t *testing.T) {
	f := newFixture(t)
	f.create(newdeploy)
	f.join()
	f.awaitDeployment("owner=buildermgr")
	f.awaitDeployment("executorType=poolmgr")
	f.bringUp(newdeploy)
	f.invoke(newdeploy)
	require.NoError(t, cluster.Fission.CoreV1().Functions(f.ns).Delete(t.Context(), string(newdeploy), metav1.DeleteOptions{}))
	require.NoError(t, cluster.Fission.CoreV1().Environments(f.ns).Delete(t.Context(), "runtime", metav1.DeleteOptions{}))
	clustertest.EventuallyEqual(t, 0, func() int { return len(f.deployments("")) })
}

func TestTheFunctionNamespaceTakesTheWorkloadsOfDefault(t *testing.T) {
	workloads := newBareFixture(t, false)
	workloads.enrol() // for its rights
	f := &fixture{T: t, pods: workloads.pods, ns: metav1.NamespaceDefault}
	t.Cleanup(func() { // every test's processes serve this namespace
		ctx, api := context.Background(), cluster.Fission.CoreV1()
		assert.NoError(t, errors.Join(
			api.HTTPTriggers("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Functions("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Environments("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		))
	})
	f.create(poolmgr, newdeploy)
	f.patch("functions", string(poolmgr), `{"spec":{"configmaps":null,"secrets":null}}`) // Fission reads none from another namespace
	for restarted := range 2 {
		f.executor = f.run(rig.Executor, "", "FISSION_FUNCTION_NAMESPACE="+workloads.ns, "FINALIZER_ENABLED=false")
		f.router = f.run(rig.Router, f.executor.URL)
		f.awaitHealthy(f.executor, "/healthz")
		for _, executor := range []fv1.ExecutorType{poolmgr, newdeploy} {
			if restarted == 0 {
				workloads.bringUp(executor)
			}
			f.invoke(executor)
		}
		require.NoError(t, f.executor.Stop())
		workloads.assertNoWorkloadDeleted(f.executor)
	}
	assert.Empty(t, f.deployments(""))
	assert.EqualValues(t, 1, f.pods.specialized.Load())
}

func TestEachWayOfJoiningWorksAndOnlyOurLabelLeaves(t *testing.T) {
	f := newFixture(t)
	label := func(labels string) {
		_, err := cluster.Admin().CoreV1().Namespaces().Patch(t.Context(), f.ns, types.MergePatchType, []byte(`{"metadata":{"labels":{`+labels+`}}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	var staying []string
	for _, join := range []func(){f.enrol, func() { label(`"fission.io/enabled":"true"`) }} {
		join()
		f.awaitReason("Active")
		f.setManaged(true)
		f.setManaged(false)
		label(`"fission.io/enabled":null`)
		staying, f.ns = append(staying, f.ns), f.namespace()
	}

	f.setManaged(true)
	f.awaitReason("Active")
	f.setManaged(false)
	f.awaitLeft()
	assert.Zero(t, f.accounts())
	for _, name := range staying {
		assert.Equal(t, "Active", f.condition(name).Reason)
	}
}

func TestATimerFollowsItsNamespace(t *testing.T) {
	f := newBareFixture(t, false)
	timer := f.run(rig.Timer, f.pods.url)
	_, err := cluster.Fission.CoreV1().TimeTriggers(f.ns).Create(t.Context(), &fv1.TimeTrigger{
		ObjectMeta: metav1.ObjectMeta{Name: "trigger"},
		Spec:       fv1.TimeTriggerSpec{Cron: "@every 1s", FunctionReference: fv1.FunctionReference{Type: fv1.FunctionReferenceTypeFunctionName, Name: "hello"}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	for range 2 {
		before := f.pods.calls.Load()
		f.enrol()
		clustertest.Eventually(t, "the timer fires", func() bool { return f.pods.calls.Load() > before })
		f.leave()
		f.awaitNoGoroutine(timer, "robfig/cron")
	}
}

func TestTheIdleReaperTakesAnAdoptedPodAndListsNothing(t *testing.T) {
	f := newBareFixture(t, false).start()
	f.create(poolmgr)
	f.patch("functions", string(poolmgr), `{"spec":{"idletimeout":1}}`)
	f.join()
	f.bringUp(poolmgr)
	f.invoke(poolmgr)
	require.NoError(t, f.executor.Stop())

	next := f.run(rig.Executor, "", "OBJECT_REAPER_INTERVAL=1", "ENABLE_FUNCTION_SERVICES=false")
	f.awaitHealthy(next, "/readyz")
	clustertest.Eventually(t, "the idle Pod is deleted", func() bool {
		return next.Requests.Count(apirecord.Verb("delete"), apirecord.Resource("pods")) == 1
	})
	assert.LessOrEqual(t, next.Requests.Count(apirecord.Verb("list"), apirecord.Resource("environments")), 2)
}

func TestAProcessThatWaitsForTheCRDsStopsAtOnce(t *testing.T) {
	holdFunctions := func(in *faults.Injector) { in.Inject(faults.Hold(nil), faults.Path("/namespaces/default/functions")) }
	p, err := cluster.Run(t.Context(), rig.Spec{Binary: binary, Component: rig.Router, Peer: newStandIn(t).url, Inject: holdFunctions})
	require.NoError(t, err)
	t.Cleanup(func() { p.Kill(); _ = p.Stop() })
	clustertest.Eventually(t, "it asks for the functions", func() bool { return p.Faults.Injected() > 0 })
	require.NoError(t, p.Signal(syscall.SIGTERM))
	require.NoError(t, rig.Await(t.Context(), 20*time.Second, "it has ended, before its own timeout of 30 s", func() bool { return lifecycle.Closed(p.Done()) }))
}
