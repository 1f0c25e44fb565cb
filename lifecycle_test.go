package tenantry_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestOnlyTheFailedSubscriberIsRetried(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	var attempts atomic.Int32
	f.subscribe(j, tenantry.Subscriber{Name: "steady"})
	f.subscribe(j, tenantry.Subscriber{Name: "flaky", Add: func(context.Context, tenantry.Tenant) error {
		if attempts.Add(1) <= 3 {
			return apierrors.NewServiceUnavailable("try later")
		}
		return nil
	}})
	f.start()
	f.awaitPhase(tenantry.PhaseActive, tenant)
	assert.EqualValues(t, 4, attempts.Load())
	assert.Equal(t, []string{"steady add"}, j.of(tenant))
	assert.Empty(t, f.errorsOf(tenant))
}

func TestPartsStartInOrderAndStopInReverse(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	f.putConfigMap(tenant, "a")
	view := f.configMaps(tenantry.ScopeNamespaced)
	record(t, j, view)
	f.subscribe(j, tenantry.Subscriber{Name: "second", After: []string{"first"}})
	f.subscribe(j, tenantry.Subscriber{Name: "first", Remove: func(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
		objects, err := view.List(t.Name)
		j.note(t.Name, "first sees %d while %s", len(objects), f.Snapshot()[0].Phase)
		return err
	}})
	f.subscribe(j, tenantry.Subscriber{Name: "grant", BeforeCaches: true, Add: func(ctx context.Context, t tenantry.Tenant) error {
		j.note(t.Name, "grant add")
		_, err := f.env.Cluster.Grant(ctx, f.user.Name, t.Name, readConfigMaps)
		return err
	}})
	f.start()
	up := []string{"grant add", "first add", "second add", "put a"}
	j.await(t, tenant, up...)
	f.tenants.Unlabel(t, tenant)
	j.await(t, tenant, append(up, "second remove Deselected", "first sees 1 while deregistering", "grant remove Deselected")...)
}

func TestAListedNamespaceWaitsUntilItExists(t *testing.T) {
	t.Parallel()
	f := newFixture(t, clustertest.Shared(t), readNamespaces)
	name := f.tenants.CreateOthers(t, 1)[0] + "-listed"
	f = f.manage(tenantry.Options{Selector: "kubernetes.io/metadata.name in (kube-system,kube-public)", Namespaces: []string{name, "kube-public"}})
	j := &journal{}
	f.subscribe(j, tenantry.Subscriber{Name: "s"})
	f.start()
	assert.Equal(t, tenantry.PhaseDiscovered, f.status(name).Phase)
	assert.Contains(t, f.status(name).Waiting, "created")
	assert.True(t, f.Active("kube-public"))
	assert.False(t, f.Active("kube-system"), "it joins by name only")

	create := func() types.UID {
		ns, err := f.env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		require.NoError(t, err)
		return ns.UID
	}
	create()
	j.await(t, name, "s add")
	// The deletion and the new namespace both happen unseen.
	heal := f.faults.Inject(faults.Status(410), faults.Path("namespaces"))
	f.faults.CutWatches()
	f.tenants.Delete(t, name)
	uid := create()
	heal()
	j.await(t, name, "s add", "s remove Deleted", "s add")
	assert.Equal(t, uid, f.status(name).UID)
}

func TestAStaticListNeedsNoRightOnNamespaces(t *testing.T) {
	t.Parallel()
	f := newFixture(t, clustertest.Shared(t))
	tenants := f.tenants.Create(t, 2)
	f.user.Grant(t, tenants[0], readConfigMaps)
	f.user.Grant(t, tenants[1], readConfigMaps)
	static := f.manage(tenantry.Options{Namespaces: tenants})
	static.configMaps(tenantry.ScopeAuto)
	static.start()
	assert.True(t, static.Active(tenants[0]) && static.Active(tenants[1]))
	assert.Empty(t, static.status(tenants[0]).UID)

	err := f.manage(tenantry.Options{}).Run(t.Context())
	assert.ErrorContains(t, err, "cannot list namespaces")
	assert.True(t, apierrors.IsForbidden(err))
}

func TestALabelChangeResyncsAndLiftsAPermanentFailure(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true}, writeStatus)
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	f.subscribe(j, tenantry.Subscriber{
		Name: "s",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			if j.note(t.Name, "add %q", t.Labels["plan"]); t.Labels["plan"] == "" {
				return tenantry.Permanent(fmt.Errorf("%s has no plan", t.Name))
			}
			return nil
		},
		Resync: func(_ context.Context, t tenantry.Tenant) error {
			j.note(t.Name, "resync %q", t.Labels["plan"])
			return nil
		},
	})
	f.start()
	f.awaitCondition(tenant, component(t), "False Failed s: Add: "+tenant+" has no plan")
	setPlan := func(plan string) {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"plan":%q}}}`, plan)
		_, err := f.env.Admin.CoreV1().Namespaces().Patch(t.Context(), tenant, types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(t, err)
	}
	setPlan("small")
	f.awaitCondition(tenant, component(t), "True Active ")
	setPlan("large")
	j.await(t, tenant, `add ""`, `add "small"`, `resync "large"`)
}

func TestABlockedSubscriberHoldsOnlyItsOwnTenantAndIsNamed(t *testing.T) {
	f := setUp(t, tenantry.Options{Shards: 1, Workers: 1, DrainTimeout: time.Second})
	tenants, j := f.tenants.Create(t, 5), &journal{}
	unblock := make(chan struct{})
	defer close(unblock)
	f.subscribe(j, tenantry.Subscriber{Name: "fine"})
	f.subscribe(j, tenantry.Subscriber{Name: "blocker", Timeout: 200 * time.Millisecond, Add: func(_ context.Context, t tenantry.Tenant) error {
		if t.Name == tenants[0] {
			<-unblock
		}
		return nil
	}})
	stop := f.start()
	f.awaitPhase(tenantry.PhaseActive, tenants[1:]...)
	j.await(t, tenants[0], "fine add")
	assert.True(t, f.status(tenants[0]).Stuck)
	assert.Contains(t, f.errorsOf(tenants[0]), "blocker: Add has not returned")
	assert.Contains(t, f.Ledger(), leak.Entry{Tenant: tenants[0], Owner: "blocker", Kind: leak.Calls, Count: 1, Overdue: true})
	assert.ErrorContains(t, stop(), "blocker in "+tenants[0])
	assert.Contains(t, j.of(tenants[1]), "blocker remove Shutdown")
}

func TestSlowFlippingALabelUnderWritesAlternatesAddsAndRemoves(t *testing.T) {
	f := setUp(t, tenantry.Options{}, readConfigMaps)
	tenant, j := f.tenants.Create(t, 1)[0], &journal{}
	f.subscribe(j, tenantry.Subscriber{Name: "s", BeforeCaches: true})
	views := []*tenantry.View[*corev1.ConfigMap]{f.configMaps(tenantry.ScopeCluster), f.configMaps(tenantry.ScopeNamespaced)}
	record(t, &journal{}, views[0])
	f.start()
	var want []string
	for i := range 500 {
		f.tenants.Unlabel(t, tenant)
		if i%5 == 0 {
			want = append(want, fmt.Sprintf("cm-%03d", i))
			f.putConfigMap(tenant, want[len(want)-1])
		}
		f.tenants.Label(t, tenant)
	}
	// A later tenant shows that every flip has been seen.
	f.awaitPhase(tenantry.PhaseActive, f.tenants.Create(t, 1)...)
	clustertest.Eventually(t, "the tenant is active", func() bool { return f.Active(tenant) })
	for _, view := range views {
		assert.Equal(t, want, names(t, view, tenant))
	}
	calls := j.of(tenant)
	require.Greater(t, len(calls), 2)
	for i, call := range calls {
		require.Equal(t, []string{"s add", "s remove Deselected"}[i%2], call, "call %d", i)
	}
	assert.Equal(t, "s add", calls[len(calls)-1])
}

// ownGoroutines counts the goroutines that run this module's code or an HTTP/2
// request. Connections are left out: their number follows the peak, not the present.
func ownGoroutines() (n int) {
	stacks := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "github.com/tenantry/tenantry") || strings.Contains(stack, "lientStream)") {
			n++
		}
	}
	return n
}

// It counts the process's goroutines, so it is not parallel.
func TestSlowAThousandJoinsAndLeavesLeaveNothingBehind(t *testing.T) {
	env := clustertest.Shared(t)
	leaktest.Check(t)
	f := newFixture(t, env, readNamespaces, readConfigMaps, readSecrets).manage(tenantry.Options{})
	resident, visitors := f.tenants.Create(t, 1), f.tenants.CreateOthers(t, 100)
	for _, tenant := range append(resident, visitors...) {
		f.putConfigMap(tenant, "a")
	}
	events := &journal{}
	record(t, events, f.configMaps(tenantry.ScopeCluster))
	watch[*corev1.Secret](f, tenantry.WatchOptions{Scope: tenantry.ScopeNamespaced})
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Add: func(_ context.Context, t tenantry.Tenant) error {
		t.Go(func(ctx context.Context) { <-ctx.Done() })
		return nil
	}})
	f.start()
	events.await(t, resident[0], "put a")
	clustertest.Eventually(t, "no call is running", func() bool {
		return !slices.ContainsFunc(f.Ledger(), func(e leak.Entry) bool { return e.Kind == leak.Calls })
	})
	goroutines, watches, ledger := ownGoroutines(), f.requests.OpenWatches(), f.Ledger()

	churn := func(joined tenantry.Phase) {
		f.tenants.Label(t, visitors...)
		f.awaitPhase(joined, visitors...)
		f.tenants.Unlabel(t, visitors...)
		f.awaitPhase(tenantry.PhaseRemoved, visitors...)
	}
	checkBaseline := func() {
		clustertest.EventuallyEqual(t, ledger, f.Ledger)
		clustertest.EventuallyEqual(t, watches, func() int { return f.requests.OpenWatches() })
		clustertest.Eventually(t, "goroutines are back where they were", func() bool { return ownGoroutines() <= goroutines })
		clustertest.Eventually(t, "the gate is empty", func() bool {
			inFlight, waiting, _ := extend.Feeds(f.Manager).Gate.Use()
			return inFlight+waiting == 0
		})
	}
	for range 10 {
		churn(tenantry.PhaseActive)
	}
	checkBaseline()

	// And 500 more that leave in mid-sync.
	f.faults.Inject(faults.Hold(nil), faults.Path("secrets"))
	for range 5 {
		churn(tenantry.PhaseRegistering)
	}
	checkBaseline()
}

func TestACallThatIgnoresTheShutdownCostsOthersNoRemove(t *testing.T) {
	f := setUp(t, tenantry.Options{Shards: 1, Workers: 1, DrainTimeout: 4 * time.Second})
	first, j := f.tenants.Create(t, 1)[0], &journal{}
	unblock := make(chan struct{})
	defer close(unblock)
	f.subscribe(j, tenantry.Subscriber{Name: "s", Timeout: time.Hour, Add: func(_ context.Context, t tenantry.Tenant) error {
		if j.note(t.Name, "add"); t.Name != first {
			<-unblock
		}
		return nil
	}})
	stop := f.start()
	second := f.tenants.Create(t, 1)[0]
	j.await(t, second, "add")
	assert.ErrorContains(t, stop(), "s in "+second)
	assert.Equal(t, []string{"add", "s remove Shutdown"}, j.of(first))
}

func TestTheStaticListChangesWhileRunning(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	labelled, plain, j := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0], &journal{}
	f.subscribe(j, tenantry.Subscriber{Name: "s"})
	f.start()
	for _, name := range []string{labelled, plain} {
		added, err := f.AddNamespace(name)
		require.NoError(t, err)
		assert.True(t, added)
	}
	f.awaitPhase(tenantry.PhaseActive, plain)
	assert.NotEmpty(t, f.status(plain).UID)
	assert.True(t, f.RemoveNamespace(labelled) && f.RemoveNamespace(plain))
	assert.False(t, f.RemoveNamespace(plain))
	j.await(t, plain, "s add", "s remove Deselected")
	assert.Equal(t, []string{"s add"}, j.of(labelled), "it still matches the selector")
	_, err := f.AddNamespace("../x")
	assert.ErrorContains(t, err, "bad namespace name")
}
