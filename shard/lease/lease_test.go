package lease_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func statusWrites(replicas ...*replica) (n int) {
	for _, r := range replicas {
		n += r.requests.Count(apirecord.Resource("namespaces"), apirecord.Request.IsWrite, apirecord.Status(http.StatusOK))
	}
	return n
}

func TestReplicasShareEvenlyAndConditionsDoNotFlap(t *testing.T) {
	t.Parallel()
	// The Leases outlast the test, so every move here is a hand-over.
	f := newFleet(t, clustertest.Shared(t), 10*time.Minute)
	start := func(name string) *replica { return f.run(f.prepare(name, tenantry.Options{Conditions: true})) }
	a := start("a")
	assert.Equal(t, 16, a.shards(), "a lone replica is ready when it serves")
	clustertest.EventuallyEqual(t, len(f.tenants), func() int { return statusWrites(a) })
	b := start("b")
	f.awaitShares([]*replica{a, b}, 8, 8)
	c := start("c")
	f.awaitShares([]*replica{a, b, c}, 5, 5, 6)
	for _, tenant := range f.tenants {
		assert.Regexp(t, `^a add(, a Moved, b add)?(, [ab] Moved, c add)?$`, f.historyOf(tenant))
	}
	require.NoError(t, a.stop())
	f.awaitShares([]*replica{b, c}, 8, 8)
	for _, tenant := range f.tenants {
		assert.NotRegexp(t, `c Moved|Moved, a add`, f.historyOf(tenant))
	}
	assert.Equal(t, len(f.tenants), statusWrites(a, b, c))
	assert.Len(t, f.leases(), 1+2+16)
}

func TestAHandOverOutlastsAFailingOrSlowRelease(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault faults.Fault
		times int
	}{
		"failing": {faults.Status(http.StatusServiceUnavailable), 4},
		"slow":    {faults.Delay(3 * time.Second), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The Lease outlasts the test, so only a release can move the shard.
			f := newFleet(t, clustertest.Shared(t), 10*time.Minute)
			a := f.run(f.prepare("a", tenantry.Options{Shards: 2}))
			a.faults.Inject(c.fault, faults.Path("-shard-"), faults.First(c.times))
			b := f.run(f.prepare("b", tenantry.Options{Shards: 2}))
			f.awaitShares([]*replica{a, b}, 1, 1)
			assert.Equal(t, c.times, a.faults.Injected())
		})
	}
}

func TestAShutdownDoesNotWaitForAReleaseThatFails(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), 10*time.Minute)
	a := f.run(f.prepare("a", tenantry.Options{Shards: 2}))
	a.faults.Inject(faults.Hold(nil), faults.Path("-shard-"))
	f.run(f.prepare("b", tenantry.Options{Shards: 2}))
	clustertest.Eventually(t, "the release has begun", func() bool { return a.faults.Injected() > 0 })
	stopped := make(chan error, 1)
	go func() { stopped <- a.stop() }()
	assert.NoError(t, clustertest.Receive(t, "the end of Run", stopped))
}

// blockHandlers gives each tenant an object, and r a handler that ignores its
// context until release is called.
func blockHandlers(f *fleet, r *replica) (entered *sync.WaitGroup, release func()) {
	entered, gate := &sync.WaitGroup{}, make(chan struct{})
	for _, tenant := range f.tenants {
		entered.Add(1)
		_, err := f.env.Admin.CoreV1().ConfigMaps(tenant).Create(f.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		require.NoError(f.t, err)
	}
	view, err := tenantry.Watch[*corev1.ConfigMap](r.Manager, tenantry.WatchOptions{})
	require.NoError(f.t, err)
	_, err = view.Handle("slow", func(context.Context, tenantry.Event[*corev1.ConfigMap]) error {
		select {
		case <-gate:
		default:
			entered.Done()
			<-gate
		}
		return nil
	})
	require.NoError(f.t, err)
	return entered, sync.OnceFunc(func() { close(gate) })
}

func TestATenantMovesOnlyAfterItsHandlersFinish(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), 15*time.Second)
	a := f.prepare("a", tenantry.Options{Shards: 2, Workers: 24, DrainTimeout: time.Minute})
	entered, release := blockHandlers(f, a)
	defer release()
	f.run(a)
	entered.Wait()
	b := f.run(f.prepare("b", tenantry.Options{Shards: 2}))
	clustertest.EventuallyEqual(t, 1, a.shards)
	renewals := a.requests.Count(apirecord.Verb("update"))
	clustertest.Eventually(t, "a goes on renewing", func() bool { return a.requests.Count(apirecord.Verb("update")) >= renewals+4 })
	assert.Zero(t, b.shards())
	release()
	f.awaitShares([]*replica{a, b}, 1, 1)
	for _, e := range a.Ledger() {
		assert.False(t, b.Active(e.Tenant), "a still holds %s", e)
	}
}

func TestACallThatNeverReturnsDelaysTheHandOverAndIsNamed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), short)
	a := f.prepare("a", tenantry.Options{Shards: 2, Workers: 24, DrainTimeout: 2 * time.Second})
	entered, release := blockHandlers(f, a)
	defer release()
	f.run(a)
	entered.Wait()
	f.mu.Lock()
	clear(f.workers) // the overlap with a call that ignores cancellation is the point here
	f.mu.Unlock()
	b := f.run(f.prepare("b", tenantry.Options{Shards: 2}))
	f.awaitShares([]*replica{a, b}, 1, 1)
	assert.True(t, f.logged(a, "overstays", "slow in "))
}

func TestAReplicaThatCannotRenewStopsBeforeAPeerStarts(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), short)
	a, b := f.start("a"), f.start("b")
	f.awaitShares([]*replica{a, b}, 8, 8)
	late := make(chan struct{})
	a.faults.Inject(faults.Hold(late), faults.Path("leases"))
	a.faults.CutWatches(faults.Path("leases"))
	f.awaitShares([]*replica{a, b}, 0, 16)
	close(late)
	f.awaitShares([]*replica{a, b}, 8, 8)
}

func TestAShutdownEndsWithTheLeaseIfThatCannotBeRenewed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), short)
	a := f.prepare("a", tenantry.Options{Shards: 1, DrainTimeout: time.Hour})
	removing, cancelled := make(chan struct{}, len(f.tenants)), make(chan struct{}, len(f.tenants))
	require.NoError(t, a.Subscribe(tenantry.Subscriber{
		Name: "patient", Timeout: time.Hour,
		Add: func(context.Context, tenantry.Tenant) error { return nil },
		Remove: func(ctx context.Context, _ tenantry.Tenant, _ tenantry.Reason) error {
			removing <- struct{}{}
			<-ctx.Done()
			cancelled <- struct{}{}
			return nil
		},
	}))
	f.awaitShares([]*replica{f.run(a)}, 1)
	go func() { assert.NoError(t, a.stop()) }()
	clustertest.Receive(t, "the first Remove", removing)
	a.faults.Inject(faults.Cut, faults.Path("leases"))
	for range f.tenants {
		clustertest.Receive(t, "a Remove to be cancelled", cancelled)
	}
}

func TestADeletedLeaseRestsBeforeAnyoneWorks(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), short)
	a, b := f.start("a"), f.start("b")
	f.awaitShares([]*replica{a, b}, 8, 8)
	// a does not learn of it, and works on until its renewals are overdue.
	heal := a.faults.Inject(faults.Cut, faults.Path("leases"))
	a.faults.CutWatches(faults.Path("leases"))
	require.NoError(t, f.env.Admin.CoordinationV1().Leases(f.namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	f.awaitShares([]*replica{a, b}, 0, 16)
	heal()
	f.awaitShares([]*replica{a, b}, 8, 8)
	assert.Contains(t, f.leases(), "layout")
}

func TestAnotherNumberOfShardsWaitsUntilAllAreFree(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), 10*time.Minute)
	old := f.start("old")
	fewer := f.run(f.prepare("fewer", tenantry.Options{Shards: 3}))
	f.awaitShares([]*replica{old, fewer}, 0, 16)
	assert.True(t, f.logged(fewer, "Waiting for the replicas with 16 shards"))
	require.NoError(t, old.stop())
	f.awaitShares([]*replica{fewer}, 3)
	assert.Len(t, f.leases(), 1+1+3)

	more := f.run(f.prepare("more", tenantry.Options{Shards: 5}))
	require.NoError(t, fewer.stop())
	f.awaitShares([]*replica{more}, 5)
}

func TestSlowAnOutageStopsTheWorkAndItResumes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Own(t), short)
	a, b := f.run(f.prepare("a", tenantry.Options{Conditions: true})), f.run(f.prepare("b", tenantry.Options{Conditions: true}))
	f.awaitShares([]*replica{a, b}, 8, 8)
	clustertest.Eventually(t, "every condition is written", func() bool {
		list, err := f.env.Admin.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{LabelSelector: f.set.Selector})
		require.NoError(t, err)
		return !slices.ContainsFunc(list.Items, func(ns corev1.Namespace) bool { return len(ns.Status.Conditions) == 0 })
	})
	f.env.Cluster.KillAPIServer()
	clustertest.Eventually(t, "the work stops", func() bool { return len(a.Snapshot())+len(b.Snapshot()) == 0 })
	assert.True(t, strings.HasSuffix(f.historyOf(f.tenants[0]), "Moved"))
	before := statusWrites(a, b)
	require.NoError(t, f.env.Cluster.StartAPIServer(t.Context()))
	f.awaitShares([]*replica{a, b}, 8, 8)
	assert.Equal(t, before, statusWrites(a, b))
}

func TestMissingRightsOnLeasesAreNamed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), short)
	f.namespace += "-absent"
	err := f.prepare("a", tenantry.Options{}).Run(t.Context())
	assert.ErrorContains(t, err, `Coordination needs the namespace "`+f.namespace)
}

func TestOneRefusalAfterOtherFaultsDoesNotEndTheStart(t *testing.T) {
	t.Parallel()
	f := newFleet(t, clustertest.Shared(t), time.Minute)
	a := f.prepare("a", tenantry.Options{})
	lists := func(req *http.Request) bool { return faults.Reads(req) && strings.HasSuffix(req.URL.Path, "/leases") }
	a.faults.Inject(faults.Status(http.StatusServiceUnavailable), lists, faults.First(5))
	a.faults.Inject(faults.Status(http.StatusForbidden), lists, faults.First(1))
	f.awaitShares([]*replica{f.run(a)}, 16)
	assert.Equal(t, 6, a.faults.Injected())
}
