// Package ctrlcache is a controller-runtime cache that holds the objects of
// tenant namespaces, and follows them as they join and leave.
//
// Reads behave as in controller-runtime's own cache, except that a namespace
// which cannot be spoken for gives [tenantry.ErrNotTenant] or
// [tenantry.ErrNotSynced], never NotFound or an empty list. [Bind] and [Reconciler] handle both.
package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
// Every field of cache.Options is accepted. DefaultNamespaces narrows the tenants, and names
// them if options has neither a Selector nor Namespaces. A kind with ByObject.Namespaces is served
// in the namespaces named there, whether or not they are tenants.
//
// With Coordination every replica caches every tenant, and only the work is divided, unless [OwnTenantsOnly] is given.
func New(options tenantry.Options, more ...Option) cache.NewCacheFunc {
	return func(config *rest.Config, cacheOptions cache.Options) (cache.Cache, error) {
		c, err := newCache(config, options, cacheOptions, options.Coordination != nil && !slices.Contains(more, OwnTenantsOnly))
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
	env     *informers.Env // of the tenants that are cached
	options cache.Options  // with Scheme, Mapper and HTTPClient set
	layout  *layout
	tunings map[schema.GroupVersionKind]tuning // never changed once the cache is in use
	roster  *roster
	kinds   kinds
	tenancy *tenancy
	sources atomic.Int64 // numbers the parts that Source and screens add

	started atomic.Bool
	frozen  atomic.Bool // reads go to the snapshots
	stopped chan struct{}
	failure error // of the Manager's Run; set before stopped closes
}

func newCache(config *rest.Config, options tenantry.Options, o cache.Options, seesAll bool) (*tenantCache, error) {
	if _, err := controllerPackage(); err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("ctrlcache: the rest.Config is nil")
	}
	o.Scheme = cmp.Or(o.Scheme, options.Scheme, scheme.Scheme)
	options.Scheme = cmp.Or(options.Scheme, o.Scheme)
	if options.Logger.IsZero() {
		options.Logger = log.Log.WithName("tenantry")
	}
	config, err := through(o.HTTPClient, config)
	if err != nil {
		return nil, err
	}
	manager, err := tenantry.New(config, narrowed(options, o.DefaultNamespaces))
	if err != nil {
		return nil, err
	}
	c := &tenantCache{manager: manager, env: extend.Sources(manager), options: o, tunings: map[schema.GroupVersionKind]tuning{}, stopped: make(chan struct{})}
	if seesAll {
		if c.env, err = extend.AllSources(manager); err != nil {
			return nil, err
		}
	}
	// The stock cache has a limiter for each kind and namespace, so QPS hardly slows its loads.
	c.env.Feeds.Client.ExemptLists()
	if err := connect(&c.options, manager.RESTConfig()); err != nil {
		return nil, err
	}
	// A stock cache that is never started costs nothing, and judges the options in its own words.
	if _, err := cache.New(manager.RESTConfig(), c.options); err != nil {
		return nil, err
	}
	if c.layout, err = newLayout(o, choosesTenants(options)); err != nil {
		return nil, err
	}
	if c.tenancy, err = newTenancy(manager, c, seesAll); err != nil {
		return nil, err
	}
	c.roster, err = newRoster(c.env, c.tenancy)
	return c, err
}

// Start runs the Manager until ctx ends, and returns its error. From the end of ctx on, reads
// answer with what the cache held at that moment.
func (c *tenantCache) Start(ctx context.Context) error {
	again := c.started.Swap(true)
	if again {
		return errors.New("informer already started")
	}
	defer close(c.stopped)
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		c.freeze()
		stop()
	})()
	c.failure = c.manager.Run(running)
	return c.failure
}

// NeedLeaderElection is false, so that a standby is warm when it is elected.
func (c *tenantCache) NeedLeaderElection() bool { return false }

// WaitForCacheSync waits until each tenant found at start is visible or in
// trouble, and every kind has synced or been refused. It does not wait for subscribers,
// which may themselves wait for an election that begins only after this returns.
//
// It also reports true once Start has failed. controller-runtime's manager looks
// at Start's error only after a true, and would otherwise hang. Reads then fail.
func (c *tenantCache) WaitForCacheSync(ctx context.Context) bool {
	err := c.await(ctx, c.roster.settled, nil)
	for _, k := range c.kinds.all() {
		for _, p := range k.pieces {
			if err == nil {
				err = c.awaitReadable(ctx, k, p)
			}
			if errors.Is(err, tenantry.ErrNotSynced) { // which holds up only that kind's readers
				err = nil
			}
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

// awaitFor is await with the timeout error that controller-runtime gives.
func (c *tenantCache) awaitFor(ctx context.Context, k *kind, p *piece, done <-chan struct{}) error {
	err := c.await(ctx, done, k.removed)
	if err != nil && errors.Is(err, ctx.Err()) {
		return k.timedOut(p.cause())
	}
	return err
}

func (c *tenantCache) stoppedError() error {
	return fmt.Errorf("ctrlcache: the cache has stopped: %w", cmp.Or(c.failure, tenantry.ErrClosed))
}
