package ctrlcache_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func forConfigMaps(by cache.ByObject) map[client.Object]cache.ByObject {
	return map[client.Object]cache.ByObject{&corev1.ConfigMap{}: by}
}

func TestSelectorsOfAKindReplaceTheDefaults(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a", "colour", "red")
	f.configMap(namespace, "b", "colour", "red")
	f.configMap(namespace, "c", "colour", "blue")
	cached := func(by cache.ByObject) []string {
		return f.names(f.start(f.cache(cache.Options{
			DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"colour": "red"}),
			DefaultFieldSelector: fields.OneTermNotEqualSelector("metadata.name", "a"),
			ByObject:             forConfigMaps(by),
		})))
	}
	assert.Equal(t, []string{"b"}, cached(cache.ByObject{}))
	assert.Equal(t, []string{"b", "c"}, cached(cache.ByObject{Label: labels.Everything()}))
	assert.Equal(t, []string{"a"}, cached(cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", "a")}))
}

func TestTransformsDecideWhatIsCached(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a", "colour", "red")
	read := func(fallback, own toolscache.TransformFunc) (*corev1.ConfigMap, error) {
		return f.get(f.start(f.cache(cache.Options{DefaultTransform: fallback, ByObject: forConfigMaps(cache.ByObject{Transform: own})})), namespace, "a")
	}

	object, err := read(nil, nil)
	require.NoError(t, err)
	assert.NotEmpty(t, object.ManagedFields)

	object, err = read(cache.TransformStripManagedFields(), nil)
	require.NoError(t, err)
	assert.Empty(t, object.ManagedFields)
	assert.NotEmpty(t, object.Data)

	object, err = read(cache.TransformStripManagedFields(), func(in any) (any, error) {
		return &corev1.ConfigMap{ObjectMeta: in.(*corev1.ConfigMap).ObjectMeta}, nil
	})
	require.NoError(t, err)
	assert.NotEmpty(t, object.ManagedFields)
	assert.Empty(t, object.Data)

	_, err = read(nil, func(any) (any, error) { return &corev1.Secret{}, nil })
	assert.ErrorContains(t, err, "its transform returned a *v1.Secret")
}

func TestSyncPeriodResyncsHandlers(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cache.Options{
		"default":  {SyncPeriod: new(time.Second)},
		"ByObject": {SyncPeriod: new(time.Hour), ByObject: forConfigMaps(cache.ByObject{SyncPeriod: new(time.Second)})},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "configmaps")
			f.configMap(f.tenants.Create(t, 1)[0], "a")
			informer, err := f.start(f.cache(options)).GetInformer(f.patient(), &corev1.ConfigMap{})
			require.NoError(t, err)
			resynced, done := context.WithCancel(context.Background())
			defer done()
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { done() }})
			require.NoError(t, err)
			clustertest.Receive(t, "an update of an unchanged object", resynced.Done())
		})
	}
}

func TestWatchErrorHandlerHearsOfFailures(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	f.faults.Inject(faults.Status(http.StatusBadRequest), faults.Path("configmaps"), faults.First(2))
	failures := make(chan error, 8)
	c := f.cache(cache.Options{DefaultWatchErrorHandler: func(_ context.Context, _ *toolscache.Reflector, err error) { failures <- err }})
	f.start(f.watch(c, &corev1.ConfigMap{}))
	err := clustertest.Receive(t, "a failure", failures)
	assert.True(t, apierrors.IsBadRequest(err), "got %v", err)
}

func TestHTTPClientAndMapperAreUsed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	f.configMap(f.tenants.Create(t, 1)[0], "a")
	httpClient, err := rest.HTTPClientFor(f.config)
	require.NoError(t, err)
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)

	c, err := f.newCacheFunc()(rest.AnonymousClientConfig(f.user.Config), cache.Options{HTTPClient: httpClient, Mapper: mapper})
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, f.names(f.start(c)))
	assert.Equal(t, 1, f.requests.OpenWatches(apirecord.Resource("configmaps")))
	assert.True(t, meta.IsNoMatchError(c.List(f.patient(), &corev1.SecretList{})))
}
