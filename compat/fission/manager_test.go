package fission_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// It is not parallel, since the environment and the default resolver belong to the process.
func TestEnvironmentGivesTheTenantsAndRedirects(t *testing.T) {
	for variable, value := range map[string]string{
		"FISSION_DEFAULT_NAMESPACE": "default", "FISSION_RESOURCE_NAMESPACES": "a,,b",
		"FISSION_FUNCTION_NAMESPACE": "functions", "FISSION_BUILDER_NAMESPACE": "builders", "ADOPT_EXISTING_RESOURCES": "true",
	} {
		t.Setenv(variable, value)
	}
	c, err := fission.ConfigFromEnv()
	require.NoError(t, err)
	assert.Equal(t, "fission.io/managed=true", c.Selector)
	assert.True(t, c.AdoptExistingResources)

	c.Selector, c.AdoptExistingResources = "", false // a static list alone needs no rights
	m := newManager(t, clustertest.Shared(t).User(t), c)
	run(t, m)
	r := fission.DefaultNSResolver()
	assert.Equal(t, []string{"a", "b", "builders", "default", "functions"}, r.Snapshot())
	assert.Equal(t, []string{"functions", "builders", "a", "a"},
		[]string{r.GetFunctionNS("default"), r.GetBuilderNS("default"), r.GetFunctionNS("a"), r.GetBuilderNS("a")})

	t.Setenv("ADOPT_EXISTING_RESOURCES", "ture")
	_, err = fission.ConfigFromEnv()
	assert.ErrorContains(t, err, `ADOPT_EXISTING_RESOURCES is "ture"`)
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	t.Parallel()
	plain := tenantry.Options{Selector: "a"}
	replicated := tenantry.Options{Name: "x", Selector: "a", Coordination: &tenantry.Coordination{Namespace: "x"}}
	for want, c := range map[string]fission.Config{
		"Config.RemovalStrategy":             {Options: plain, RemovalStrategy: 2},
		"set Coordination, or Alone":         {Options: plain, CleanupOldExecutorObjects: true},
		"explicit Options.Name":              {Options: plain, Accounts: &fission.Accounts{}},
		`bad name "A"`:                       {Options: plain, BuilderNamespace: "A"},
		"set Shards to 1":                    {Options: replicated, FunctionNamespace: "f"},
		`"A" is not the name of a namespace`: {Options: replicated, Accounts: &fission.Accounts{ControlPlaneNamespace: "A"}},
	} {
		_, err := fission.NewNamespaceManager(&rest.Config{Host: "https://127.0.0.1"}, c)
		assert.ErrorContains(t, err, want)
	}
}

func TestResolverAndSubscribersFollowOneList(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	tenants := env.Tenants(t)
	labelled, others := tenants.Create(t, 1)[0], tenants.CreateOthers(t, 2)
	early, late := others[0], others[1]
	var calls journal
	m := newManager(t, env.User(t, readNamespaces), fission.Config{Options: tenantry.Options{Selector: tenants.Selector}}, calls.subscriber())
	r := m.Resolver()
	assert.ErrorContains(t, m.Subscribe(fission.NamespaceSubscriber{Name: "half"}), "needs both AddFunc and RemoveFunc")
	assert.ErrorContains(t, m.BootstrapAndDispatch("Bad", early), `"Bad"`)
	stop := run(t, m)
	awaitResolved(t, m, early, labelled)

	assert.False(t, r.AddNamespace("Bad"))
	assert.False(t, r.AddNamespace(early))
	assert.True(t, r.AddNamespace(late))
	assert.False(t, r.AddNamespace(late))
	awaitResolved(t, m, early, late, labelled)
	assert.Equal(t, []string{"add"}, calls.of(late))

	require.NoError(t, m.DispatchRemove(t.Context(), late))
	assert.Equal(t, []string{"add", "clean"}, calls.of(late))
	assert.False(t, r.RemoveNamespace(late))
	assert.False(t, r.RemoveNamespace(labelled))
	assert.ErrorContains(t, m.DispatchRemove(t.Context(), labelled), "remove its label")
	assert.Equal(t, []string{early, labelled}, r.Snapshot())

	stop()
	assert.Equal(t, []string{"add", "forget"}, calls.of(labelled), "a shutdown cleans nothing up")
	assert.Empty(t, r.Snapshot())
}

func TestResolverLeavesOutAFailedTenantUntilItRecovers(t *testing.T) {
	t.Parallel()
	var healthy atomic.Bool
	m := newManager(t, clustertest.Shared(t).User(t), fission.Config{Options: tenantry.Options{Namespaces: []string{"a"}}},
		onAdd(func(context.Context, tenantry.Tenant) error {
			if !healthy.Load() {
				return errors.New("unwell")
			}
			return nil
		}))
	run(t, m)
	record := m.Snapshot()[0]
	assert.Equal(t, fission.NamespacePhaseFailed, record.Phase)
	assert.Equal(t, fission.NamespacePartStateFailed, record.Parts[0].State)
	assert.Empty(t, m.Resolver().Snapshot())
	healthy.Store(true)
	awaitResolved(t, m, "a")
}

func TestAddingFromASubscriberDoesNotOutlastTheLabel(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	tenants := env.Tenants(t)
	ns := tenants.Create(t, 1)[0]
	m := newManager(t, env.User(t, readNamespaces), fission.Config{Options: tenantry.Options{Selector: tenants.Selector}})
	entered := make(chan struct{}, 2)
	require.NoError(t, m.Subscribe(onAdd(func(ctx context.Context, tenant tenantry.Tenant) error {
		assert.False(t, m.Resolver().AddNamespace(tenant.Name))
		entered <- struct{}{}
		<-ctx.Done()
		assert.False(t, m.Resolver().AddNamespace(tenant.Name), "the label has just gone")
		return nil
	})))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- fission.RunManagedNamespaceWatcher(ctx, m) }()
	defer func() {
		cancel()
		assert.NoError(t, <-done)
	}()
	clustertest.Receive(t, "AddFunc", entered)
	tenants.Unlabel(t, ns)
	clustertest.Eventually(t, "the tenant is removed", func() bool { return len(m.Snapshot()) == 0 })
}

func TestANamespaceCanBeAddedAgainWhileItLeaves(t *testing.T) {
	t.Parallel()
	var calls journal
	release := make(chan struct{})
	slow := onAdd(func(context.Context, tenantry.Tenant) error { return nil })
	slow.RemoveFunc = func(context.Context, tenantry.Tenant, fission.RemovalStrategy) error {
		<-release
		return nil
	}
	m := newManager(t, clustertest.Shared(t).User(t), fission.Config{Options: tenantry.Options{Namespaces: []string{"a"}}}, slow, calls.subscriber())
	run(t, m)
	assert.True(t, m.Resolver().RemoveNamespace("a"))
	assert.Empty(t, m.Resolver().Snapshot())
	assert.True(t, m.Resolver().AddNamespace("a"))
	close(release)
	awaitResolved(t, m, "a")
	assert.Equal(t, []string{"add", "clean", "add"}, calls.of("a"))
}
