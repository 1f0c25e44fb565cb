package e2e

import (
	"context"
	"sync"
	"testing"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	fetcher "github.com/fission/fission/pkg/fetcher/config"
	"github.com/fission/fission/pkg/generated/clientset/versioned"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A fixture is an ordinary user whose requests, Fission's and Tenantry's alike, are recorded.
type fixture struct {
	*testing.T
	tenants  *clustertest.Tenants
	requests apirecord.Recorder
	config   *rest.Config
	clients  clients
	logs     *observer.ObservedLogs
	admin    versioned.Interface
}

func newFixture(t *testing.T) *fixture {
	workloads := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	user := env.User(t,
		clustertest.Rule("", "namespaces", "list", "watch"),
		clustertest.Rule("fission.io", "functions", "get", "list", "watch"),
		clustertest.Rule("fission.io", "environments", "get", "list", "watch"),
		clustertest.Rule("", "pods", "list"),
		clustertest.Rule("", "services", workloads...),
		clustertest.Rule("apps", "deployments", workloads...),
		clustertest.Rule("autoscaling", "horizontalpodautoscalers", workloads...),
	)
	f := &fixture{T: t, tenants: env.Tenants(t), admin: versioned.NewForConfigOrDie(env.Cluster.AdminConfig())}
	f.config = f.requests.Wrap(user.Config)
	f.config.QPS = -1
	core, logs := observer.New(zap.DebugLevel)
	sidecar, err := fetcher.MakeFetcherConfig("/userfunc")
	require.NoError(t, err)
	f.logs, f.clients = logs, clients{zap.New(core), versioned.NewForConfigOrDie(f.config), kubernetes.NewForConfigOrDie(f.config), sidecar}
	t.Cleanup(func() {
		for _, entry := range logs.FilterLevelExact(zap.ErrorLevel).All() {
			t.Errorf("Fission logged %q: %v", entry.Message, entry.ContextMap()["error"])
		}
	})
	clustertest.EventuallyNoError(t, func() error {
		if _, err := f.admin.CoreV1().Functions("").List(t.Context(), metav1.ListOptions{}); err != nil {
			return err
		}
		_, err := f.admin.CoreV1().Environments("").List(t.Context(), metav1.ListOptions{})
		return err
	})
	return f
}

// background runs fn until stop is called or the test ends.
func (f *fixture) background(fn func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan error, 1)
	go func() { done <- fn(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, <-done)
	})
	f.Cleanup(stop)
	return stop
}

func (f *fixture) start(config fission.Config) *executors {
	config.Selector = f.tenants.Selector
	e, err := newExecutors(f.config, config, f.clients)
	require.NoError(f, err)
	f.background(func(ctx context.Context) error { return fission.RunManagedNamespaceWatcher(ctx, e.namespaces) })
	clustertest.Receive(f, "the manager to be ready", e.namespaces.Manager().Ready())
	return e
}

// createFunction makes a Function, and an Environment of the same name.
func (f *fixture) createFunction(namespace, name string) *fv1.Function {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	_, err := f.admin.CoreV1().Environments(namespace).Create(f.Context(), &fv1.Environment{
		ObjectMeta: meta, Spec: fv1.EnvironmentSpec{Version: 2, Runtime: fv1.Runtime{Image: "runtime:1"}},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	fn, err := f.admin.CoreV1().Functions(namespace).Create(f.Context(), &fv1.Function{
		ObjectMeta: meta,
		Spec: fv1.FunctionSpec{
			Environment: fv1.EnvironmentReference{Namespace: namespace, Name: name},
			InvokeStrategy: fv1.InvokeStrategy{
				StrategyType:      fv1.StrategyTypeExecution,
				ExecutionStrategy: fv1.ExecutionStrategy{ExecutorType: fv1.ExecutorTypeNewdeploy, MinScale: 1, MaxScale: 2},
			},
		},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	return fn
}

func (f *fixture) deploymentsOf(fn *fv1.Function) []appsv1.Deployment {
	list, err := env.Admin.AppsV1().Deployments("").List(f.Context(), metav1.ListOptions{LabelSelector: fv1.FUNCTION_UID + "=" + string(fn.UID)})
	require.NoError(f, err)
	return list.Items
}

func (f *fixture) awaitDeployment(fn *fv1.Function) appsv1.Deployment {
	f.Helper()
	clustertest.Eventually(f, fn.Name+" has a Deployment", func() bool { return len(f.deploymentsOf(fn)) == 1 })
	return f.deploymentsOf(fn)[0]
}

// setAvailable stands in for the Deployment controller and the kubelet, which this cluster lacks.
func (f *fixture) setAvailable(d appsv1.Deployment, available bool) {
	patch := `{"status":{"replicas":1,"readyReplicas":0,"availableReplicas":0}}`
	if available {
		patch = `{"status":{"replicas":1,"readyReplicas":1,"availableReplicas":1}}`
	}
	_, err := env.Admin.AppsV1().Deployments(d.Namespace).Patch(f.Context(), d.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	require.NoError(f, err)
}

// awaitValid waits for a verdict of the executor's IsValid, which reads only the listers.
func (f *fixture) awaitValid(e *executors, fn *fv1.Function, want bool) {
	f.Helper()
	clustertest.Eventually(f, "IsValid gives its verdict on "+fn.Name, func() bool {
		executor := e.of(fn.Namespace)
		if executor == nil {
			return false
		}
		service, err := executor.GetFuncSvcFromCache(f.Context(), fn)
		return err == nil && executor.IsValid(f.Context(), service) == want
	})
}

// awaitCreations waits until Fission has finished with n adds, which it handles in goroutines of its own.
func (f *fixture) awaitCreations(n int) {
	f.Helper()
	clustertest.EventuallyEqual(f, n, func() int { return f.logs.FilterMessageSnippet("end create deployment").Len() })
}
