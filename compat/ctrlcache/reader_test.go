package ctrlcache_test

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func as[T runtime.Object](kind string, object T) T {
	object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	return object
}

// drainingInformer reads each watch to its end. Otherwise the stock cache can leave a
// goroutine behind, blocked on the last event of a metadata-only watch.
func drainingInformer(source toolscache.ListerWatcher, like runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	inner := toolscache.ToListerWatcherWithContext(source)
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		ListWithContextFunc: inner.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := inner.WatchWithContext(ctx, options)
			if err == nil {
				context.AfterFunc(ctx, func() {
					for open := true; open; {
						_, open = <-w.ResultChan()
					}
				})
			}
			return w, err
		},
	}, like, resync, indexers)
}

func TestReadsEqualThoseOfTheStockCache(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	names := f.tenants.Create(t, 2)
	mark := names[0] // keeps other tests' objects out of the stock cache
	for _, namespace := range names {
		f.configMap(namespace, "a", "test", mark, "colour", "red", "size", "s")
		f.configMap(namespace, "b", "test", mark, "colour", "red", "size", "l")
		f.configMap(namespace, "c", "test", mark, "colour", "blue", "size", "l")
		f.configMap(namespace, "unmarked")
	}
	options := cache.Options{
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"test": mark}),
		ByObject:             map[client.Object]cache.ByObject{&corev1.Namespace{}: {Label: labels.SelectorFromSet(f.tenants.Labels)}},
	}
	stockOptions := options
	stockOptions.NewInformer = drainingInformer
	stock, err := cache.New(f.config, stockOptions)
	require.NoError(t, err)
	ours := f.cache(options)
	for _, c := range []cache.Cache{stock, ours} {
		require.NoError(t, c.IndexField(t.Context(), &corev1.ConfigMap{}, "colour", byData("colour")))
		f.start(c)
		require.NoError(t, c.IndexField(t.Context(), &corev1.ConfigMap{}, "size", byData("size")))
		require.Error(t, c.IndexField(t.Context(), &corev1.ConfigMap{}, "size", byData("size")))
	}

	for name, tc := range map[string]struct {
		key     client.ObjectKey
		into    client.Object
		missing bool
	}{
		"typed":          {key: client.ObjectKey{Namespace: names[0], Name: "a"}, into: &corev1.ConfigMap{BinaryData: map[string][]byte{"stale": nil}}},
		"unstructured":   {key: client.ObjectKey{Namespace: names[0], Name: "a"}, into: as("ConfigMap", &unstructured.Unstructured{})},
		"metadata":       {key: client.ObjectKey{Namespace: names[0], Name: "a"}, into: as("ConfigMap", &metav1.PartialObjectMetadata{})},
		"cluster-scoped": {key: client.ObjectKey{Namespace: "ignored", Name: names[1]}, into: &corev1.Namespace{}},
		"not selected":   {key: client.ObjectKey{Namespace: names[0], Name: "unmarked"}, into: &corev1.ConfigMap{}, missing: true},
		"no namespace":   {key: client.ObjectKey{Name: "a"}, into: &corev1.ConfigMap{}, missing: true},
	} {
		want, got := tc.into, tc.into.DeepCopyObject().(client.Object)
		wantErr := stock.Get(f.patient(), tc.key, want)
		require.Equal(t, tc.missing, apierrors.IsNotFound(wantErr), name)
		assert.Equal(t, wantErr, ours.Get(f.patient(), tc.key, got), name)
		assert.Equal(t, want, got, name)
	}

	type opts = []client.ListOption
	in := client.InNamespace(names[1])
	const fails = -1
	for name, tc := range map[string]struct {
		into    client.ObjectList
		options opts
		count   int
	}{
		"all":                       {count: 6},
		"namespace":                 {options: opts{in}, count: 3},
		"labels":                    {options: opts{client.MatchingLabels{"size": "l"}}, count: 4},
		"index":                     {options: opts{client.MatchingFields{"colour": "red"}}, count: 4},
		"index in a namespace":      {options: opts{in, client.MatchingFields{"colour": "red"}}, count: 2},
		"two indexes":               {options: opts{client.MatchingFields{"colour": "red", "size": "l"}}, count: 2},
		"limit after labels":        {options: opts{in, client.MatchingLabels{"colour": "blue"}, client.Limit(1)}, count: 1},
		"no match":                  {options: opts{client.MatchingFields{"colour": "green"}}},
		"unstructured":              {into: as("ConfigMapList", &unstructured.UnstructuredList{}), count: 6},
		"metadata":                  {into: as("ConfigMapList", &metav1.PartialObjectMetadataList{}), count: 6},
		"cluster-scoped":            {into: &corev1.NamespaceList{}, count: 2},
		"cluster-scoped, namespace": {into: &corev1.NamespaceList{}, options: opts{in}},
		"unknown index":             {options: opts{client.MatchingFields{"shape": "round"}}, count: fails},
		"inexact field":             {options: opts{client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("size", "l")}}, count: fails},
		"continue":                  {options: opts{client.Continue("more")}, count: fails},
	} {
		want := cmp.Or[client.ObjectList](tc.into, &corev1.ConfigMapList{})
		got := want.DeepCopyObject().(client.ObjectList)
		wantErr, err := stock.List(f.patient(), want, tc.options...), ours.List(f.patient(), got, tc.options...)
		if tc.count == fails {
			assert.Error(t, wantErr, name)
			assert.Equal(t, wantErr, err, name)
			continue
		}
		require.NoError(t, wantErr, name)
		require.NoError(t, err, name)
		assert.Equal(t, tc.count, meta.LenList(got), name)
		wantItems, _ := meta.ExtractList(want)
		gotItems, _ := meta.ExtractList(got)
		assert.ElementsMatch(t, wantItems, gotItems, name)
		assert.Equal(t, want.GetContinue(), got.GetContinue(), name)
	}
	assert.Equal(t, []string{"a", "b"}, f.names(ours, client.Limit(2)))
}

func TestReadsAreCopiesUnlessAskedOtherwise(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a", "writes", "")
	// shares changes what one read returns, and reports whether the next sees that.
	shares := func(c cache.Cache, read func() *corev1.ConfigMap) bool {
		object := read()
		object.Data["writes"] += "x"
		again, err := f.get(c, namespace, "a")
		require.NoError(t, err)
		return again.Data["writes"] == object.Data["writes"]
	}
	check := func(c cache.Cache, want bool, get []client.GetOption, list []client.ListOption) {
		t.Helper()
		assert.Equal(t, want, shares(c, func() *corev1.ConfigMap {
			object, err := f.get(c, namespace, "a", get...)
			require.NoError(t, err)
			return object
		}))
		assert.Equal(t, want, shares(c, func() *corev1.ConfigMap {
			var all corev1.ConfigMapList
			require.NoError(t, c.List(t.Context(), &all, list...))
			return &all.Items[0]
		}))
	}
	byObject := func(unsafe *bool) map[client.Object]cache.ByObject {
		return map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {UnsafeDisableDeepCopy: unsafe}}
	}

	plain := f.start(f.cache(cache.Options{}))
	check(plain, false, nil, nil)
	check(plain, true, []client.GetOption{client.UnsafeDisableDeepCopy}, []client.ListOption{client.UnsafeDisableDeepCopy})
	check(f.start(f.cache(cache.Options{DefaultUnsafeDisableDeepCopy: new(true), ByObject: byObject(nil)})), true, nil, nil)
	check(f.start(f.cache(cache.Options{DefaultUnsafeDisableDeepCopy: new(true), ByObject: byObject(new(false))})), false, nil, nil)
}

func TestReadsFailBeforeStartAndOfNewKindsAfterStop(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	c := f.cache(cache.Options{})
	var notStarted *cache.ErrCacheNotStarted
	_, err := f.get(c, namespace, "a")
	assert.ErrorAs(t, err, &notStarted)
	assert.ErrorAs(t, c.List(t.Context(), &corev1.ConfigMapList{}), &notStarted)

	stop := f.run(c.Start)
	require.True(t, c.WaitForCacheSync(f.patient()))
	assert.ErrorContains(t, c.Start(t.Context()), "already started")
	assert.Equal(t, []string{"a"}, f.names(c))
	stop()
	assert.Equal(t, []string{"a"}, f.names(c))
	assert.ErrorIs(t, c.List(t.Context(), &corev1.SecretList{}), tenantry.ErrClosed)
}

func TestFirstReadWaitsForItsKindAndHidesNoOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps", "secrets")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	_, err := f.env.Admin.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	c := f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))
	release := make(chan struct{})
	f.faults.Inject(faults.Hold(release), faults.Path("secrets"))
	key := client.ObjectKey{Namespace: namespace, Name: "s"}

	read := make(chan error, 1)
	go func() { read <- c.Get(t.Context(), key, &corev1.Secret{}) }()
	clustertest.Eventually(t, "the load of Secrets is held", func() bool { return f.faults.Injected() > 0 })
	assert.Equal(t, []string{"a"}, f.names(c))
	assert.Equal(t, []string{"a"}, f.names(c, client.InNamespace(namespace)))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, apierrors.NewTimeoutError("failed waiting for *v1.Secret Informer to sync", 0), c.Get(ended, key, &corev1.Secret{}))
	assert.False(t, c.WaitForCacheSync(ended))
	informer, err := c.GetInformer(ended, &corev1.Secret{}, cache.BlockUntilSynced(false))
	require.NoError(t, err)
	assert.False(t, informer.HasSynced())

	close(release)
	assert.NoError(t, clustertest.Receive(t, "the first read", read))
}

func TestKindThatIsNotServedIsAnErrorAndHoldsUpNoTenant(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	c := f.start(f.cache(cache.Options{}))
	var object unstructured.Unstructured
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: "absent.example.com", Version: "v1", Kind: "Widget"})
	_, err := c.GetInformer(f.patient(), &object)
	assert.True(t, meta.IsNoMatchError(err), "got %v", err)

	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	f.awaitGet(c, namespace, "a", nil)
}

func TestReaderFailOnMissingInformerFollowsTheInformers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	namespace := f.tenants.Create(t, 1)[0]
	f.configMap(namespace, "a")
	c := f.start(f.cache(cache.Options{ReaderFailOnMissingInformer: true}))
	gvk, watches := corev1.SchemeGroupVersion.WithKind("ConfigMap"), apirecord.Resource("configmaps")

	for round := range 2 {
		var notCached *cache.ErrResourceNotCached
		_, err := f.get(c, namespace, "a")
		require.ErrorAs(t, err, &notCached, "round %d", round)
		assert.Equal(t, gvk, notCached.GVK)

		informer, err := c.GetInformerForKind(f.patient(), gvk)
		require.NoError(t, err)
		assert.Equal(t, []string{"a"}, f.names(c))
		assert.True(t, slices.ContainsFunc(f.requests.Requests(watches), apirecord.Verb("watch")))

		require.NoError(t, c.RemoveInformer(t.Context(), &corev1.ConfigMap{}))
		assert.True(t, informer.IsStopped())
		clustertest.EventuallyEqual(t, 0, func() int { return f.requests.OpenWatches(watches) })
	}
}
