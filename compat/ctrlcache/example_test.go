package ctrlcache_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// With controller-runtime's own cache, the namespaces are fixed at start.
func managerBefore(config *rest.Config) (ctrl.Manager, error) {
	return ctrl.NewManager(config, ctrl.Options{
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{"team-a": {}, "team-b": {}}},
	})
}

// With ctrlcache, they follow a label.
func managerAfter(config *rest.Config) (ctrl.Manager, error) {
	return ctrl.NewManager(config, ctrl.Options{
		NewCache: ctrlcache.New(tenantry.Options{Selector: "example.com/sites=true"}),
	})
}

func Example() {
	for _, newManager := range []func(*rest.Config) (ctrl.Manager, error){managerBefore, managerAfter} {
		if _, err := newManager(ctrl.GetConfigOrDie()); err != nil {
			log.Fatal(err)
		}
	}
}

// A controller with one request per tenant, which hears of joins and leaves.
func ExampleSource() {
	mgr, err := managerAfter(ctrl.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	tenants, err := ctrlcache.ManagerOf(mgr.GetCache())
	if err != nil {
		log.Fatal(err)
	}
	report := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		ctrl.LoggerFrom(ctx).Info("Seen", "active", tenants.Active(request.Name))
		return ctrl.Result{}, nil
	})

	changes := ctrlcache.Source(mgr.GetCache(), func(_ context.Context, c ctrlcache.Change) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: types.NamespacedName{Name: c.Namespace}}}
	})
	err = ctrl.NewControllerManagedBy(mgr).Named("tenants").WatchesRawSource(changes).Complete(report)
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleReconciler() {
	mgr, err := managerAfter(ctrl.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	read := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, mgr.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{})
	})
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(ctrlcache.Reconciler(read)); err != nil {
		log.Fatal(err)
	}
}
