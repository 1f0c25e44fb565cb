package ctrlcache

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
)

const retryUnsynced = time.Second

// Reconciler wraps r so that the coming and going of tenants is not an error.
//
//   - [tenantry.ErrNotTenant] drops the request, and is logged. If the namespace
//     joins again, all its objects are reconciled again.
//   - [tenantry.ErrNotSynced] requeues it after one to two seconds.
//
// r must return those errors, wrapped or not. Any other result passes through.
func Reconciler[R comparable](r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return reconcile.TypedFunc[R](func(ctx context.Context, request R) (reconcile.Result, error) {
		result, err := r.Reconcile(ctx, request)
		switch {
		case errors.Is(err, tenantry.ErrNotSynced):
			log.FromContext(ctx).V(1).Info("Requeueing until the cache has synced", "cause", err.Error())
			return reconcile.Result{RequeueAfter: wait.Jitter(retryUnsynced, 1)}, nil
		case errors.Is(err, tenantry.ErrNotTenant):
			// Logged, because it also catches a read of a namespace that never was a tenant.
			log.FromContext(ctx).Info("Dropping the request", "cause", err.Error())
			return reconcile.Result{}, nil
		}
		return result, err
	})
}
