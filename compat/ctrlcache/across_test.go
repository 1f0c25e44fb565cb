package ctrlcache_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func counting(into *tally) reconcile.Func {
	return func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		into.add(request.String())
		return ctrl.Result{}, nil
	}
}

func (f *fleet) leases(selector string) int {
	found, err := f.env.Admin.CoordinationV1().Leases(f.home).List(f.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(f, err)
	return len(found.Items)
}

func TestEveryReplicaReadsEveryTenantFromMemoryAndAHandOverLoadsNothing(t *testing.T) {
	f := newFleet(t, 12)
	replicas, reconciles := []ctrl.Manager{f.replica(ctrl.Options{}), f.replica(ctrl.Options{})}, make([]tally, 2)
	var stops []func()
	for i, mgr := range replicas {
		require.NoError(t, withBind(mgr, onConfigMaps(mgr), counting(&reconciles[i])))
		stops = append(stops, f.run(mgr.Start))
	}
	f.awaitSplit(replicas[0], replicas[1])
	for _, mgr := range replicas {
		assert.Len(t, f.names(mgr.GetClient()), len(f.members))
	}
	clustertest.EventuallyEqual(t, 2*4, func() int { return f.requests.OpenWatches() }) // ConfigMaps, Namespaces, and two of Leases
	f.requests.Reset()

	_, err := f.get(replicas[0].GetClient(), f.activeIn(replicas[1])[0], "c")
	assert.NoError(t, err)
	assert.Len(t, f.names(replicas[0].GetClient(), ctrlcache.ThisReplica), len(f.activeIn(replicas[0])))
	stops[0]()
	clustertest.EventuallyEqual(t, len(f.members), reconciles[1].keys)
	assert.Empty(t, f.requests.Requests(apirecord.Request.IsLoad))
	assert.Empty(t, f.requests.Requests(apirecord.Resource("configmaps")))
	assert.Zero(t, f.requests.Count(apirecord.Verb("create")), "no event's request is passed between replicas")
}

func TestARequestFromAnotherSourceReachesItsOwner(t *testing.T) {
	f := newFleet(t, 12)
	replicas, reconciles := []ctrl.Manager{f.replica(ctrl.Options{}), f.replica(ctrl.Options{})}, make([]tally, 2)
	events := make(chan event.GenericEvent)
	enqueue := handler.Funcs{GenericFunc: func(_ context.Context, e event.GenericEvent, q workqueue.TypedRateLimitingInterface[ctrl.Request]) {
		q.Add(requestFor(e.Object.GetName(), "now"))
		q.Add(requestFor("", e.Object.GetName()))
		q.AddAfter(requestFor(e.Object.GetName(), "later"), time.Millisecond)
	}}
	for i, from := range []chan event.GenericEvent{events, make(chan event.GenericEvent)} {
		b := ctrl.NewControllerManagedBy(replicas[i]).Named("outside").WatchesRawSource(source.Channel(from, enqueue))
		require.NoError(t, withBind(replicas[i], b, counting(&reconciles[i])))
		f.run(replicas[i].Start)
	}
	f.awaitSplit(replicas[0], replicas[1])
	for _, tenant := range f.members {
		events <- event.GenericEvent{Object: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}}}
	}
	for i, mgr := range replicas {
		clustertest.EventuallyEqual(t, 3*len(f.activeIn(mgr)), reconciles[i].keys)
	}
	clustertest.EventuallyEqual(t, 0, func() int { return f.leases("tenantry.io/requests") })
}

func TestWithOwnTenantsOnlyARequestForAnotherReplicaIsLoggedAndCounted(t *testing.T) {
	f := newFleet(t, 12)
	name := "foreign_" + f.home[len(f.home)-13:len(f.home)-5]
	replicas := []ctrl.Manager{f.replica(ctrl.Options{}, ctrlcache.OwnTenantsOnly), f.replica(ctrl.Options{}, ctrlcache.OwnTenantsOnly)}
	for _, mgr := range replicas {
		toAll := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) (requests []ctrl.Request) {
			for _, tenant := range f.members {
				if o.GetName() == "shared" {
					requests = append(requests, requestFor(tenant, "c"))
				}
			}
			return requests
		})
		require.NoError(t, withBind(mgr, onConfigMaps(mgr).Named(name).Watches(&corev1.ConfigMap{}, toAll), counting(&tally{})))
		f.run(mgr.Start)
	}
	f.awaitSplit(replicas[0], replicas[1])
	counted := func() []string { return series("tenantry_foreign_requests_total", name) }
	line := func(n int) []string {
		return []string{fmt.Sprintf("tenantry_foreign_requests_total{controller=%q} %d", name, n)}
	}
	clustertest.EventuallyEqual(t, line(0), counted)

	f.configMap(f.activeIn(replicas[0])[0], "shared")
	clustertest.EventuallyEqual(t, line(len(f.activeIn(replicas[1]))), counted)
	assert.True(t, f.log.has("Dropping a request that another replica owns"))
}

func TestASubscriberOfASharedOperatorReadsOnItsWayInAndOut(t *testing.T) {
	f := newFleet(t, 1)
	mgr, read := f.replica(ctrl.Options{}), make(chan error, 10)
	f.watch(mgr.GetCache(), &corev1.ConfigMap{})
	get := func(tenant tenantry.Tenant) error {
		_, err := f.get(mgr.GetClient(), tenant.Name, "c")
		read <- err
		return nil
	}
	require.NoError(t, f.tenantry(mgr.GetCache()).Subscribe(tenantry.Subscriber{
		Name:   "reader",
		Add:    func(_ context.Context, tenant tenantry.Tenant) error { return get(tenant) },
		Remove: func(_ context.Context, tenant tenantry.Tenant, _ tenantry.Reason) error { return get(tenant) },
	}))
	f.run(mgr.Start)
	assert.NoError(t, clustertest.Receive(t, "Add", read))
	f.tenants.Unlabel(t, f.members[0])
	assert.NoError(t, clustertest.Receive(t, "Remove", read))
}

func TestATenantThatNoReplicaCanLoadIsDegradedAndNamed(t *testing.T) {
	f := newFleet(t, 2)
	f.user.Grant(t, f.members[0], reads("secrets"))
	mgr := f.replica(ctrl.Options{})
	f.watch(mgr.GetCache(), &corev1.Secret{})
	f.run(mgr.Start)
	clustertest.Eventually(t, "the second is degraded", func() bool {
		all := f.tenantry(mgr.GetCache()).Snapshot()
		return len(all) == 2 && !all[0].Degraded && all[1].Degraded
	})
	assert.ErrorContains(t, mgr.GetClient().List(f.patient(), &corev1.SecretList{}), f.members[1])

	f.user.Grant(t, f.members[1], reads("secrets"))
	clustertest.EventuallyNoError(t, func() error { return mgr.GetClient().List(f.patient(), &corev1.SecretList{}) })
	clustertest.Eventually(t, "it recovers", func() bool { return !f.tenantry(mgr.GetCache()).Snapshot()[1].Degraded })
}

func TestAllNamespacesIncludesTheSystemsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	name := f.tenants.CreateOthers(t, 1)[0]
	for _, namespace := range []string{name, "kube-public", "kube-system"} {
		f.configMap(namespace, name, name, "true")
	}
	c, err := ctrlcache.New(tenantry.Options{})(f.config, cache.Options{DefaultNamespaces: map[string]cache.Config{cache.AllNamespaces: {}}})
	require.NoError(t, err)
	assert.Len(t, f.names(f.start(c), client.HasLabels{name}), 3)
}

func TestSilenceAndALeftTenantsErrorAreExplained(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	c := f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))
	clustertest.Eventually(t, "the log says why nothing happens", func() bool { return f.log.has("No namespace is a tenant") })

	tenant := f.tenants.Create(t, 1)[0]
	f.configMap(tenant, "c")
	f.awaitGet(c, tenant, "c", nil)
	f.tenants.Unlabel(t, tenant)
	f.awaitGet(c, tenant, "c", tenantry.ErrNotTenant)
	_, err := f.get(c, tenant, "c")
	assert.ErrorContains(t, err, "ctrlcache.Bind")
}

func TestAChangeThatTheLastOwnerLeftUndoneIsNotStarvedByABusyObject(t *testing.T) {
	f := newFleet(t, 8)
	replicas := []ctrl.Manager{f.replica(ctrl.Options{}), f.replica(ctrl.Options{})}
	var reconciles tally
	for i, r := range []reconcile.Func{
		func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			<-ctx.Done()
			return ctrl.Result{}, nil
		},
		func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			reconciles.add(request.String())
			time.Sleep(time.Millisecond) // its work, during which the others come due
			if request.Name == "c" {
				return ctrl.Result{RequeueAfter: time.Nanosecond, Priority: new(0)}, nil
			}
			return ctrl.Result{}, nil
		},
	} {
		require.NoError(t, withBind(replicas[i], onConfigMaps(replicas[i]), r))
	}
	stopFirst := f.run(replicas[0].Start)
	f.run(replicas[1].Start)
	f.awaitSplit(replicas[0], replicas[1])
	for _, tenant := range f.members {
		f.configMap(tenant, "changed")
		f.awaitGet(replicas[1].GetCache(), tenant, "changed", nil)
	}
	for _, tenant := range f.members {
		_, err := f.env.Admin.CoreV1().ConfigMaps(tenant).Patch(t.Context(), "c", types.MergePatchType, []byte(`{"data":{"a":"b"}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	stopFirst()
	clustertest.EventuallyEqual(t, 2*len(f.members), reconciles.keys)
}
