package fission_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// withAccounts returns a config, and a function that grants just the rights that the daemon names for it.
func withAccounts(t *testing.T, tenants *clustertest.Tenants) (c fission.Config, grant func(*clustertest.User)) {
	home := tenants.CreateOthers(t, 1)[0]
	daemon, err := config.Parse("c.yaml", fmt.Appendf(nil, "{preset: fission, name: %s, conditions: false, provision: {namespace: %[1]s}}", home))
	require.NoError(t, err)
	c = fission.Config{Options: tenantry.Options{Name: home, Selector: tenants.Selector}, Accounts: &fission.Accounts{RecordNamespace: home}}
	return c, func(user *clustertest.User) {
		for namespace, rules := range rights.For(daemon, nil).ByNamespace() {
			user.Grant(t, namespace, rules...)
		}
	}
}

func TestStrategyDecidesWhetherAccountsGoAndHelmsStayUntouched(t *testing.T) {
	t.Parallel()
	for call, strategy := range map[string]fission.RemovalStrategy{"clean": fission.DispatchRemove, "forget": fission.TrackOnly} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			env, ctx := clustertest.Shared(t), t.Context()
			tenants, user := env.Tenants(t), env.User(t)
			labelled, static := tenants.Create(t, 1)[0], tenants.CreateOthers(t, 1)[0]
			helms, err := env.Admin.CoreV1().ServiceAccounts(static).Create(ctx,
				&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "fission-fetcher"}}, metav1.CreateOptions{FieldManager: "helm"})
			require.NoError(t, err)
			const owned, kept = "tenantry.io/owner", "tenantry.io/kept"
			count := func(label, ns string) int {
				ours := metav1.ListOptions{LabelSelector: label}
				accounts, err := env.Admin.CoreV1().ServiceAccounts(ns).List(ctx, ours)
				require.NoError(t, err)
				roles, err := env.Admin.RbacV1().Roles(ns).List(ctx, ours)
				require.NoError(t, err)
				bindings, err := env.Admin.RbacV1().RoleBindings(ns).List(ctx, ours)
				require.NoError(t, err)
				return len(accounts.Items) + len(roles.Items) + len(bindings.Items)
			}

			c, grant := withAccounts(t, tenants)
			grant(user)
			c.Namespaces, c.RemovalStrategy = []string{static}, strategy
			var calls journal
			m := newManager(t, user, c, calls.subscriber())
			require.NoError(t, m.Subscribe(onAdd(func(ctx context.Context, t tenantry.Tenant) error { return m.EnsureNamespaceSA(ctx, t.Name) })))
			run(t, m)
			awaitResolved(t, m, labelled, static)
			assert.Equal(t, 6, count(owned, labelled))
			assert.Equal(t, 5, count(owned, static))

			tenants.Unlabel(t, labelled)
			require.NoError(t, m.DispatchRemove(ctx, static))
			clustertest.Eventually(t, "both are removed", func() bool { return len(m.Snapshot()) == 0 })
			assert.Equal(t, []string{"add", call}, calls.of(labelled))
			assert.Zero(t, count(owned, labelled)+count(owned, static))
			assert.Equal(t, map[string]int{"clean": 0, "forget": 11}[call], count(kept, labelled)+count(kept, static))
			assert.ErrorIs(t, m.EnsureNamespaceSA(ctx, labelled), tenantry.ErrNotTenant)
			after, err := env.Admin.CoreV1().ServiceAccounts(static).Get(ctx, helms.Name, metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, helms, after)
		})
	}
}

func TestEnsureNamespaceSAGivesTheCauseUntilItIsFixed(t *testing.T) {
	t.Parallel()
	env, ctx := clustertest.Shared(t), t.Context()
	tenants, user := env.Tenants(t), env.User(t, readNamespaces)
	ns := tenants.Create(t, 1)[0]
	c, grant := withAccounts(t, tenants)
	assert.ErrorContains(t, newManager(t, user, fission.Config{Options: c.Options}).EnsureNamespaceSA(ctx, ns), "needs Config.Accounts")

	m := newManager(t, user, c)
	run(t, m)
	assert.ErrorContains(t, m.EnsureNamespaceSA(ctx, ns), "forbidden")
	grant(user)
	clustertest.EventuallyNoError(t, func() error { return m.EnsureNamespaceSA(ctx, ns) })
	_, err := env.Admin.CoreV1().ServiceAccounts(ns).Get(ctx, "fission-builder", metav1.GetOptions{})
	assert.NoError(t, err)
}
