package ctrlcache_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestForbiddenKindHoldsUpOnlyItsReadersAndIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	f.configMap(late, "late")
	mgr := f.manager()
	c, ready := mgr.GetCache(), ctrlcache.ReadyCheck(mgr.GetCache())
	require.NoError(t, c.IndexField(t.Context(), &corev1.Secret{}, "any", func(client.Object) []string { return nil }))
	require.Error(t, ready(nil))
	reconciled := f.reconciled(mgr)
	require.True(t, c.WaitForCacheSync(f.patient()))

	const right = `cannot list resource "secrets"`
	err := c.Get(f.patient(), client.ObjectKey{Namespace: first, Name: "s"}, &corev1.Secret{})
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)
	assert.ErrorContains(t, err, right)
	assert.ErrorContains(t, c.List(f.patient(), &corev1.SecretList{}), right)
	assert.ErrorContains(t, ready(nil), right)

	f.tenants.Label(t, late)
	assert.Equal(t, "late", clustertest.Receive(t, "a reconcile", reconciled))
	f.awaitGet(c, late, "late", nil)

	f.user.Grant(t, first, reads("secrets"))
	clustertest.EventuallyNoError(t, func() error { return ready(nil) })
	err = c.List(f.patient(), &corev1.SecretList{})
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)
	assert.Regexp(t, `tenant "`+late+`".*`+right, err.Error())
	assert.NoError(t, c.List(f.patient(), &corev1.SecretList{}, ctrlcache.AllowPartial))
	assert.ErrorContains(t, c.List(f.patient(), &corev1.SecretList{}, client.InNamespace(late)), right)
}

func TestForbiddenClusterScopedAndPinnedKindsAreNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	own := f.tenants.CreateOthers(t, 1)[0]
	c := f.start(f.cache(cache.Options{ByObject: forConfigMaps(cache.ByObject{Namespaces: namespaces{own: {}}})}))
	assert.ErrorContains(t, c.List(f.patient(), &corev1.NodeList{}), `cannot list resource "nodes"`)
	assert.ErrorContains(t, c.List(f.patient(), &corev1.ConfigMapList{}), `cannot list resource "configmaps"`)
	assert.True(t, c.WaitForCacheSync(f.patient()))
	assert.Regexp(t, "(?s)ConfigMap.*Node", ctrlcache.ReadyCheck(c)(nil))
}

func TestNamedNamespacesTakeNoRightOutsideThem(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	names := f.tenants.CreateOthers(t, 2)
	f.configMap(names[0], "a")
	user := f.env.User(t)
	user.Grant(t, names[0], reads("configmaps"))
	user.Grant(t, names[1], reads("secrets"))
	c, err := ctrlcache.New(tenantry.Options{})(f.requests.Wrap(user.Config), cache.Options{
		DefaultNamespaces: namespaces{names[0]: {}},
		ByObject:          map[client.Object]cache.ByObject{&corev1.Secret{}: {Namespaces: namespaces{names[1]: {}}}},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, f.names(f.start(c)))
	assert.NoError(t, c.List(f.patient(), &corev1.SecretList{}))
	assert.ErrorIs(t, c.List(f.patient(), &corev1.SecretList{}, client.InNamespace(names[0])), tenantry.ErrNotTenant)
	assert.Zero(t, f.requests.Count(apirecord.Status(http.StatusForbidden)))
}

func TestUninstalledKindHoldsUpNoJoiner(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	f.configMap(late, "late")
	resource := f.env.InstallCRD(t, first+".example.com", "Widget")
	f.user.Grant(t, "", clustertest.Rule(resource.Group, resource.Resource, "list", "watch"))
	c := f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))
	get := func(namespace string) error {
		var widget unstructured.Unstructured
		widget.SetGroupVersionKind(resource.GroupVersion().WithKind("Widget"))
		return c.Get(f.patient(), client.ObjectKey{Namespace: namespace, Name: "w"}, &widget)
	}
	clustertest.Eventually(t, "Widgets are served", func() bool { return apierrors.IsNotFound(get(first)) })

	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	require.NoError(t, f.env.Dynamic.Resource(definitions).Delete(t.Context(), resource.GroupResource().String(), metav1.DeleteOptions{}))
	clustertest.Eventually(t, "the watch finds Widgets gone", func() bool {
		return f.requests.Count(apirecord.Resource(resource.Resource), apirecord.Status(http.StatusNotFound)) > 0
	})
	f.tenants.Label(t, late)
	f.awaitGet(c, late, "late", nil)
	err := get(late)
	assert.ErrorContains(t, err, resource.GroupResource().String())
	assert.ErrorIs(t, err, tenantry.ErrNotSynced)
	assert.False(t, apierrors.IsNotFound(err))
}

// lastCaller is a webhook server that reads when it is told to stop.
type lastCaller struct {
	webhook.Server
	read func()
}

func (l lastCaller) Start(ctx context.Context) error {
	<-ctx.Done()
	l.read()
	return nil
}

func TestReadsStayWholeUntilTheManagerHasStopped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	for _, namespace := range f.tenants.Create(t, 10) {
		f.configMap(namespace, "a")
	}
	mgr, counts := f.manager(), make(chan int, 11)
	count := func() {
		var list corev1.ConfigMapList
		assert.NoError(t, mgr.GetClient().List(context.Background(), &list))
		counts <- len(list.Items)
	}
	require.NoError(t, mgr.Add(lastCaller{webhook.NewServer(webhook.Options{}), count}))
	tenants := f.tenantry(f.watch(mgr.GetCache(), &corev1.ConfigMap{}))
	require.NoError(t, tenants.Subscribe(tenantry.Subscriber{
		Name: "midway",
		Add:  func(context.Context, tenantry.Tenant) error { return nil },
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error {
			count()
			return nil
		},
	}))
	stop := f.run(mgr.Start)
	clustertest.Receive(t, "the tenants", tenants.Ready())
	clustertest.Receive(t, "the manager's start", mgr.Elected())
	stop()
	for range cap(counts) {
		assert.Equal(t, 10, clustertest.Receive(t, "a list", counts))
	}
}

func TestQPSDoesNotSlowLoads(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, namespace := range f.tenants.Create(t, 6) {
		f.user.Grant(t, namespace, reads("configmaps"), reads("secrets"), reads("services"))
	}
	f.config.QPS = 0.001 // whatever waits for the limiter outlasts the test
	f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Service{}))
	assert.GreaterOrEqual(t, f.requests.Count(apirecord.Verb("list"), apirecord.Status(http.StatusOK)), 18)
}

func TestRequestsAreCountedAsClientGoDoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	teapots := func() (sum float64) { // a code that no other test meets
		families, err := metrics.Registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if family.GetName() == "rest_client_requests_total" && series.GetLabel()[0].GetValue() == "418" {
					sum += series.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	before := teapots()
	f.faults.Inject(faults.Status(http.StatusTeapot), faults.Path("configmaps"), faults.First(2))
	f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))
	assert.Equal(t, 2, int(teapots()-before))
}

func TestClientReadsItsOwnWritesInATenantWhoseWatchLags(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	names := f.tenants.Create(t, 2)
	for _, namespace := range names {
		f.user.Grant(t, namespace, clustertest.Rule("", "configmaps", "list", "watch", "create", "delete"))
	}
	options := ctrl.Options{NewCache: f.newCacheFunc()}
	options.Metrics.BindAddress, options.Client.Cache = "0", &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	mgr, err := ctrl.NewManager(f.config, options)
	require.NoError(t, err)
	f.run(mgr.Start)
	require.True(t, mgr.GetCache().WaitForCacheSync(f.patient()))
	c := mgr.GetClient()
	create := func(namespace, name string) client.Object {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		require.NoError(t, c.Create(f.patient(), object))
		return object
	}
	for range 10 {
		require.NoError(t, c.Delete(f.patient(), create(names[0], "brief")))
		require.Empty(t, f.names(c))
	}

	held := f.faults.Injected()
	f.faults.Inject(faults.Hold(nil), faults.Watches, faults.Path(names[0]))
	f.faults.CutWatches(faults.Path(names[0]))
	clustertest.Eventually(t, "the watch is held", func() bool { return f.faults.Injected() > held })
	create(names[0], "lagging")
	create(names[1], "prompt")
	_, err = f.get(c, names[0], "lagging")
	assert.NoError(t, err)
	assert.ElementsMatch(t, []string{"lagging", "prompt"}, f.names(c))
}
