package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/internal/lifecycle"
)

// A BindOption is an option of [Bind].
type BindOption func(manager.Manager, *tenancy) error

// Bind ties each Reconcile to its tenant's membership, and does what [Reconciler] does.
//
//   - A Reconcile's context ends when its tenant leaves or moves to another replica, and the
//     leave or the hand-over waits for it to return.
//   - The requests of a tenant that has left are dropped. Those of a deleted namespace still
//     run, and find their objects NotFound.
//   - With Coordination, a request runs only on the replica that owns the shard of its namespace
//     or, if it has none, of its name. That also needs [ControllerOptions].
//
// If mgr's cache is not one of [New], mgr fails to start.
func Bind(mgr manager.Manager, r reconcile.Reconciler, options ...BindOption) reconcile.Reconciler {
	c, err := unwrap(mgr.GetCache())
	if err == nil {
		for _, option := range options {
			err = errors.Join(err, option(mgr, c.tenancy))
		}
	}
	if err != nil {
		err = failAtStart(mgr, err)
		return reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, err })
	}
	c.tenancy.mu.Lock()
	defer c.tenancy.mu.Unlock()
	c.tenancy.binds++
	return &bound{c.tenancy, Reconciler(r)}
}

// failure is a runnable that ends its manager, on every replica.
type failure struct{ err error }

func (f failure) Start(context.Context) error { return f.err }
func (failure) NeedLeaderElection() bool      { return false }

func failAtStart(mgr manager.Manager, err error) error {
	return errors.Join(err, mgr.Add(failure{err}))
}

// placeOf is the name whose shard a request belongs to. A Namespace's own goes with that tenant's.
func placeOf(request reconcile.Request) string { return cmp.Or(request.Namespace, request.Name) }

type bound struct {
	tenancy *tenancy
	inner   reconcile.Reconciler
}

func (b *bound) Reconcile(parent context.Context, request reconcile.Request) (reconcile.Result, error) {
	t, namespace := b.tenancy, request.Namespace
	owned, release, ok := t.manager.Hold(placeOf(request))
	if !ok && t.shared {
		return reconcile.Result{}, nil // its owner has the request too
	} else if !ok {
		return requeueSoon(), nil
	}
	defer release()
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	defer context.AfterFunc(owned, cancel)()

	if namespace != "" && !t.cache.pinned(namespace) {
		switch membership, exit := t.enter(namespace); {
		case membership != nil:
			defer exit()
			defer context.AfterFunc(membership, cancel)()
		case t.hasLeft(namespace):
			return reconcile.Result{}, nil
		case t.manager.Standing(namespace).Selected && !t.deleted(namespace):
			return requeueSoon(), nil // it is joining
		}
	}

	result, err := b.inner.Reconcile(ctx, request)
	switch {
	case ctx.Err() == nil || parent.Err() != nil:
		return result, err
	case t.deleted(namespace):
		return reconcile.Result{RequeueAfter: time.Millisecond}, nil // it may have been cleaning up
	}
	return reconcile.Result{}, nil // whoever serves the tenant next reconciles all of it
}

// LastCall has Bind call last for each object of a kind when its tenant is deselected, after the
// tenant's last Reconcile. Use it to take the operator's finalizers off, which nobody would do
// afterwards. example is an empty object of a kind that the controller watches.
//
// The tenant does not leave until every call has succeeded, so last must be idempotent. It is
// not called for a tenant that is deselected while no replica serves it.
func LastCall[T client.Object](example T, last func(context.Context, T) error) BindOption {
	return func(mgr manager.Manager, t *tenancy) error {
		empty, err := listOf(example, mgr.GetScheme())
		if err != nil || last == nil {
			return fmt.Errorf("ctrlcache: LastCall needs a function, and a kind that is in the scheme: %w", cmp.Or(err, errors.New("the function is nil")))
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lastCalls = append(t.lastCalls, func(ctx context.Context, namespace string) error {
			if !t.shared && !lifecycle.Closed(mgr.Elected()) {
				return nil // a standby leaves it to the leader
			}
			list, _ := empty.DeepCopyObject().(client.ObjectList)
			if err := mgr.GetCache().List(ctx, list, client.InNamespace(namespace)); err != nil {
				return err
			}
			var failures []error
			err := meta.EachListItem(list, func(item runtime.Object) error {
				object, _ := item.(T)
				if err := last(ctx, object); client.IgnoreNotFound(err) != nil {
					failures = append(failures, fmt.Errorf("the last call for %s failed: %w", object.GetName(), err))
				}
				return ctx.Err()
			})
			return errors.Join(err, errors.Join(failures[:min(len(failures), 3)]...))
		})
		return nil
	}
}

func listOf(example client.Object, scheme *runtime.Scheme) (list runtime.Object, err error) {
	gvk, err := apiutil.GVKForObject(example, scheme)
	if err != nil {
		return nil, err
	}
	gvk.Kind += "List"
	switch example.(type) {
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		return scheme.New(gvk)
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list, nil
}
