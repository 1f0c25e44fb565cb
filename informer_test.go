package tenantry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func journalHandler(j *journal) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(o any, initial bool) {
			j.note(o.(*corev1.ConfigMap).Namespace, "add %s initial=%t", o.(*corev1.ConfigMap).Name, initial)
		},
		UpdateFunc: func(_, o any) { j.note(o.(*corev1.ConfigMap).Namespace, "update %s", o.(*corev1.ConfigMap).Name) },
		DeleteFunc: func(o any) { j.note(o.(*corev1.ConfigMap).Namespace, "delete %s", o.(*corev1.ConfigMap).Name) },
	}
}

func TestAGeneratedFactoryRunsOnOurInformer(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	f.putConfigMap(first, "a")
	f.putConfigMap(late, "b")
	view := f.configMaps(tenantry.ScopeCluster)
	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(f.RESTConfig()), 0,
		informers.WithTransform(func(o any) (any, error) {
			o.(*corev1.ConfigMap).Data["of"] += "!"
			return o, nil
		}))
	factory.InformerFor(&corev1.ConfigMap{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return view.Informer() })
	informer, lister := factory.Core().V1().ConfigMaps().Informer(), factory.Core().V1().ConfigMaps().Lister()
	require.NoError(t, informer.AddIndexers(cache.Indexers{"of": func(o any) ([]string, error) { return []string{o.(*corev1.ConfigMap).Data["of"]}, nil }}))
	plain, cleaning := &journal{}, &journal{}
	registration, err := informer.AddEventHandler(journalHandler(plain))
	require.NoError(t, err)
	_, err = informer.AddEventHandler(tenantry.DeleteOnLeave(journalHandler(cleaning)))
	require.NoError(t, err)
	assert.False(t, informer.HasSynced())

	f.launch()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	factory.StartWithContext(ctx)
	require.NoError(t, factory.WaitForCacheSyncWithContext(ctx).AsError())
	a, err := lister.ConfigMaps(first).Get("a")
	require.NoError(t, err)
	assert.Equal(t, "a!", a.Data["of"])
	shared, err := view.Get(first, "a")
	require.NoError(t, err)
	assert.Equal(t, "a", shared.Data["of"], "a transform changes a copy")
	_, err = lister.ConfigMaps(first).Get("absent")
	assert.True(t, apierrors.IsNotFound(err))
	_, err = lister.ConfigMaps(late).Get("b")
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	clustertest.Receive(t, "the handler's sync", registration.HasSyncedChecker().Done())
	assert.Equal(t, []string{"add a initial=true"}, plain.of(first))

	f.tenants.Label(t, late)
	plain.await(t, late, "add b initial=false")
	cleaning.await(t, late, "add b initial=false")
	keys, err := informer.GetIndexer().IndexKeys("of", "b!")
	require.NoError(t, err)
	assert.Equal(t, []string{late + "/b"}, keys)

	f.tenants.Unlabel(t, late)
	f.awaitPhase(tenantry.PhaseRemoved, late)
	assert.Equal(t, []string{"add b initial=false"}, plain.of(late))
	assert.Equal(t, []string{"add b initial=false", "delete b"}, cleaning.of(late))
	all, err := lister.List(labels.Everything())
	require.NoError(t, err)
	assert.Len(t, all, 1)
	assert.Equal(t, 1, f.requests.Count(onConfigMaps, apirecord.Verb("watch")))

	require.NoError(t, cache.ShutDownEventHandler(informer, registration))
	cancel()
	factory.Shutdown()
	assert.True(t, informer.IsStopped())
	assert.False(t, view.Informer().IsStopped())
}

func TestInformerInLastsForOneMembership(t *testing.T) {
	inEachScope(t, func(t *testing.T, scope tenantry.Scope) {
		f := setUp(t, tenantry.Options{}, readConfigMaps)
		tenants, j := f.tenants.Create(t, 2), &journal{}
		f.putConfigMap(tenants[0], "a")
		f.putConfigMap(tenants[1], "b")
		view, made := f.configMaps(scope), make(chan cache.SharedIndexInformer, 2)
		f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Add: func(_ context.Context, tenant tenantry.Tenant) error {
			if tenant.Name != tenants[0] {
				return nil
			}
			informer := view.InformerIn(tenant.Name)
			assert.True(t, informer.HasSynced())
			tenant.Go(informer.RunWithContext)
			_, err := informer.AddEventHandler(journalHandler(j))
			made <- informer
			return err
		}})
		f.start()
		old := <-made
		j.await(t, tenants[0], "add a initial=true")
		assert.Equal(t, []string{tenants[0] + "/a"}, old.GetStore().ListKeys())

		f.tenants.Unlabel(t, tenants[0])
		f.tenants.Label(t, tenants[0])
		j.await(t, tenants[0], "add a initial=true", "add a initial=true")
		assert.Empty(t, j.of(tenants[1]))
		assert.True(t, old.IsStopped())
		_, err := listers.NewConfigMapLister(old.GetIndexer()).ConfigMaps(tenants[0]).Get("a")
		assert.ErrorIs(t, err, tenantry.ErrNotTenant)
		assert.Len(t, (<-made).GetStore().List(), 1)
		assert.True(t, view.InformerIn("kube-system").IsStopped())
	})
}

func TestAnInformersErrorHandlerHearsOfAForbiddenTenant(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	f.tenants.Create(t, 1)
	informer := f.configMaps(tenantry.ScopeNamespaced).Informer()
	var forbidden atomic.Bool
	require.NoError(t, informer.SetWatchErrorHandler(func(r *cache.Reflector, err error) {
		forbidden.Store(r.Name() == "configmaps" && apierrors.IsForbidden(err))
	}))
	f.start()
	clustertest.Receive(t, "the informer's sync", informer.HasSyncedChecker().Done())
	assert.True(t, forbidden.Load())
}

func TestANarrowedViewFiltersWithoutAWatchOfItsOwn(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	f.putConfigMap(tenant, "a")
	f.putConfigMap(tenant, "b")
	whole := f.configMaps(tenantry.ScopeCluster)
	_, err := whole.Narrow("", "spec.nodeName=x")
	assert.ErrorContains(t, err, `no field "spec"`)
	view, err := whole.Narrow("!retired", "metadata.name!=b,immutable!=true")
	require.NoError(t, err)
	whole.Close()
	require.NoError(t, view.AddIndex("of", func(cm *corev1.ConfigMap) []string { return []string{cm.Data["of"]} }))
	record(t, j, view)
	f.start()
	j.await(t, tenant, "put a")
	_, err = view.Get(tenant, "b")
	assert.True(t, apierrors.IsNotFound(err))
	found, err := view.ByIndex(tenant, "of", "a")
	require.NoError(t, err)
	require.Len(t, found, 1)

	retired := found[0].DeepCopy()
	retired.Labels = map[string]string{"retired": "yes"}
	_, err = f.env.Admin.CoreV1().ConfigMaps(tenant).Update(t.Context(), retired, metav1.UpdateOptions{})
	require.NoError(t, err)
	j.await(t, tenant, "put a", "delete a")
	found, err = view.ByIndex(tenant, "of", "a")
	require.NoError(t, err)
	assert.Empty(t, found)
	assert.Equal(t, 1, f.requests.Count(onConfigMaps, apirecord.Verb("watch")))
}
