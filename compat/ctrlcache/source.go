package ctrlcache

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/part"
)

// Change is a tenant's joining or leaving.
type Change struct {
	Namespace string
	// Left is empty for a join, and otherwise Deselected, Deleted or Moved. The process's
	// own shutdown is not a change.
	Left tenantry.Reason
}

// Source is a source of joins and leaves, for a builder's WatchesRawSource. c is
// a cache that [New] made. Tenants that are active when the controller starts
// count as joining.
//
// requests turns a change into work. Its calls for one tenant are in order, and
// it can read that tenant's objects, even on a leave. By the time of a call the
// Manager's Active reflects the change, so a reconciler can ask that.
func Source[R comparable](c cache.Cache, requests func(context.Context, Change) []R) source.TypedSource[R] {
	return changeSource[R]{c, requests}
}

type changeSource[R comparable] struct {
	cache    cache.Cache
	requests func(context.Context, Change) []R
}

func (s changeSource[R]) String() string { return "tenant joins and leaves" }

func (s changeSource[R]) Start(controller context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
	c, err := unwrap(s.cache)
	if err != nil {
		return err
	}
	if s.requests == nil {
		return errors.New("ctrlcache: Source needs a function that turns changes into requests")
	}
	send := func(ctx context.Context, change Change) error {
		if controller.Err() == nil && change.Left != tenantry.Shutdown {
			for _, request := range s.requests(ctx, change) {
				queue.Add(request)
			}
		}
		return nil
	}
	// A subscriber's Add would come before the tenant is active. This stage comes after.
	p := &part.Part{
		Name: fmt.Sprintf("ctrlcache/source#%d", c.sources.Add(1)), Stage: part.Deliver,
		Start: func(ctx context.Context, t part.Tenant) error { return send(ctx, Change{Namespace: t.Name}) },
		Stop: func(ctx context.Context, t part.Tenant, why part.Reason) error {
			return send(ctx, Change{Namespace: t.Name, Left: why})
		},
	}
	parts := extend.Sources(c.manager).Parts // of the tenants that this replica serves
	if err := parts.Add(p); err != nil {
		return err
	}
	c.manager.Go(func(ctx context.Context) {
		select {
		case <-controller.Done():
			parts.Retire(p)
		case <-ctx.Done():
		}
	})
	return nil
}
