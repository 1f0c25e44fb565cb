package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func (f *fixture) watch(options metav1.ListOptions) (next func() string) {
	watcher, err := f.client.CoreV1().ConfigMaps("").Watch(f.Context(), options)
	require.NoError(f, err)
	f.Cleanup(watcher.Stop)
	return func() string {
		f.Helper()
		event := clustertest.Receive(f, "an event", watcher.ResultChan())
		if object, ok := event.Object.(*corev1.ConfigMap); ok {
			return fmt.Sprint(event.Type, " ", object.Name, object.Annotations[metav1.InitialEventsAnnotationKey])
		}
		if event.Type == watch.Error {
			return string(apierrors.ReasonForError(apierrors.FromObject(event.Object)))
		}
		return "closed"
	}
}

// inform runs a stock informer, and returns what it has been told of adds and deletes.
func (f *fixture) inform() (told func() []string, stop func()) {
	var mu sync.Mutex
	var events []string
	note := func(sign string) func(any) {
		return func(object any) {
			key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
			mu.Lock()
			defer mu.Unlock()
			events = append(events, sign+key[strings.Index(key, "/")+1:])
		}
	}
	factory := informers.NewSharedInformerFactory(f.client, 0)
	_, err := factory.Core().V1().ConfigMaps().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note("+"), DeleteFunc: note("-")})
	require.NoError(f, err)
	ctx, cancel := context.WithCancel(f.Context())
	factory.Start(ctx.Done())
	stop = func() { cancel(); factory.Shutdown() }
	f.Cleanup(stop)
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(events))
	}, stop
}

func TestALeavingTenantIsClosedBeforeItsDeletesAreReported(t *testing.T) {
	f := newFixture(t)
	tenant := f.tenant("a")
	next := f.start().watch(metav1.ListOptions{})
	require.Equal(t, "ADDED a", next())
	f.tenants.Unlabel(t, tenant)
	require.Equal(t, "DELETED a", next())
	assert.True(t, apierrors.IsForbidden(f.client.CoreV1().ConfigMaps(tenant).Delete(t.Context(), "a", metav1.DeleteOptions{})))
	f.tenants.Label(t, tenant)
	assert.Equal(t, "ADDED a", next())
}

func TestKeptObjectsStayUntilTheirTenantReturnsOrIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.options.Keep = true
	tenant := f.tenant("a", "b")
	next := f.start().watch(metav1.ListOptions{})
	require.Equal(t, []string{"ADDED a", "ADDED b"}, []string{next(), next()})
	leave := func() {
		f.tenants.Unlabel(t, tenant)
		clustertest.EventuallyEqual(t, 0, func() int { return f.requests.OpenWatches(apirecord.Namespace(tenant)) })
	}
	leave()
	require.NoError(t, f.env.Admin.CoreV1().ConfigMaps(tenant).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	assert.Equal(t, []string{"a", "b"}, f.names(metav1.ListOptions{}))
	f.tenants.Label(t, tenant)
	require.Equal(t, "DELETED a", next())
	leave()
	f.tenants.Delete(t, tenant)
	assert.Equal(t, "DELETED b", next())
}

func TestKeptObjectsOutlastACrash(t *testing.T) {
	f := newFixture(t)
	f.options.Keep = true
	before, meanwhile, stays := f.tenant("before"), f.tenant("meanwhile"), f.tenant("stays", "goes")
	names := func() []string { return slices.Sorted(slices.Values(f.names(metav1.ListOptions{}))) }
	f.start()
	require.Len(t, names(), 4)
	f.tenants.Unlabel(t, before)
	clustertest.EventuallyEqual(t, 0, func() int { return f.requests.OpenWatches(apirecord.Namespace(before)) })
	f.put(meanwhile, "latest")
	f.put(meanwhile, "brief")
	require.NoError(t, f.env.Admin.CoreV1().ConfigMaps(meanwhile).Delete(t.Context(), "brief", metav1.DeleteOptions{}))
	require.Len(t, names(), 5)
	atCrash, err := os.ReadFile(f.options.Kubeconfig + ".kept")
	require.NoError(t, err)
	f.stop()
	require.NoError(t, os.WriteFile(f.options.Kubeconfig+".kept", atCrash, 0o600))

	f.tenants.Unlabel(t, meanwhile)
	require.NoError(t, f.env.Admin.CoreV1().ConfigMaps(stays).Delete(t.Context(), "goes", metav1.DeleteOptions{}))
	f.start()
	assert.Equal(t, []string{"before", "latest", "meanwhile", "stays"}, names())
	f.stop()

	f.tenants.Delete(t, before)
	f.start()
	clustertest.EventuallyEqual(t, []string{"latest", "meanwhile", "stays"}, names)
}

func TestAReadIsNeverPartialInSilence(t *testing.T) {
	for _, allowed := range []bool{false, true} {
		t.Run(fmt.Sprint("allow-partial ", allowed), func(t *testing.T) {
			f := newFixture(t)
			f.options.AllowPartial = allowed
			good := f.tenant("a")
			next := f.start().watch(metav1.ListOptions{})
			require.Equal(t, "ADDED a", next())
			bad := f.tenants.Create(t, 1)[0]
			f.put(bad, "late")
			clustertest.Eventually(t, "it is tried", func() bool { return f.requests.Count(apirecord.Namespace(bad)) > 0 })

			response, body := send(t, f.http, http.MethodGet, f.config.Host+"/api/v1/configmaps", nil) //nolint:bodyclose // send has
			assert.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[allowed], response.StatusCode)
			assert.Contains(t, string(body)+response.Header.Get("Warning"), bad+": cannot list configmaps")

			f.put(good, "b")
			require.Equal(t, "ADDED b", next())
			f.user.Grant(t, bad, useConfigMaps)
			assert.Equal(t, "ADDED late", next())
		})
	}
}

func TestAStockInformerMissesAndRepeatsNothing(t *testing.T) {
	f := newFixture(t)
	tenant := f.tenant("a", "b")
	told, stop := f.start().inform()
	clustertest.EventuallyEqual(t, []string{"+a", "+b"}, told)

	f.stop()
	f.put(tenant, "c")
	require.NoError(t, f.env.Admin.CoreV1().ConfigMaps(tenant).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	f.start()
	clustertest.EventuallyEqual(t, []string{"+a", "+b", "+c", "-a"}, told)

	heal := f.faults.Inject(faults.Cut)
	f.faults.CutWatches()
	f.put(tenant, "d")
	clustertest.Eventually(t, "a new read says that the server is away", func() bool {
		code, _ := f.ask(http.MethodGet, "/api/v1/configmaps?resourceVersion=0")
		return code == http.StatusServiceUnavailable
	})
	heal()
	clustertest.EventuallyEqual(t, []string{"+a", "+b", "+c", "+d", "-a"}, told)

	stop()
	f.requests.Reset()
	told, _ = f.inform()
	clustertest.EventuallyEqual(t, []string{"+b", "+c", "+d"}, told)
	assert.Zero(t, f.requests.Count(apirecord.Request.IsLoad, apirecord.Namespace(tenant)), "a client's restart costs the server no LIST")
}

func TestSlowAWatchGoesOnThroughARestartOfTheServer(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, clustertest.Own(t)).unobserved()
	tenant := f.tenant("a")
	told, _ := f.start().inform()
	clustertest.EventuallyEqual(t, []string{"+a"}, told)
	require.NoError(t, f.env.Cluster.RestartAPIServer(t.Context()))
	f.put(tenant, "b")
	require.NoError(t, f.env.Admin.CoreV1().ConfigMaps(tenant).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	clustertest.EventuallyEqual(t, []string{"+a", "+b", "-a"}, told)
}

func TestEachMeaningOfResourceVersion(t *testing.T) {
	f := newFixture(t)
	tenant := f.tenant("a")
	list, err := f.start().client.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	version := list.ResourceVersion
	exact := metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	assert.Equal(t, []string{"a"}, f.names(exact))
	streamed := f.watch(metav1.ListOptions{SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true})
	assert.Equal(t, []string{"ADDED a", "BOOKMARK true"}, []string{streamed(), streamed()})
	onlyNew := f.watch(metav1.ListOptions{SendInitialEvents: new(false), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})

	f.put(tenant, "b")
	assert.Equal(t, []string{"a", "b"}, f.names(metav1.ListOptions{}))
	assert.Equal(t, "ADDED b", onlyNew())
	resumed := f.watch(metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(1))})
	assert.Equal(t, []string{"ADDED b", "closed"}, []string{resumed(), resumed()})
	assert.Equal(t, "Expired", f.watch(metav1.ListOptions{ResourceVersion: "1"})())
	for query, want := range map[string]int{
		"resourceVersion=" + version: 200, "resourceVersion=" + version + "&resourceVersionMatch=Exact": 410, "resourceVersion=99999999999": 504,
		"resourceVersion=x": 400, "resourceVersionMatch=Exact": 422, "continue=gone-1": 410, "continue=x": 400,
	} {
		code, body := f.ask(http.MethodGet, "/api/v1/configmaps?"+query)
		assert.Equal(t, want, code, "%s: %s", query, body)
	}
}
