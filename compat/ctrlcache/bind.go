package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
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
	c.tenancy.update(func() { c.tenancy.binds++ })
	return &bound{tenancy: c.tenancy, inner: Reconciler(r)}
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
	spans   spans
}

func (b *bound) Reconcile(parent context.Context, request reconcile.Request) (reconcile.Result, error) {
	t, namespace := b.tenancy, request.Namespace
	owned, release, ok := t.manager.Hold(placeOf(request))
	if !ok {
		return requeueSoon(), nil // the queue sees to it that the owner has the request
	}
	defer release()
	lasts := owned

	if namespace != "" && !t.cache.pinned(namespace) {
		switch membership, exit := t.enter(namespace); {
		case membership != nil:
			defer exit()
			lasts = membership
		case t.hasLeft(namespace):
			return reconcile.Result{}, nil
		case t.manager.Standing(namespace).Selected && !t.deleted(namespace):
			return requeueSoon(), nil // it is joining
		}
	}

	ctx := b.spans.within(parent, owned, lasts)
	result, err := b.inner.Reconcile(ctx, request)
	switch {
	case ctx.Err() == nil || parent.Err() != nil:
		return result, err
	case t.deleted(namespace), t.seesAll:
		return reconcile.Result{RequeueAfter: time.Millisecond}, nil // it may have been cleaning up, or be known only here
	}
	return reconcile.Result{}, nil // whoever serves the tenant next reconciles all of it
}
