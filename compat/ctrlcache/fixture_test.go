package ctrlcache_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(operatorVariable); settings != "" {
		runOperator(settings)
	}
	ctrl.SetLogger(logr.Discard())
	clustertest.Main(m)
}

func reads(resource string) rbacv1.PolicyRule { return clustertest.Rule("", resource, "list", "watch") }

type fixture struct {
	*testing.T
	env      *clustertest.Env
	tenants  *clustertest.Tenants
	user     *clustertest.User
	config   *rest.Config
	faults   faults.Injector
	requests apirecord.Recorder
	log      journal
}

// newFixture has a user who may read Namespaces and the given core resources everywhere.
func newFixture(t *testing.T, resources ...string) *fixture {
	t.Helper()
	rules := []rbacv1.PolicyRule{reads("namespaces")}
	for _, resource := range resources {
		rules = append(rules, reads(resource))
	}
	env := clustertest.Shared(t)
	f := &fixture{T: t, env: env, tenants: env.Tenants(t), user: env.User(t, rules...)}
	f.config = f.requests.Wrap(f.faults.Wrap(f.user.Config))
	f.config.QPS = -1
	return f
}

func (f *fixture) newCacheFunc() cache.NewCacheFunc {
	return ctrlcache.New(tenantry.Options{Selector: f.tenants.Selector, Logger: f.log.logger()})
}

func (f *fixture) cache(options cache.Options) cache.Cache {
	f.Helper()
	c, err := f.newCacheFunc()(f.config, options)
	require.NoError(f, err)
	return c
}

func (f *fixture) manager() ctrl.Manager {
	f.Helper()
	options := ctrl.Options{NewCache: f.newCacheFunc()}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	mgr, err := ctrl.NewManager(f.config, options)
	require.NoError(f, err)
	return mgr
}

func (f *fixture) tenantry(c cache.Cache) *tenantry.Manager {
	f.Helper()
	manager, err := ctrlcache.ManagerOf(c)
	require.NoError(f, err)
	return manager
}

// run runs start until stop is called or the test ends.
func (f *fixture) run(start func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, clustertest.Receive(f, "the end of Start", done))
	})
	f.Cleanup(stop)
	return stop
}

// patient is a context that outlasts any wait of a passing test.
func (f *fixture) patient() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), clustertest.Timeout)
	f.Cleanup(cancel)
	return ctx
}

func (f *fixture) start(c cache.Cache) cache.Cache {
	f.Helper()
	f.run(c.Start)
	require.True(f, c.WaitForCacheSync(f.patient()))
	return c
}

func (f *fixture) watch(c cache.Cache, objects ...client.Object) cache.Cache {
	f.Helper()
	for _, object := range objects {
		_, err := c.GetInformer(f.patient(), object)
		require.NoError(f, err)
	}
	return c
}

// configMap creates a ConfigMap whose labels and data are both the given pairs.
func (f *fixture) configMap(namespace, name string, pairs ...string) {
	f.Helper()
	values := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		values[pair[0]] = pair[1]
	}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: values}, Data: values}
	_, err := f.env.Admin.CoreV1().ConfigMaps(namespace).Create(f.Context(), object, metav1.CreateOptions{})
	require.NoError(f, err)
}

func (f *fixture) get(c client.Reader, namespace, name string, options ...client.GetOption) (*corev1.ConfigMap, error) {
	object := &corev1.ConfigMap{}
	return object, c.Get(f.patient(), client.ObjectKey{Namespace: namespace, Name: name}, object, options...)
}

// names lists ConfigMaps.
func (f *fixture) names(c client.Reader, options ...client.ListOption) (names []string) {
	f.Helper()
	var list corev1.ConfigMapList
	require.NoError(f, c.List(f.patient(), &list, options...))
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

// awaitGet waits until a Get of a ConfigMap gives want, which may be nil.
func (f *fixture) awaitGet(c client.Reader, namespace, name string, want error) {
	f.Helper()
	clustertest.EventuallyNoError(f, func() error {
		if _, err := f.get(c, namespace, name); !errors.Is(err, want) {
			return errors.Join(errors.New("Get gives another result"), err)
		}
		return nil
	})
}

func byData(key string) client.IndexerFunc {
	return func(o client.Object) []string { return []string{o.(*corev1.ConfigMap).Data[key]} }
}

// A journal keeps what is logged.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) logger() logr.Logger {
	return funcr.New(func(_, line string) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.lines = append(j.lines, line)
	}, funcr.Options{})
}

func (j *journal) has(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.lines, func(line string) bool { return strings.Contains(line, text) })
}
