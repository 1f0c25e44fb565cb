package ctrlcache_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry/compat/ctrlcache"
)

func TestAPackedKindReadsAlikeAndIsTransformedOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a", "colour", "red")
	f.configMap(namespace, "b", "colour", "blue")
	var runs atomic.Int64
	packed, err := ctrlcache.Packed(f.newCacheFunc(), &corev1.ConfigMap{})(f.config, cache.Options{DefaultTransform: func(object any) (any, error) {
		runs.Add(1)
		return object, nil
	}})
	require.NoError(t, err)
	stop := f.run(f.watch(packed, &corev1.ConfigMap{}).Start)
	require.True(t, packed.WaitForCacheSync(f.patient()))
	want, err := f.get(f.start(f.cache(cache.Options{})), namespace, "a")
	require.NoError(t, err)

	loaded := runs.Load()
	for range 2 {
		got, err := f.get(packed, namespace, "a")
		require.NoError(t, err)
		assert.Equal(t, want, got)
		got.Data["colour"] = "the caller's own"
	}
	stop()
	assert.Equal(t, loaded, runs.Load())
	assert.Equal(t, []string{"b"}, f.names(packed, client.MatchingLabels{"colour": "blue"}))
}

func TestPackedRefusesWhatItCannotPack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := ctrlcache.Packed(f.newCacheFunc(), &corev1.ConfigMap{})(f.config, cache.Options{DefaultEnableWatchBookmarks: new(false)})
	require.ErrorContains(t, err, "a stock informer serves ConfigMap")
	_, err = ctrlcache.Packed(f.newCacheFunc(), &unstructured.Unstructured{})(f.config, cache.Options{})
	require.ErrorContains(t, err, "has no kind")
	_, err = ctrlcache.Packed(cache.New, &corev1.ConfigMap{})(f.config, cache.Options{})
	require.ErrorContains(t, err, "ctrlcache.New")
}
