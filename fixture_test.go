package tenantry_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

var (
	readNamespaces = clustertest.Rule("", "namespaces", "list", "watch")
	readConfigMaps = clustertest.Rule("", "configmaps", "list", "watch")
	readSecrets    = clustertest.Rule("", "secrets", "list", "watch")
	writeStatus    = clustertest.Rule("", "namespaces/status", "patch")
)

// fixture is a manager that runs as a user of its own, behind a recorder and a
// fault injector, over tenants that no other test has.
type fixture struct {
	*tenantry.Manager
	t        *testing.T
	env      *clustertest.Env
	tenants  *clustertest.Tenants
	user     *clustertest.User
	requests *apirecord.Recorder
	faults   *faults.Injector
}

func newFixture(t *testing.T, env *clustertest.Env, rights ...rbacv1.PolicyRule) *fixture {
	t.Helper()
	return &fixture{
		t: t, env: env, tenants: env.Tenants(t), user: env.User(t, rights...),
		requests: &apirecord.Recorder{}, faults: &faults.Injector{},
	}
}

// setUp makes a fixture for a parallel test, with a manager that has the given options.
func setUp(t *testing.T, o tenantry.Options, rights ...rbacv1.PolicyRule) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, clustertest.Shared(t), append(rights, readNamespaces)...).manage(o)
}

// manage returns the fixture with a new manager.
func (f fixture) manage(o tenantry.Options) *fixture {
	f.t.Helper()
	if o.Selector == "" && o.Namespaces == nil {
		o.Selector = f.tenants.Selector
	}
	var err error
	f.Manager, err = tenantry.New(f.requests.Wrap(f.faults.Wrap(f.user.Config)), o)
	require.NoError(f.t, err)
	return &f
}

// launch runs the manager until stop is called or the test ends.
func (f *fixture) launch() (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- f.Run(ctx) }()
	checked := false
	finish := sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	f.t.Cleanup(func() {
		if !checked {
			assert.NoError(f.t, finish())
		}
	})
	return func() error {
		checked = true
		return finish()
	}
}

// start launches the manager and waits until it is ready.
func (f *fixture) start() (stop func() error) {
	f.t.Helper()
	stop = f.launch()
	clustertest.Receive(f.t, "Ready", f.Ready())
	return stop
}

func (f *fixture) status(namespace string) tenantry.TenantStatus {
	for _, s := range f.Snapshot() {
		if s.Name == namespace {
			return s
		}
	}
	return tenantry.TenantStatus{Phase: tenantry.PhaseRemoved}
}

func (f *fixture) awaitPhase(phase tenantry.Phase, namespaces ...string) {
	f.t.Helper()
	for _, namespace := range namespaces {
		clustertest.EventuallyNoError(f.t, func() error {
			if s := f.status(namespace); s.Phase != phase {
				return fmt.Errorf("%s is not %s: %+v", namespace, phase, s)
			}
			return nil
		})
	}
}

func (f *fixture) errorsOf(namespace string) string {
	var all []string
	for _, p := range f.status(namespace).Parts {
		if p.Error != "" {
			all = append(all, p.Name+": "+p.Error)
		}
	}
	return strings.Join(all, "\n")
}

func (f *fixture) putConfigMap(namespace, name string, finalizers ...string) {
	f.t.Helper()
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers}, Data: map[string]string{"of": name}}
	_, err := f.env.Admin.CoreV1().ConfigMaps(namespace).Create(f.t.Context(), cm, metav1.CreateOptions{})
	require.NoError(f.t, err)
}

func (f *fixture) deleteConfigMap(namespace, name string) {
	f.t.Helper()
	require.NoError(f.t, f.env.Admin.CoreV1().ConfigMaps(namespace).Delete(f.t.Context(), name, metav1.DeleteOptions{}))
}

func watch[T tenantry.Object](f *fixture, o tenantry.WatchOptions) *tenantry.View[T] {
	f.t.Helper()
	view, err := tenantry.Watch[T](f.Manager, o)
	require.NoError(f.t, err)
	return view
}

func (f *fixture) configMaps(scope tenantry.Scope) *tenantry.View[*corev1.ConfigMap] {
	f.t.Helper()
	return watch[*corev1.ConfigMap](f, tenantry.WatchOptions{Scope: scope})
}

func names[T tenantry.Object](t *testing.T, view *tenantry.View[T], namespace string) []string {
	t.Helper()
	objects, err := view.List(namespace)
	require.NoError(t, err)
	all := []string{}
	for _, o := range objects {
		all = append(all, o.GetName())
	}
	return all
}

// journal records what happened to each tenant, in order.
type journal struct {
	mu    sync.Mutex
	lines map[string][]string
}

func (j *journal) note(tenant, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lines == nil {
		j.lines = map[string][]string{}
	}
	j.lines[tenant] = append(j.lines[tenant], fmt.Sprintf(format, args...))
}

func (j *journal) of(tenant string) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines[tenant])
}

func (j *journal) await(t *testing.T, tenant string, want ...string) {
	t.Helper()
	clustertest.EventuallyEqual(t, want, func() []string { return j.of(tenant) })
}

// subscribe adds s, with whichever of Add and Remove it lacks writing to the journal.
func (f *fixture) subscribe(j *journal, s tenantry.Subscriber) {
	f.t.Helper()
	if s.Add == nil {
		s.Add = func(_ context.Context, t tenantry.Tenant) error {
			j.note(t.Name, "%s add", s.Name)
			return nil
		}
	}
	if s.Remove == nil {
		s.Remove = func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			j.note(t.Name, "%s remove %s", s.Name, why)
			return nil
		}
	}
	require.NoError(f.t, f.Subscribe(s))
}

func record[T tenantry.Object](t *testing.T, j *journal, view *tenantry.View[T]) *tenantry.Registration {
	t.Helper()
	registration, err := view.Handle("journal", func(_ context.Context, e tenantry.Event[T]) error {
		if e.Deleted {
			j.note(e.Tenant.Name, "delete %s", e.Object.GetName())
		} else {
			j.note(e.Tenant.Name, "put %s", e.Object.GetName())
		}
		return nil
	})
	require.NoError(t, err)
	return registration
}

var scopes = map[string]tenantry.Scope{"cluster": tenantry.ScopeCluster, "namespaced": tenantry.ScopeNamespaced}

func inEachScope(t *testing.T, test func(*testing.T, tenantry.Scope)) {
	t.Parallel()
	for name, scope := range scopes {
		t.Run(name, func(t *testing.T) { test(t, scope) })
	}
}
