package tenantry_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

// awaitCondition waits for "status reason message", or for "" to mean none.
func (f *fixture) awaitCondition(namespace, component, want string) {
	f.t.Helper()
	clustertest.EventuallyEqual(f.t, want, func() string {
		ns, err := f.env.Admin.CoreV1().Namespaces().Get(f.t.Context(), namespace, metav1.GetOptions{})
		require.NoError(f.t, err)
		for _, c := range ns.Status.Conditions {
			if string(c.Type) == "tenantry.io/"+component {
				return fmt.Sprintf("%s %s %s", c.Status, c.Reason, c.Message)
			}
		}
		return ""
	})
}

func failWhile(broken *atomic.Bool) func(context.Context, tenantry.Tenant) error {
	return func(context.Context, tenantry.Tenant) error {
		if broken.Load() {
			return errors.New("out of order")
		}
		return nil
	}
}

func TestTheConditionFollowsTheTenant(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true, Resync: 100 * time.Millisecond}, writeStatus)
	f.user.Grant(t, "default", clustertest.Rule("", "events", "create"))
	tenant := f.tenants.Create(t, 1)[0]
	var broken atomic.Bool
	broken.Store(true)
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Add: failWhile(&broken), Resync: failWhile(&broken)})
	f.start()
	f.awaitCondition(tenant, component(t), "False Failed s: Add: out of order")
	clustertest.EventuallyEqual(t, []string{"Warning Failed s: Add: out of order"}, func() (all []string) {
		events, err := f.env.Admin.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + tenant})
		require.NoError(t, err)
		for _, e := range events.Items {
			all = append(all, e.Type+" "+e.Reason+" "+e.Message)
		}
		return all
	})
	broken.Store(false)
	f.awaitCondition(tenant, component(t), "True Active ")
	broken.Store(true)
	f.awaitCondition(tenant, component(t), "False Degraded s: Resync: out of order")
	assert.True(t, f.Active(tenant), "a degraded tenant keeps serving")
	f.tenants.Unlabel(t, tenant)
	f.awaitCondition(tenant, component(t), "")
	assert.Equal(t, 4, f.requests.Count(apirecord.Verb("patch")), "one write per change")
}

func TestARemoveThatFailsAfterTheConditionIsGoneBringsItBack(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true}, writeStatus)
	tenant := f.tenants.Create(t, 1)[0]
	var broken atomic.Bool
	broken.Store(true)
	proceed := make(chan struct{})
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Remove: func(ctx context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return failWhile(&broken)(ctx, t)
	}})
	f.start()
	f.awaitCondition(tenant, component(t), "True Active ")
	f.tenants.Unlabel(t, tenant)
	f.awaitCondition(tenant, component(t), "")
	// The watch shows namespaces in order, so by now it has shown that removal.
	f.awaitCondition(f.tenants.Create(t, 1)[0], component(t), "True Active ")
	close(proceed)
	f.awaitCondition(tenant, component(t), "False Deregistering s: Remove: out of order")
	broken.Store(false)
	f.awaitCondition(tenant, component(t), "")
}

func TestNothingIsKeptOfATenantThatHasLeft(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true}, writeStatus)
	tenant, proceed := f.tenants.Create(t, 1)[0], make(chan struct{})
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Remove: func(ctx context.Context, _ tenantry.Tenant, _ tenantry.Reason) error {
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return nil
	}})
	f.start()
	f.awaitCondition(tenant, component(t), "True Active ")
	f.tenants.Unlabel(t, tenant)
	f.awaitCondition(tenant, component(t), "")
	f.awaitCondition(f.tenants.Create(t, 1)[0], component(t), "True Active ")
	close(proceed)
	clustertest.Eventually(t, "its record is dropped", func() bool {
		_, kept := extend.Discovery(f.Manager).Record(tenant)
		return !kept
	})
}

func TestARestartWritesOnlyToTenantsThatLeftMeanwhile(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true}, writeStatus)
	tenants := f.tenants.Create(t, 10)
	stop := f.start()
	for _, tenant := range tenants {
		f.awaitCondition(tenant, component(t), "True Active ")
	}
	require.NoError(t, stop())
	f.tenants.Unlabel(t, tenants[0])
	f.requests.Reset()

	f = f.manage(tenantry.Options{Name: component(t), Conditions: true})
	stop = f.start()
	f.awaitCondition(tenants[0], component(t), "")
	require.NoError(t, stop())
	assert.Equal(t, 1, f.requests.Count(apirecord.Request.IsWrite))
}

func TestSlowRestoreOfEtcdUndoesAConditionThatTheWatchNeverShowed(t *testing.T) {
	t.Parallel()
	env := clustertest.Own(t)
	f := newFixture(t, env, readNamespaces, writeStatus).manage(tenantry.Options{Name: component(t), Conditions: true})
	tenant := f.tenants.Create(t, 1)[0]
	restore, err := env.Cluster.Backup(t.Context())
	require.NoError(t, err)
	f.faults.Inject(faults.Stall(0), faults.Watches, faults.First(1))
	f.start()
	f.awaitCondition(tenant, component(t), "True Active ")

	require.NoError(t, restore(t.Context()))
	f.faults.CutWatches()
	f.awaitCondition(tenant, component(t), "True Active ")
}

func TestAConditionThatCannotBeWrittenBlocksNothing(t *testing.T) {
	f := setUp(t, tenantry.Options{Name: component(t), Conditions: true})
	tenant := f.tenants.Create(t, 1)[0]
	f.start()
	clustertest.Eventually(t, "a write is refused", func() bool { return f.requests.Count(apirecord.Status(403)) > 0 })
	assert.True(t, f.Active(tenant))
	f.user.Grant(t, "", writeStatus)
	f.awaitCondition(tenant, component(t), "True Active ")
}

func TestRequiresHoldsATenantUntilTheOtherComponentIsActive(t *testing.T) {
	executor := setUp(t, tenantry.Options{Name: "executor", Conditions: true}, writeStatus)
	router := executor.manage(tenantry.Options{Name: "router", Conditions: true, Requires: []string{"executor"}})
	tenant, j := router.tenants.Create(t, 1)[0], &journal{}
	router.subscribe(j, tenantry.Subscriber{Name: "routes"})
	router.start()
	assert.Equal(t, "condition tenantry.io/executor", router.status(tenant).Waiting)

	var broken atomic.Bool
	broken.Store(true)
	executor.subscribe(j, tenantry.Subscriber{Name: "pools", Add: failWhile(&broken)})
	executor.start()
	router.awaitCondition(tenant, "router", "False Registering waiting for condition tenantry.io/executor, which is False (Failed)")
	assert.Empty(t, j.of(tenant))

	broken.Store(false)
	router.awaitCondition(tenant, "router", "True Active ")
	assert.Equal(t, []string{"routes add"}, j.of(tenant))

	executor.subscribe(j, tenantry.Subscriber{Name: "later", Add: func(context.Context, tenantry.Tenant) error { return errors.New("no") }})
	router.awaitCondition(tenant, "executor", "False Degraded later: Add: no")
	assert.True(t, router.Active(tenant), "it gates activation only")
}

// component is a name for this test alone. Two managers of one name would each
// clear the condition from the other's tenants.
func component(t *testing.T) string { return fmt.Sprintf("c%x", xxhash.Sum64String(t.Name())) }
