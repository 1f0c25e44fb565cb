package tenantry_test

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

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/shard"
)

func TestStandingFollowsATenantOut(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	tenant, other := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	finish := make(chan struct{})
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "slow", Remove: func(ctx context.Context, _ tenantry.Tenant, _ tenantry.Reason) error {
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return nil
	}})
	assert.Zero(t, f.Standing(tenant))
	stop := f.start()
	assert.Equal(t, tenantry.Standing{Owned: true, Selected: true, Member: true}, f.Standing(tenant))
	assert.Equal(t, tenantry.Standing{Owned: true}, f.Standing(other))

	f.tenants.Unlabel(t, tenant)
	f.awaitPhase(tenantry.PhaseDeregistering, tenant)
	assert.Equal(t, tenantry.Standing{Owned: true, Member: true}, f.Standing(tenant))
	close(finish)
	f.awaitPhase(tenantry.PhaseRemoved, tenant)
	assert.Equal(t, tenantry.Standing{Owned: true}, f.Standing(tenant))
	require.NoError(t, stop())
	assert.Zero(t, f.Standing(tenant))
}

func TestSelectsAsksOnlyTheSelector(t *testing.T) {
	f := setUp(t, tenantry.Options{Selector: "tier in (a,b)", Namespaces: []string{"listed"}})
	matching := map[string]string{"tier": "a"}
	assert.True(t, f.Selects("team", matching))
	assert.False(t, f.Selects("team", map[string]string{"tier": "c"}))
	assert.False(t, f.Selects("kube-system", matching))
	assert.False(t, f.Selects("listed", nil))
	assert.False(t, f.manage(tenantry.Options{Namespaces: []string{"listed"}}).Selects("listed", matching))
}

func TestAShutdownWaitsForAHold(t *testing.T) {
	f := setUp(t, tenantry.Options{})
	_, _, ok := f.Hold("any")
	assert.False(t, ok, "before Run")
	services := make(chan context.Context, 1)
	f.Go(func(ctx context.Context) { services <- ctx })
	tenant := f.tenants.Create(t, 1)[0]
	stop := f.start()
	running := clustertest.Receive(t, "the goroutine", services)

	ctx, done, ok := f.Hold("any")
	require.True(t, ok)
	require.NoError(t, ctx.Err())
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	clustertest.Receive(t, "the end of the hold's context", ctx.Done())
	f.awaitPhase(tenantry.PhaseRemoved, tenant)
	_, err := tenantry.List[*corev1.Namespace](running, f.Manager, "", tenantry.WatchOptions{FieldSelector: "metadata.name=default"})
	assert.NoError(t, err, "the connections outlast the hold")
	assert.Empty(t, stopped)
	_, _, ok = f.Hold("any")
	assert.False(t, ok, "during the shutdown")

	done()
	done()
	assert.NoError(t, clustertest.Receive(t, "the end of Run", stopped))
}

func TestAcquiredComesBeforeTheShardsTenants(t *testing.T) {
	const shards = 3
	f, j := setUp(t, tenantry.Options{Shards: shards}), &journal{}
	want := [shards][]string{{"acquired"}, {"acquired"}, {"acquired"}}
	for _, tenant := range f.tenants.Create(t, 5) {
		index := shard.Of(tenant, shards)
		want[index] = append(want[index], "add")
	}
	f.subscribe(&journal{}, tenantry.Subscriber{
		Name:     "s",
		Acquired: func(index int) { j.note(fmt.Sprint(index), "acquired") },
		Add: func(_ context.Context, tenant tenantry.Tenant) error {
			assert.Equal(t, shard.Of(tenant.Name, shards), tenant.Shard)
			j.note(fmt.Sprint(tenant.Shard), "add")
			return nil
		},
	})
	f.start()
	for index := range shards {
		assert.Equal(t, want[index], j.of(fmt.Sprint(index)))
	}
}

func TestConfirmFailsOnceTheLeaseIsAnothers(t *testing.T) {
	f := setUp(t, tenantry.Options{}, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
	require.NoError(t, f.Confirm(t.Context(), tenantry.Tenant{Name: "any"}), "without Coordination")

	home := f.tenants.CreateOthers(t, 1)[0]
	f.tenants.Create(t, 1)
	f = f.manage(tenantry.Options{Shards: 1, Coordination: &tenantry.Coordination{Namespace: home, LeaseDuration: 6 * time.Second}})
	added := make(chan tenantry.Tenant, 1)
	f.subscribe(&journal{}, tenantry.Subscriber{Name: "s", Add: func(_ context.Context, t tenantry.Tenant) error {
		select {
		case added <- t:
		default:
		}
		return nil
	}})
	f.start()
	tenant := clustertest.Receive(t, "Add", added)
	require.NoError(t, f.Confirm(t.Context(), tenant))
	earlier := tenant
	earlier.Epoch--
	assert.ErrorContains(t, f.Confirm(t.Context(), earlier), "has ended")

	_, err := f.env.Admin.CoordinationV1().Leases(home).Patch(t.Context(), "tenantry-shard-0", types.MergePatchType,
		[]byte(`{"spec":{"holderIdentity":"another"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	assert.Error(t, f.Confirm(t.Context(), tenant))
}
