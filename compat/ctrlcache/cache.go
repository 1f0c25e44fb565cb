// Package ctrlcache is a controller-runtime cache that holds the objects of
// tenant namespaces, and follows them as they join and leave.
//
// Reads behave as in controller-runtime's own cache, except that a namespace
// which cannot be spoken for gives [tenantry.ErrNotTenant] or
// [tenantry.ErrNotSynced], never NotFound or an empty list. [Reconciler] handles both.
package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// New returns a value for controller-runtime's Options.NewCache. The cache runs
// a Tenantry Manager of its own, whose Scheme and Logger default to
// controller-runtime's.
//
// Making the cache fails, naming the field, on Coordination and on those
// cache.Options that it cannot honour: DefaultNamespaces, ByObject's Namespaces,
// NewInformer, and turning watch bookmarks off.
func New(options tenantry.Options) cache.NewCacheFunc {
	return func(config *rest.Config, cacheOptions cache.Options) (cache.Cache, error) {
		c, err := newCache(config, options, cacheOptions)
		if err != nil {
			return nil, err
		}
		return c, nil
	}
}

// ManagerOf returns the Manager behind a cache that [New] made, for Subscribe,
// Active and the rest. The cache runs it, so do not call its Run.
//
// Caches run on standby replicas too. Subscribe whatever writes to the cluster
// from a runnable that needs leader election.
func ManagerOf(c cache.Cache) (*tenantry.Manager, error) {
	ours, err := unwrap(c)
	if err != nil {
		return nil, err
	}
	return ours.manager, nil
}

func unwrap(c cache.Cache) (*tenantCache, error) {
	ours, ok := c.(*tenantCache)
	if !ok {
		return nil, fmt.Errorf("ctrlcache: the cache is a %T, which has no tenants; set the manager's NewCache to ctrlcache.New", c)
	}
	return ours, nil
}

type tenantCache struct {
	manager *tenantry.Manager
	env     *informers.Env
	options cache.Options // with Scheme and Mapper set
	configs configs
	gate    *gate
	kinds   kinds
	tenancy *tenancy
	sources atomic.Int64 // numbers the parts that Source adds

	started atomic.Bool
	stopped chan struct{}
	failure error // of the Manager's Run; set before stopped closes
}

func newCache(config *rest.Config, options tenantry.Options, o cache.Options) (*tenantCache, error) {
	if config == nil {
		return nil, errors.New("ctrlcache: the rest.Config is nil")
	}
	o.Scheme = cmp.Or(o.Scheme, options.Scheme, scheme.Scheme)
	options.Scheme = cmp.Or(options.Scheme, o.Scheme)
	if options.Logger.IsZero() {
		options.Logger = log.Log.WithName("tenantry")
	}
	configs, err := configsOf(o)
	if err != nil {
		return nil, err
	}
	config, err = through(o.HTTPClient, config)
	if err != nil {
		return nil, err
	}
	manager, err := tenantry.New(config, options)
	if err != nil {
		return nil, err
	}
	if o.Mapper == nil {
		o.Mapper, err = newMapper(manager.RESTConfig())
		if err != nil {
			return nil, err
		}
	}
	c := &tenantCache{manager: manager, env: extend.Sources(manager), options: o, configs: configs, stopped: make(chan struct{})}
	if c.tenancy, err = newTenancy(manager, c); err != nil {
		return nil, err
	}
	c.gate, err = newGate(c.env)
	return c, err
}

// Start runs the Manager until ctx ends, and returns its error.
func (c *tenantCache) Start(ctx context.Context) error {
	again := c.started.Swap(true)
	if again {
		return errors.New("ctrlcache: the cache was already started; make a new one to run again")
	}
	defer close(c.stopped)
	c.failure = c.manager.Run(ctx)
	return c.failure
}

// NeedLeaderElection is false, so that a standby is warm when it is elected.
func (c *tenantCache) NeedLeaderElection() bool { return false }

// WaitForCacheSync waits until each tenant found at start is visible or in
// trouble, and every kind has synced. It does not wait for subscribers, which may
// themselves wait for an election that begins only after this returns.
//
// It also reports true once Start has failed. controller-runtime's manager looks
// at Start's error only after a true, and would otherwise hang. Reads then fail.
func (c *tenantCache) WaitForCacheSync(ctx context.Context) bool {
	err := c.await(ctx, c.gate.settled, nil)
	for _, k := range c.kinds.all() {
		if err == nil {
			err = c.await(ctx, k.view.Synced(), k.removed)
		}
	}
	return err == nil || lifecycle.Closed(c.stopped) && c.failure != nil
}

// await returns nil once either channel is closed.
func (c *tenantCache) await(ctx context.Context, done, moot <-chan struct{}) error {
	if lifecycle.Closed(done) { // a read that need not wait succeeds whatever ctx says
		return nil
	}
	select {
	case <-done:
	case <-moot:
	case <-c.stopped:
		return c.stoppedError()
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (c *tenantCache) stoppedError() error {
	return fmt.Errorf("ctrlcache: the cache has stopped: %w", cmp.Or(c.failure, tenantry.ErrClosed))
}
