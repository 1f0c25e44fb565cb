package ctrlcache

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry"
)

const (
	retryUnsynced = time.Second
	// discoveryLag is far longer than another watch can be ahead of the one that finds tenants.
	discoveryLag = time.Minute
)

// Reconciler wraps r so that the coming and going of tenants is not an error.
//
//   - [tenantry.ErrNotSynced] requeues the request after one to two seconds.
//   - [tenantry.ErrNotTenant] about the request's own namespace drops it, and is logged, if that
//     tenant has left. If it joins again, all its objects are reconciled again. A namespace
//     that was no tenant before gets a minute in which to become one.
//   - ErrNotTenant about any other namespace is an error like any other, and is retried.
//
// r must return those errors, wrapped or not. A request's own namespace is its field Namespace,
// or the request itself if it is a string. [Bind] does all this, and more.
func Reconciler[R comparable](r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return &tolerant[R]{inner: r, waiting: map[R]time.Time{}}
}

type tolerant[R comparable] struct {
	inner reconcile.TypedReconciler[R]

	mu      sync.Mutex      // guards waiting
	waiting map[R]time.Time // since when each request has waited for its namespace to join
}

func (t *tolerant[R]) Reconcile(ctx context.Context, request R) (reconcile.Result, error) {
	result, err := t.inner.Reconcile(ctx, request)
	var own string
	if errors.Is(err, tenantry.ErrNotTenant) {
		own = namespaceOf(request)
	}
	stranger := own != "" && errors.Is(err, &notTenantError{namespace: own})
	switch waited := t.wait(request, stranger); {
	case stranger && (waited > discoveryLag || errors.Is(err, &notTenantError{namespace: own, left: true})):
		log.FromContext(ctx).Info("Dropping the request", "cause", err.Error())
		t.wait(request, false)
		return reconcile.Result{}, nil
	case stranger, errors.Is(err, tenantry.ErrNotSynced):
		log.FromContext(ctx).V(1).Info("Requeueing until the cache has synced", "cause", err.Error())
		return requeueSoon(), nil
	}
	return result, err
}

func requeueSoon() reconcile.Result {
	return reconcile.Result{RequeueAfter: wait.Jitter(retryUnsynced, 1)}
}

// wait notes whether a request waits for its namespace, and returns for how long it has.
func (t *tolerant[R]) wait(request R, waits bool) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	since, known := t.waiting[request]
	switch {
	case !waits:
		delete(t.waiting, request)
	case !known:
		maps.DeleteFunc(t.waiting, func(_ R, at time.Time) bool { return time.Since(at) > 2*discoveryLag }) // dropped by their queue
		t.waiting[request] = time.Now()
	default:
		return time.Since(since)
	}
	return 0
}

func namespaceOf[R comparable](request R) string {
	value := reflect.ValueOf(request)
	if value.Kind() == reflect.Struct {
		value = value.FieldByName("Namespace")
	}
	if value.Kind() == reflect.String {
		return value.String()
	}
	return ""
}
