package e2e

import (
	"context"
	"errors"
	"net/http"
	"testing"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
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
	f := &fixture{T: t, pods: newStandIn(t), ns: metav1.NamespaceDefault}
	t.Cleanup(func() { // every test's processes serve this namespace
		ctx, api := context.Background(), cluster.Fission.CoreV1()
		assert.NoError(t, errors.Join(
			api.HTTPTriggers("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Functions("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Environments("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		))
	})
	workloads := &fixture{T: t, pods: f.pods, ns: f.namespace()}
	f.create(poolmgr, newdeploy)
	for restarted := range 2 {
		f.executor = f.run(rig.Executor, "", "FISSION_FUNCTION_NAMESPACE="+workloads.ns)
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

func TestTimersAndWatchTriggersFollowTheirNamespace(t *testing.T) {
	f := &fixture{T: t, pods: newStandIn(t)}
	timer, watcher := f.run(rig.Timer, f.pods.url), f.run(rig.KubeWatcher, f.pods.url)
	f.ns = f.namespace()
	meta, target := metav1.ObjectMeta{Name: "trigger"}, fv1.FunctionReference{Type: fv1.FunctionReferenceTypeFunctionName, Name: "hello"}
	_, err := cluster.Fission.CoreV1().TimeTriggers(f.ns).Create(t.Context(), &fv1.TimeTrigger{
		ObjectMeta: meta, Spec: fv1.TimeTriggerSpec{Cron: "@every 1s", FunctionReference: target},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	outsider := f.namespace()
	for _, watched := range []string{outsider, f.ns} {
		_, err = cluster.Fission.CoreV1().KubernetesWatchTriggers(f.ns).Create(t.Context(), &fv1.KubernetesWatchTrigger{
			ObjectMeta: metav1.ObjectMeta{Name: watched}, Spec: fv1.KubernetesWatchTriggerSpec{Namespace: watched, Type: "pod", FunctionReference: target},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	const watching = "watchSubscription).eventDispatchLoop"

	for range 2 {
		before := f.pods.calls.Load()
		f.setManaged(true)
		clustertest.Eventually(t, "the timer fires", func() bool { return f.pods.calls.Load() > before })
		clustertest.Eventually(t, "the trigger watches", func() bool { return f.hasGoroutine(watcher, watching) })
		f.setManaged(false)
		f.awaitNoGoroutine(timer, "robfig/cron", "publisher.(*WebhookPublisher)")
		f.awaitNoGoroutine(watcher, watching)
	}
	assert.Empty(t, watcher.Requests.Requests(apirecord.Namespace(outsider)), "a trigger watches tenants only")
}

func TestAProcessThatWaitsForTheCRDsStopsCleanly(t *testing.T) {
	holdFunctions := func(in *faults.Injector) { in.Inject(faults.Hold(nil), faults.Path("/namespaces/default/functions")) }
	for _, component := range []string{rig.Executor, rig.Router, rig.Builder, rig.Timer, rig.KubeWatcher} {
		t.Run(component, func(t *testing.T) {
			p, err := cluster.Run(t.Context(), rig.Spec{Binary: binary, Component: component, Peer: newStandIn(t).url, Inject: holdFunctions})
			require.NoError(t, err)
			t.Cleanup(p.Kill)
			clustertest.Eventually(t, "it asks for the functions", func() bool { return p.Faults.Injected() > 0 })
			require.NoError(t, p.Stop())
		})
	}
}

func TestAProcessThatIsStillStartingStopsCleanly(t *testing.T) {
	holdNamespaces := func(in *faults.Injector) {
		in.Inject(faults.Hold(nil), func(r *http.Request) bool { return r.URL.Path == "/api/v1/namespaces" })
	}
	for _, component := range []string{rig.Executor, rig.Router, rig.Builder, rig.Timer, rig.KubeWatcher} {
		t.Run(component, func(t *testing.T) {
			f := &fixture{T: t, pods: newStandIn(t)}
			p, err := cluster.Run(t.Context(), rig.Spec{Binary: binary, Component: component, Peer: f.pods.url, Inject: holdNamespaces})
			require.NoError(t, err)
			t.Cleanup(p.Kill)
			clustertest.Eventually(t, "it asks for the tenants", func() bool { return p.Faults.Injected() > 0 })
			if component == rig.Executor {
				clustertest.Eventually(t, "it waits for its caches", func() bool { return f.hasGoroutine(p, "WaitForCacheSync") })
			}
			require.NoError(t, p.Stop())
		})
	}
}
