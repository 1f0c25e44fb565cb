package ctrlcache

import (
	"fmt"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantry/tenantry/informers"
)

// Packed makes a cache from [New] keep few objects of these kinds decoded, however many are
// in use, as [tenantry.WatchOptions] Packed does. Reads and events give the same results.
//
// The cache is refused if its options have a stock informer serve one of the kinds.
func Packed(newCache cache.NewCacheFunc, objects ...client.Object) cache.NewCacheFunc {
	return tuned(newCache, objects, "pack", func(t *tuning) { t.packed = true })
}

// Namespaced makes a cache from [New] watch these kinds in each tenant, even if it may watch them
// cluster-wide, so that no other namespace's objects reach the process. It is refused as [Packed] is.
func Namespaced(newCache cache.NewCacheFunc, objects ...client.Object) cache.NewCacheFunc {
	return tuned(newCache, objects, "confine", func(t *tuning) { t.scope = informers.ScopeNamespaced })
}

// tuning is what cache.Options cannot say about a kind.
type tuning struct {
	packed bool
	scope  informers.Scope
}

func tuned(newCache cache.NewCacheFunc, objects []client.Object, verb string, change func(*tuning)) cache.NewCacheFunc {
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		made, err := newCache(config, options)
		if err != nil {
			return nil, err
		}
		c, err := unwrap(made)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			if err := c.tune(object, change); err != nil {
				return nil, fmt.Errorf("ctrlcache: cannot %s %T: %w", verb, object, err)
			}
		}
		return c, nil
	}
}

// tune comes before the cache's first use.
func (c *tenantCache) tune(object client.Object, change func(*tuning)) error {
	gvk, err := apiutil.GVKForObject(object, c.options.Scheme)
	if err != nil {
		return err
	}
	// Only namespaces give a kind areas that differ, and the stock cache refuses those for a cluster-scoped one.
	for _, a := range c.layout.areas(gvk, true) {
		if a.stock {
			return fmt.Errorf("a stock informer serves %s, because of NewInformer, EnableWatchBookmarks or ByObject.Namespaces", gvk.Kind)
		}
	}
	t := c.tunings[gvk]
	change(&t)
	c.tunings[gvk] = t
	return nil
}
