package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	poolmgr   = fv1.ExecutorTypePoolmgr
	newdeploy = fv1.ExecutorTypeNewdeploy
	container = fv1.ExecutorTypeContainer
)

// A fixture is the processes of one bundle in dynamic mode, and a namespace that is no tenant yet.
type fixture struct {
	*testing.T
	stock                              bool
	ns                                 string
	tenants, executor, router, builder *rig.Process
	pods                               *standIn
	behindService                      *atomic.Pointer[rig.Process] // the executor that the router reaches
}

// newBareFixture runs only the tenant controller.
func newBareFixture(t *testing.T, stock bool) *fixture {
	f := &fixture{T: t, stock: stock, pods: newStandIn(t)}
	f.tenants = f.run(rig.Tenants, "")
	f.ns = f.namespace()
	return f
}

func newFixture(t *testing.T) *fixture { return newBareFixture(t, false).start() }

func (f *fixture) start(env ...string) *fixture {
	f.executor = f.run(rig.Executor, "", env...)
	f.router = f.run(rig.Router, f.executorService(), env...)
	f.builder = f.run(rig.Builder, f.pods.url, env...)
	f.awaitHealthy(f.executor, "/readyz")
	f.awaitHealthy(f.router, "/readyz")
	return f
}

// executorService stands for the chart's Service, whose address outlasts an executor.
func (f *fixture) executorService() string {
	behind := new(atomic.Pointer[rig.Process])
	behind.Store(f.executor)
	service := httptest.NewServer(&httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(behind.Load().URL, "http://")})
	}})
	f.Cleanup(service.Close)
	f.behindService = behind
	return service.URL
}

// run starts a process whose requests to any Service's name go to the stand-in.
func (f *fixture) run(component, peer string, env ...string) *rig.Process {
	spec := rig.Spec{Binary: binary, Component: component, Peer: peer, Env: append(env, "HTTP_PROXY="+f.pods.url)}
	if f.stock {
		spec.Binary += "-stock"
	}
	p, err := cluster.Run(f.Context(), spec)
	require.NoError(f, err)
	f.Cleanup(func() {
		if f.stock {
			p.Kill()
		} else {
			// In a tenant, the rights come and go with its FissionTenant.
			assert.Empty(f, p.Requests.Requests(apirecord.Status(http.StatusForbidden), func(r apirecord.Request) bool {
				return !strings.HasPrefix(r.Namespace, "team-") && r.Verb != "list"
			}), "%s lacks a right", component)
		}
		assert.NoError(f, p.Stop())
		said, _ := os.ReadFile(p.LogPath())
		assert.NotContains(f, string(said), "panic", "%s panicked", component)
		if f.Failed() {
			said, _, _ = bytes.Cut(said, []byte("Stopping and waiting"))
			f.Logf("the log of %s before its stop:\n%s", component, said[max(0, len(said)-5000):])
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
	f.Cleanup(func() { // while the tenant controller still runs
		ctx := context.Background()
		assert.NoError(f, cluster.SetManaged(ctx, name, false))
		assert.NoError(f, client.IgnoreNotFound(cluster.Fission.CoreV1().FissionTenants().Delete(ctx, name, metav1.DeleteOptions{})))
		assert.NoError(f, rig.Await(ctx, clustertest.Timeout, "its FissionTenant has gone", func() bool {
			_, err := cluster.Fission.CoreV1().FissionTenants().Get(ctx, name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		}))
	})
	return name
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

// enrol makes the namespace's FissionTenant, as "fission tenant enable" does.
func (f *fixture) enrol() {
	tenant := &fv1.FissionTenant{ObjectMeta: metav1.ObjectMeta{Name: f.ns}, Spec: fv1.FissionTenantSpec{Namespace: f.ns}}
	_, err := cluster.Fission.CoreV1().FissionTenants().Create(f.Context(), tenant, metav1.CreateOptions{})
	require.NoError(f, err)
	f.awaitEnrolled()
}

func (f *fixture) awaitEnrolled() {
	f.Helper()
	clustertest.Eventually(f, "the FissionTenant is ready", func() bool {
		tenant, err := cluster.Fission.CoreV1().FissionTenants().Get(f.Context(), f.ns, metav1.GetOptions{})
		return err == nil && meta.IsStatusConditionTrue(tenant.Status.Conditions, fv1.FissionTenantConditionReady)
	})
}

func (f *fixture) join() {
	f.Helper()
	if f.enrol(); !f.stock {
		f.awaitReason("Active")
	}
}

func (f *fixture) dismiss() {
	require.NoError(f, cluster.Fission.CoreV1().FissionTenants().Delete(f.Context(), f.ns, metav1.DeleteOptions{}))
}

// leave returns once the tenant controller has let go, and our executor.
func (f *fixture) leave() {
	f.Helper()
	f.dismiss()
	f.awaitLeft()
}

func (f *fixture) awaitLeft() {
	f.Helper()
	clustertest.Eventually(f, "the FissionTenant has gone", func() bool {
		_, err := cluster.Fission.CoreV1().FissionTenants().Get(f.Context(), f.ns, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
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

func (f *fixture) patch(resource, name, patch string) {
	f.Helper()
	_, err := cluster.Kubectl(f.Context(), nil, "-n", f.ns, "patch", resource, name, "--type=merge", "-p", patch)
	require.NoError(f, err)
}
