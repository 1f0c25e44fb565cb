package ctrlcache_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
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

// Secrets are many and large, and this operator reads only a few.
func ExamplePacked() {
	_, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		NewCache: ctrlcache.Packed(ctrlcache.New(tenantry.Options{Selector: "example.com/sites=true"}), &corev1.Secret{}),
	})
	if err != nil {
		log.Fatal(err)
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

// Every replica reconciles the tenants that it owns.
func ExampleBind() {
	config, own := ctrl.GetConfigOrDie(), "sites-system"
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		NewCache: ctrlcache.New(tenantry.Options{
			Name: "sites", Selector: "example.com/sites=true", Coordination: &tenantry.Coordination{Namespace: own},
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	reconciler := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, client.IgnoreNotFound(mgr.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{}))
	})
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).
		WithOptions(ctrlcache.ControllerOptions(mgr)).
		Complete(ctrlcache.Bind(mgr, reconciler))
	if err != nil {
		log.Fatal(err)
	}
}

// A namespace that stops being a tenant gets the clean-up that its objects' finalizers stand for.
func ExampleLastCall() {
	mgr, err := managerAfter(ctrl.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	var reconciler reconcile.Reconciler                  // which adds the finalizer
	var deleteBucket func(context.Context, string) error // which it calls for an object that is deleted
	letGo := ctrlcache.LastCall(&corev1.ConfigMap{}, func(ctx context.Context, object *corev1.ConfigMap) error {
		if !controllerutil.RemoveFinalizer(object, "example.com/bucket") {
			return nil
		}
		if err := deleteBucket(ctx, object.Data["bucket"]); err != nil {
			return err
		}
		return mgr.GetClient().Update(ctx, object)
	})
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(ctrlcache.Bind(mgr, reconciler, letGo))
	if err != nil {
		log.Fatal(err)
	}
}

// Each replica caches only the tenants that it serves.
func ExampleOwnTenantsOnly() {
	options := tenantry.Options{Name: "sites", Selector: "example.com/sites=true", Coordination: &tenantry.Coordination{Namespace: "sites-system"}}
	_, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		NewCache: ctrlcache.New(options, ctrlcache.OwnTenantsOnly),
	})
	log.Print(err)
}

// A second cache follows the same tenants. It has no Coordination, since it divides no work.
func ExampleNew_secondCache() {
	mgr, err := managerAfter(ctrl.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	newCache := ctrlcache.New(tenantry.Options{Selector: "example.com/sites=true"})
	targets, err := newCache(mgr.GetConfig(), cache.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	if err == nil {
		err = mgr.Add(targets)
	}
	log.Print(err)
}

// Under OwnTenantsOnly, a webhook may be asked about the tenant of any replica.
func ExampleAnyTenant() {
	mgr, err := managerAfter(ctrl.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	reader, err := ctrlcache.AnyTenant(mgr)
	if err == nil {
		err = reader.Get(ctx, client.ObjectKey{Namespace: "team-a", Name: "settings"}, &corev1.ConfigMap{})
	}
	log.Print(err)
}
