package contender

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// LeaseNamespace holds the Leases of the operators that share their work.
const LeaseNamespace = metav1.NamespaceDefault

// startOperator runs a manager with a controller for each kind, whose Reconcile reads its object.
func startOperator(shared bool, more ...ctrlcache.Option) func(context.Context, *job) error {
	return func(ctx context.Context, j *job) error {
		ctrl.SetLogger(klog.Background().V(1))
		options := ctrl.Options{Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()}}
		options.Metrics.BindAddress = "0"
		if shared {
			options.NewCache = ctrlcache.New(tenantry.Options{Selector: j.Selector, Coordination: &tenantry.Coordination{Namespace: LeaseNamespace}}, more...)
		}
		mgr, err := ctrl.NewManager(j.config, options)
		if err != nil {
			return err
		}
		for _, kind := range []client.Object{&corev1.Pod{}, &appsv1.Deployment{}, &corev1.Service{}, &corev1.ConfigMap{}, &corev1.Secret{}} {
			b := ctrl.NewControllerManagedBy(mgr).For(kind)
			var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
				object, _ := kind.DeepCopyObject().(client.Object)
				err := mgr.GetClient().Get(ctx, request.NamespacedName, object)
				if err == nil {
					j.handler.observe(object, added)
				}
				return ctrl.Result{}, err
			})
			if shared {
				b, r = b.WithOptions(ctrlcache.ControllerOptions(mgr)), ctrlcache.Bind(mgr, r)
			}
			err = errors.Join(err, b.Complete(r))
		}
		if shared && err == nil {
			j.manager, err = ctrlcache.ManagerOf(mgr.GetCache())
		}
		if err != nil {
			return err
		}
		go func() {
			if err := mgr.Start(ctx); err != nil {
				j.fail(fmt.Errorf("the manager stopped: %w", err))
			}
		}()
		return await(ctx, mgr.Elected())
	}
}
