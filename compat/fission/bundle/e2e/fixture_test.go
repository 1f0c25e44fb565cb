package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	poolmgr   = fv1.ExecutorTypePoolmgr
	newdeploy = fv1.ExecutorTypeNewdeploy
	container = fv1.ExecutorTypeContainer
)

// A fixture is the three processes, and a namespace that is no tenant yet.
type fixture struct {
	*testing.T
	ns                        string
	executor, router, builder *rig.Process
	pods                      *standIn
}

func newFixture(t *testing.T, routerEnv ...string) *fixture {
	f := &fixture{T: t, pods: newStandIn(t)}
	f.executor = f.run(rig.Executor, "")
	f.router = f.run(rig.Router, f.executor.URL, routerEnv...)
	f.builder = f.run(rig.Builder, f.pods.url)
	f.awaitHealthy(f.executor, "/healthz")
	f.awaitHealthy(f.router, "/router-healthz")
	f.ns = f.namespace()
	return f
}

// run starts a process whose requests to any Service's name go to the stand-in.
func (f *fixture) run(component, peer string, env ...string) *rig.Process {
	return f.runBinary(binary, component, peer, env...)
}

func (f *fixture) runBinary(binary, component, peer string, env ...string) *rig.Process {
	p, err := cluster.Run(f.Context(), rig.Spec{Binary: binary, Component: component, Peer: peer, Env: append(env, "HTTP_PROXY="+f.pods.url)})
	require.NoError(f, err)
	f.Cleanup(func() {
		assert.Empty(f, p.Requests.Requests(apirecord.Status(http.StatusForbidden)), "%s lacks a right", component)
		assert.NoError(f, p.Stop())
		log, _ := os.ReadFile(p.LogPath())
		assert.NotContains(f, string(log), "panic", "%s panicked", component)
		if f.Failed() {
			f.Logf("the end of the log of %s:\n%s", component, log[max(0, len(log)-3000):])
		}
	})
	return p
}

func (f *fixture) awaitHealthy(p *rig.Process, path string) {
	f.Helper()
	clustertest.Eventually(f, path+" answers", func() bool {
		select {
		case <-p.Done():
			f.Fatal("the process has ended")
		default:
		}
		code, _, _ := rig.Call(f.Context(), http.MethodGet, p.URL+path)
		return code == http.StatusOK
	})
}

func (f *fixture) namespace() string {
	name := "team-" + rand.String(6)
	require.NoError(f, cluster.CreateNamespace(f.Context(), name))
	f.Cleanup(func() {
		assert.NoError(f, cluster.SetManaged(context.Background(), name, false))
		f.deleteNamespace(name)
	})
	return name
}

// deleteNamespace keeps the leaves in the tests' one cluster from adding up to a mass departure.
func (f *fixture) deleteNamespace(name string) {
	assert.NoError(f, cluster.Admin().CoreV1().Namespaces().Delete(context.Background(), name, metav1.DeleteOptions{}))
}

func (f *fixture) create(executors ...fv1.ExecutorType) {
	require.NoError(f, cluster.CreateEnvironment(f.Context(), f.ns))
	for _, executor := range executors {
		require.NoError(f, cluster.CreateFunction(f.Context(), f.ns, executor))
	}
}

func (f *fixture) setManaged(managed bool) {
	require.NoError(f, cluster.SetManaged(f.Context(), f.ns, managed))
}

func (f *fixture) condition(namespace string) corev1.NamespaceCondition {
	object, err := cluster.Admin().CoreV1().Namespaces().Get(f.Context(), namespace, metav1.GetOptions{})
	require.NoError(f, err)
	return rig.Condition(object)
}

func (f *fixture) awaitReason(reason string) {
	f.Helper()
	clustertest.EventuallyEqual(f, reason, func() string { return f.condition(f.ns).Reason })
}

func (f *fixture) join() {
	f.Helper()
	f.setManaged(true)
	f.awaitReason("Active")
}

// leave returns once the executor has let go. Deleting the accounts is its last step.
func (f *fixture) leave() {
	f.Helper()
	f.setManaged(false)
	clustertest.EventuallyEqual(f, 0, f.accounts)
	f.awaitReason("")
}

// accounts counts the namespace's ServiceAccounts, Roles and RoleBindings.
func (f *fixture) accounts() int {
	accounts, err := cluster.Admin().CoreV1().ServiceAccounts(f.ns).List(f.Context(), metav1.ListOptions{})
	require.NoError(f, err)
	roles, err := cluster.Admin().RbacV1().Roles(f.ns).List(f.Context(), metav1.ListOptions{})
	require.NoError(f, err)
	bindings, err := cluster.Admin().RbacV1().RoleBindings(f.ns).List(f.Context(), metav1.ListOptions{})
	require.NoError(f, err)
	return len(accounts.Items) + len(roles.Items) + len(bindings.Items)
}

func (f *fixture) deployments(selector string) []appsv1.Deployment {
	list, err := cluster.Admin().AppsV1().Deployments(f.ns).List(f.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(f, err)
	return list.Items
}

func (f *fixture) awaitDeployment(selector string) appsv1.Deployment {
	f.Helper()
	clustertest.Eventually(f, "there is a Deployment with "+selector, func() bool { return len(f.deployments(selector)) == 1 })
	return f.deployments(selector)[0]
}

// specs maps each Deployment to its spec, in which any change would be a rollout.
func (f *fixture) specs() map[types.UID]appsv1.DeploymentSpec {
	specs := map[types.UID]appsv1.DeploymentSpec{}
	for _, d := range f.deployments("") {
		specs[d.UID] = d.Spec
	}
	return specs
}

// bringUp does for an executor's Deployment what the controllers and the kubelet would.
func (f *fixture) bringUp(executor fv1.ExecutorType) {
	f.Helper()
	d := f.awaitDeployment("executorType=" + string(executor))
	if executor != poolmgr {
		patch := []byte(`{"status":{"replicas":1,"readyReplicas":1,"availableReplicas":1}}`)
		_, err := cluster.Admin().AppsV1().Deployments(f.ns).Patch(f.Context(), d.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		require.NoError(f, err)
		return
	}
	pods := cluster.Admin().CoreV1().Pods(f.ns)
	pod := &corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}
	pod.GenerateName = "pool-"
	pod, err := pods.Create(f.Context(), pod, metav1.CreateOptions{})
	require.NoError(f, err)
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: f.pods.ip}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Ready: true})
	}
	_, err = pods.UpdateStatus(f.Context(), pod, metav1.UpdateOptions{})
	require.NoError(f, err)
}

func (f *fixture) awaitRoute(executor fv1.ExecutorType, want bool) {
	f.Helper()
	code := http.StatusNotFound
	if want {
		code = http.StatusMethodNotAllowed
	}
	clustertest.EventuallyEqual(f, code, func() int {
		got, _, _ := rig.Call(f.Context(), http.MethodPut, f.router.URL+rig.Route(f.ns, executor))
		return got
	})
}

// invoke sends one request through the router, and expects the stand-in's answer.
func (f *fixture) invoke(executor fv1.ExecutorType) {
	f.Helper()
	f.awaitRoute(executor, true)
	code, body, err := rig.Call(f.Context(), http.MethodGet, f.router.URL+rig.Route(f.ns, executor))
	require.NoError(f, err)
	require.Equal(f, fmt.Sprintf("200 hello from %s/%s", f.ns, executor), fmt.Sprint(code, " ", body))
}

// awaitNoGoroutine waits until no stack of a process mentions any of the texts.
func (f *fixture) awaitNoGoroutine(p *rig.Process, texts ...string) {
	f.Helper()
	for _, text := range texts {
		clustertest.Eventually(f, "no goroutine is in "+text, func() bool { return !f.hasGoroutine(p, text) })
	}
}

func (f *fixture) hasGoroutine(p *rig.Process, text string) bool {
	profile, err := p.Profile(f.Context())
	require.NoError(f, err)
	return strings.Contains(profile, text)
}

func (f *fixture) assertNoWorkloadDeleted(processes ...*rig.Process) {
	f.Helper()
	for _, p := range processes {
		for _, resource := range []string{"deployments", "services", "horizontalpodautoscalers", "pods"} {
			assert.Empty(f, p.Requests.Requests(apirecord.Verb("delete"), apirecord.Resource(resource), apirecord.Namespace(f.ns)))
		}
	}
}
