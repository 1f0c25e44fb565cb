package ctrlcache_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A fleet makes the replicas of one operator.
type fleet struct {
	*fixture
	home    string
	members []string // of its tenants, each with a ConfigMap "c"
}

func newFleet(t *testing.T, tenants int) *fleet {
	t.Parallel()
	f := &fleet{fixture: newFixture(t, "configmaps")}
	f.home, f.members = f.tenants.CreateOthers(t, 1)[0], f.tenants.Create(t, tenants)
	f.user.Grant(t, f.home, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
	for _, name := range f.members {
		f.configMap(name, "c")
	}
	return f
}

func (f *fleet) replica(options ctrl.Options, more ...ctrlcache.Option) ctrl.Manager {
	options.NewCache = ctrlcache.New(tenantry.Options{
		Selector: f.tenants.Selector, Shards: 2, DrainTimeout: clustertest.Timeout, Coordination: &tenantry.Coordination{Namespace: f.home, LeaseDuration: time.Minute},
		Logger: f.log.logger(),
	}, more...)
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	mgr, err := ctrl.NewManager(f.config, options)
	require.NoError(f, err)
	return mgr
}

func (f *fleet) activeIn(mgr ctrl.Manager) []string {
	return slices.DeleteFunc(slices.Clone(f.members), func(name string) bool { return !f.tenantry(mgr.GetCache()).Active(name) })
}

func (f *fleet) awaitSplit(first, second ctrl.Manager) {
	clustertest.Eventually(f, "both have tenants", func() bool {
		return len(f.activeIn(second)) > 0 && len(f.activeIn(first))+len(f.activeIn(second)) == len(f.members)
	})
}

func TestAHandOverWaitsForTheReconcileAndTheNextOwnerReconcilesAll(t *testing.T) {
	f := newFleet(t, 24)
	options := ctrl.Options{}
	options.Controller.MaxConcurrentReconciles = len(f.members)
	first, second := f.replica(options), f.replica(options)
	var running, cancelled, returned, taken tally
	release := make(chan struct{})
	require.NoError(t, withBind(first, onConfigMaps(first), func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		running.add(request.Namespace)
		<-ctx.Done()
		cancelled.add(request.Namespace)
		<-release
		returned.add(request.Namespace)
		return ctrl.Result{}, ctx.Err()
	}))
	require.NoError(t, withBind(second, onConfigMaps(second), func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		assert.Equal(t, 1, returned.of(request.Namespace), "the first replica's Reconcile has returned")
		taken.add(request.Namespace)
		return ctrl.Result{}, nil
	}))
	stopFirst := f.run(first.Start)
	clustertest.EventuallyEqual(t, len(f.members), running.keys)

	f.run(second.Start)
	clustertest.Eventually(t, "the contexts of the tenants that move have ended", func() bool { return cancelled.keys() > 0 })
	assert.Empty(t, f.activeIn(second))
	close(release)
	f.awaitSplit(first, second)
	clustertest.EventuallyEqual(t, len(f.activeIn(second)), taken.keys)
	assert.Equal(t, len(f.activeIn(second)), cancelled.keys(), "the tenants that stay notice nothing")

	stopFirst()
	clustertest.EventuallyEqual(t, len(f.members), taken.keys)
}

func TestAClusterScopedRequestRunsOnOneReplicaAndMovesWithItsShard(t *testing.T) {
	f := newFleet(t, 24)
	ours, err := predicate.LabelSelectorPredicate(metav1.LabelSelector{MatchLabels: f.tenants.Labels})
	require.NoError(t, err)
	replicas, reconciles := []ctrl.Manager{f.replica(ctrl.Options{}), f.replica(ctrl.Options{})}, make([]tally, 2)
	var stops []func()
	for i, mgr := range replicas {
		b := ctrl.NewControllerManagedBy(mgr).For(&corev1.Namespace{}, builder.WithPredicates(ours))
		require.NoError(t, withBind(mgr, b, func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			reconciles[i].add(request.Name)
			return ctrl.Result{}, nil
		}))
		stops = append(stops, f.run(mgr.Start))
	}
	f.awaitSplit(replicas[0], replicas[1])

	later := f.tenants.Create(t, 24)
	for _, name := range later {
		clustertest.Eventually(t, name+" is reconciled", func() bool { return reconciles[0].of(name)+reconciles[1].of(name) > 0 })
	}
	for _, name := range later {
		assert.Equal(t, 1, reconciles[0].of(name)+reconciles[1].of(name), name)
	}
	stops[0]()
	clustertest.EventuallyEqual(t, len(f.members)+len(later), reconciles[1].keys)
}

func TestWithOwnTenantsOnlyNoReadPassesAPartOffAsAll(t *testing.T) {
	f := newFleet(t, 24)
	f.configMap(f.home, "c")
	f.user.Grant(t, "", clustertest.Rule("", "configmaps", "get"))
	first, second := f.replica(ctrl.Options{}, ctrlcache.OwnTenantsOnly), f.replica(ctrl.Options{}, ctrlcache.OwnTenantsOnly)
	for _, mgr := range []ctrl.Manager{first, second} {
		f.watch(mgr.GetCache(), &corev1.ConfigMap{})
		f.run(mgr.Start)
	}
	f.awaitSplit(first, second)
	elsewhere := f.activeIn(second)[0]

	_, err := f.get(first.GetClient(), elsewhere, "c")
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	assert.ErrorContains(t, err, "AnyTenant")
	assert.ErrorContains(t, first.GetClient().List(t.Context(), &corev1.ConfigMapList{}), "ThisReplica")
	assert.Len(t, f.names(first.GetClient(), ctrlcache.ThisReplica), len(f.activeIn(first)))

	reader, err := ctrlcache.AnyTenant(first)
	require.NoError(t, err)
	_, err = f.get(reader, elsewhere, "c")
	assert.NoError(t, err)
	_, err = f.get(reader, f.home, "c")
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	assert.Len(t, f.names(reader, client.InNamespace(elsewhere)), 1)
	assert.Len(t, f.names(reader), len(f.members))
}

func TestAControllerThatWouldDoAPartOfTheWorkIsRefused(t *testing.T) {
	nothing := reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })
	for name, complete := range map[string]func(ctrl.Manager) error{
		"plain":      func(mgr ctrl.Manager) error { return onConfigMaps(mgr).Complete(nothing) },
		"Bind alone": func(mgr ctrl.Manager) error { return onConfigMaps(mgr).Complete(ctrlcache.Bind(mgr, nothing)) },
		"ControllerOptions alone": func(mgr ctrl.Manager) error {
			return onConfigMaps(mgr).WithOptions(ctrlcache.ControllerOptions(mgr)).Complete(nothing)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1)
			var more []ctrlcache.Option
			if name == "plain" { // it sees every tenant otherwise
				more = append(more, ctrlcache.OwnTenantsOnly)
			}
			mgr := f.replica(ctrl.Options{}, more...)
			require.NoError(t, complete(mgr))
			assert.Regexp(t, "ctrlcache.Bind and .*ctrlcache.ControllerOptions", mgr.Start(f.patient()))
		})
	}
}

func TestALeaderOnlyControllerWorksBesideSharedOnes(t *testing.T) {
	f := newFleet(t, 24)
	f.user.Grant(t, f.home, clustertest.Rule("", "events", "create"))
	var led, shared [2]tally
	for i := range 2 {
		mgr := f.replica(ctrl.Options{LeaderElection: true, LeaderElectionNamespace: f.home, LeaderElectionID: "leader"})
		count := func(into *tally) reconcile.Func {
			return func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
				into.add(request.Namespace)
				return ctrl.Result{}, nil
			}
		}
		require.NoError(t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(count(&led[i])))
		require.NoError(t, withBind(mgr, onConfigMaps(mgr), count(&shared[i])))
		f.run(mgr.Start)
	}
	clustertest.Eventually(t, "the leader has seen all, and both replicas some", func() bool {
		return max(led[0].keys(), led[1].keys()) == len(f.members) && shared[0].keys() > 0 && shared[1].keys() > 0
	})
	assert.Zero(t, min(led[0].keys(), led[1].keys()))
}

func TestBindOnAnotherCacheEndsTheManager(t *testing.T) {
	f := newFixture(t)
	options := ctrl.Options{}
	options.Metrics.BindAddress = "0"
	mgr, err := ctrl.NewManager(f.config, options)
	require.NoError(t, err)
	ctrlcache.Bind(mgr, reconcile.Func(nil))
	assert.ErrorContains(t, mgr.Start(f.patient()), "NewCache")
}
