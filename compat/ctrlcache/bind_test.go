package ctrlcache_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A tally counts by key, for any goroutine.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[key]++
}

func (t *tally) of(key string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[key]
}

func (t *tally) keys() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.counts)
}

// A wrapper completes a controller in one of the two ways.
type wrapper func(ctrl.Manager, *builder.Builder, reconcile.Func) error

func withBind(mgr ctrl.Manager, b *builder.Builder, r reconcile.Func) error {
	return b.WithOptions(ctrlcache.ControllerOptions(mgr)).Complete(ctrlcache.Bind(mgr, r))
}

func inBothWays(t *testing.T, test func(*testing.T, wrapper)) {
	t.Parallel()
	for name, wrap := range map[string]wrapper{
		"Bind": withBind,
		"Reconciler": func(_ ctrl.Manager, b *builder.Builder, r reconcile.Func) error {
			return b.Complete(ctrlcache.Reconciler[reconcile.Request](r))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, wrap)
		})
	}
}

func onConfigMaps(mgr ctrl.Manager) *builder.Builder {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{})
}

func TestANamespaceControllerFillsEveryNewTenant(t *testing.T) {
	inBothWays(t, func(t *testing.T, wrap wrapper) {
		f := newFixture(t, "configmaps")
		mgr := f.manager()
		ours, err := predicate.LabelSelectorPredicate(metav1.LabelSelector{MatchLabels: f.tenants.Labels})
		require.NoError(t, err)
		var filled tally
		require.NoError(t, wrap(mgr, ctrl.NewControllerManagedBy(mgr).For(&corev1.Namespace{}, builder.WithPredicates(ours)),
			func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
				err := mgr.GetClient().Get(ctx, client.ObjectKey{Namespace: request.Name, Name: "settings"}, &corev1.ConfigMap{})
				if apierrors.IsNotFound(err) {
					filled.add(request.Name)
				}
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}))
		f.run(mgr.Start)
		f.tenants.Create(t, 1)
		clustertest.EventuallyEqual(t, 1, filled.keys)
		f.tenants.Create(t, 40)
		clustertest.EventuallyEqual(t, 41, filled.keys)
	})
}

func TestAReadOfAnotherNamespaceIsRetried(t *testing.T) {
	inBothWays(t, func(t *testing.T, wrap wrapper) {
		f := newFixture(t, "configmaps")
		tenant, other := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
		f.configMap(tenant, "plain")
		f.configMap(tenant, "joined")
		mgr := f.manager()
		var tries tally
		require.NoError(t, wrap(mgr, onConfigMaps(mgr), func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			tries.add(request.Name)
			err := mgr.GetClient().Get(ctx, client.ObjectKey{Namespace: other, Name: "x"}, &corev1.ConfigMap{})
			assert.ErrorIs(t, err, tenantry.ErrNotTenant)
			if request.Name == "joined" {
				err = errors.Join(errors.New("a write failed"), err)
			}
			return ctrl.Result{}, err
		}))
		f.run(mgr.Start)
		clustertest.Eventually(t, "both are retried", func() bool { return tries.of("plain") >= 3 && tries.of("joined") >= 3 })
	})
}

func TestOnlyTheRequestOfATenantThatLeftIsDropped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	leaver, stranger := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	c := f.start(f.watch(f.cache(cache.Options{}), &corev1.ConfigMap{}))
	f.tenants.Unlabel(t, leaver)
	clustertest.Eventually(t, "it has left", func() bool { return !f.tenantry(c).Standing(leaver).Member })

	reconcileReading := func(own string, read ...string) (ctrl.Result, error) {
		return ctrlcache.Reconciler[reconcile.Request](reconcile.Func(func(context.Context, ctrl.Request) (_ ctrl.Result, errs error) {
			for _, namespace := range read {
				_, err := f.get(c, namespace, "x")
				errs = errors.Join(errs, err)
			}
			return ctrl.Result{}, errs
		})).Reconcile(t.Context(), ctrl.Request{NamespacedName: client.ObjectKey{Namespace: own, Name: "x"}})
	}
	result, err := reconcileReading(leaver, stranger, leaver)
	assert.NoError(t, err)
	assert.Zero(t, result)

	result, err = reconcileReading(stranger, stranger)
	assert.NoError(t, err)
	assert.Positive(t, result.RequeueAfter, "discovery may be behind")

	for _, own := range []string{stranger, ""} {
		_, err = reconcileReading(own, leaver)
		assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	}
}

func TestEveryObjectOfADeletedTenantIsCleanedUp(t *testing.T) {
	inBothWays(t, func(t *testing.T, wrap wrapper) {
		f := newFixture(t, "configmaps")
		tenant := f.tenants.Create(t, 1)[0]
		for i := range 20 {
			f.configMap(tenant, fmt.Sprint("c", i))
		}
		mgr, gone := f.manager(), make(chan struct{})
		var seen, cleaned tally
		require.NoError(t, wrap(mgr, onConfigMaps(mgr), func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			err := mgr.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{})
			if !apierrors.IsNotFound(err) {
				seen.add(request.Name)
				return ctrl.Result{}, err
			}
			select { // the outside system is slower than the namespace's deletion
			case <-gone:
				cleaned.add(request.Name)
			case <-ctx.Done():
			}
			return ctrl.Result{}, ctx.Err()
		}))
		f.run(mgr.Start)
		clustertest.EventuallyEqual(t, 20, seen.keys)
		f.tenants.Delete(t, tenant)
		clustertest.Eventually(t, "it has left", func() bool { return !f.tenantry(mgr.GetCache()).Standing(tenant).Member })
		close(gone)
		clustertest.EventuallyEqual(t, 20, cleaned.keys)

		_, err := f.env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}}, metav1.CreateOptions{})
		require.NoError(t, err)
		f.awaitGet(mgr.GetCache(), tenant, "c0", tenantry.ErrNotTenant)
	})
}

func TestLeavingEndsTheReconcileDropsTheQueueAndMakesTheLastCalls(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps") // with no right to Leases, which holds nothing up
	names := f.tenants.Create(t, 2)
	leaver, stayer := names[0], names[1]
	for i := range 5 {
		f.configMap(leaver, fmt.Sprint("c", i))
	}
	mgr := f.manager()
	running, ended, release := make(chan struct{}, 5), make(chan struct{}, 5), make(chan struct{})
	var reconciles, lastCalls tally
	r := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		reconciles.add(request.Namespace)
		if request.Namespace == leaver {
			running <- struct{}{}
			<-ctx.Done()
			ended <- struct{}{}
			<-release
		}
		return ctrl.Result{}, ctx.Err()
	})
	last := ctrlcache.LastCall(&corev1.ConfigMap{}, func(_ context.Context, c *corev1.ConfigMap) error {
		lastCalls.add(c.Name)
		if c.Name == "c3" && lastCalls.of("c3") == 1 {
			return errors.New("a conflict")
		}
		return nil
	})
	require.NoError(t, onConfigMaps(mgr).WithOptions(ctrlcache.ControllerOptions(mgr)).Complete(ctrlcache.Bind(mgr, r, last)))
	f.run(mgr.Start)
	clustertest.Receive(t, "a Reconcile", running)

	f.tenants.Unlabel(t, leaver)
	clustertest.Receive(t, "the end of its context", ended)
	tenants := f.tenantry(mgr.GetCache())
	assert.True(t, tenants.Standing(leaver).Member)
	assert.Zero(t, lastCalls.keys())
	close(release)
	clustertest.Eventually(t, "it has left", func() bool { return !tenants.Standing(leaver).Member })
	assert.Equal(t, 5, lastCalls.keys())
	assert.Equal(t, 2, lastCalls.of("c3"))

	for i := range 5 { // by the last of these, each of the leaver's has had its turn
		f.configMap(stayer, fmt.Sprint("c", i))
	}
	clustertest.EventuallyEqual(t, 5, func() int { return reconciles.of(stayer) })
	assert.Equal(t, 1, reconciles.of(leaver))
}

func TestAContextOutlivesItsReconcileAndEndsWithTheTenant(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	tenant := f.tenants.Create(t, 1)[0]
	f.configMap(tenant, "first")
	mgr, contexts := f.manager(), make(chan context.Context, 2)
	require.NoError(t, withBind(mgr, onConfigMaps(mgr), func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		contexts <- ctx
		return ctrl.Result{}, nil
	}))
	f.run(mgr.Start)
	first := clustertest.Receive(t, "a Reconcile", contexts)
	f.configMap(tenant, "second")
	second := clustertest.Receive(t, "the next, on the one worker", contexts)
	require.NoError(t, first.Err())
	assert.NotEqual(t, controller.ReconcileIDFromContext(first), controller.ReconcileIDFromContext(second))
	f.tenants.Unlabel(t, tenant)
	clustertest.Receive(t, "its end", first.Done())
}
