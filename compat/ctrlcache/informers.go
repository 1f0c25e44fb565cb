package ctrlcache

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (c *tenantCache) GetInformer(ctx context.Context, object client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	key, err := c.keyOf(object)
	if err != nil {
		return nil, err
	}
	return c.informer(ctx, key, options)
}

func (c *tenantCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...cache.InformerGetOption) (cache.Informer, error) {
	key, err := c.typedKey(gvk)
	if err != nil {
		return nil, err
	}
	return c.informer(ctx, key, options)
}

func (c *tenantCache) informer(ctx context.Context, key kindKey, options []cache.InformerGetOption) (cache.Informer, error) {
	var o cache.InformerGetOptions
	for _, apply := range options {
		apply(&o)
	}
	k, err := c.watch(key)
	if err != nil {
		return nil, err
	}
	if c.started.Load() && ptr.Deref(o.BlockUntilSynced, true) {
		for _, p := range k.pieces {
			if err := c.awaitFor(ctx, k, p, p.synced); err != nil {
				return nil, err
			}
		}
	}
	return k.informer, nil
}

// RemoveInformer ends a kind's watches, handlers and indexes.
func (c *tenantCache) RemoveInformer(_ context.Context, object client.Object) error {
	key, err := c.keyOf(object)
	if err != nil {
		return err
	}
	c.kinds.edit(func(all map[kindKey]*kind) {
		if k := all[key]; k != nil {
			delete(all, key)
			k.close()
		}
	})
	return nil
}

// IndexField adds an index for every tenant, present and future.
func (c *tenantCache) IndexField(_ context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	if extract == nil {
		return fmt.Errorf("ctrlcache: the function of index %q is nil", field)
	}
	key, err := c.keyOf(object)
	if err != nil {
		return err
	}
	k, err := c.watch(key)
	if err != nil {
		return err
	}
	return k.addIndex(field, extract)
}

const (
	// fieldIndex begins the name of each index that field selectors use.
	fieldIndex = "field:"
	// anyNamespace begins those keys of such an index, in the stock cache, that serve a list of all namespaces.
	anyNamespace = "__all_namespaces/"
)

func (k *kind) addIndex(field string, extract client.IndexerFunc) (err error) {
	k.indexes.edit(func(all map[string]client.IndexerFunc) {
		if all[field] != nil {
			err = fmt.Errorf("indexer conflict: %v", sets.New(fieldIndex+field))
		}
		for i := 0; i < len(k.pieces) && err == nil; i++ {
			err = k.pieces[i].store.AddIndex(fieldIndex+field, extract)
		}
		if err == nil {
			all[field] = extract
		}
	})
	return err
}

// addIndexers lets field selectors use the indexes that are named and keyed as the stock cache's are.
func (k *kind) addIndexers(indexers toolscache.Indexers) error {
	others := toolscache.Indexers{}
	for name, index := range indexers {
		if field, ok := strings.CutPrefix(name, fieldIndex); !ok {
			others[name] = index
		} else if err := k.addIndex(field, valuesOf(index)); err != nil {
			return err
		}
	}
	for _, p := range k.pieces {
		if err := p.informer.AddIndexers(others); err != nil {
			return err
		}
	}
	return nil
}

// adoptIndexes does the same for those that Options.NewInformer has put into its informers.
func (k *kind) adoptIndexes() error {
	if !k.pieces[0].stock {
		return nil
	}
	own := maps.Clone(k.pieces[0].informer.GetIndexer().GetIndexers())
	maps.DeleteFunc(own, func(name string, _ toolscache.IndexFunc) bool { return !strings.HasPrefix(name, fieldIndex) })
	return k.addIndexers(own)
}

func valuesOf(index toolscache.IndexFunc) client.IndexerFunc {
	return func(object client.Object) (values []string) {
		keys, _ := index(object) // an object that cannot be indexed is not found
		for _, key := range keys {
			if strings.HasPrefix(key, anyNamespace) || strings.HasPrefix(key, object.GetNamespace()+"/") {
				_, value, _ := strings.Cut(key, "/")
				values = append(values, value)
			}
		}
		return values
	}
}

// informer is a piece's informer. Its handlers are resynced every SyncPeriod, unless
// they ask for a period of their own.
type informer struct {
	toolscache.SharedIndexInformer
	cache *tenantCache
	kind  *kind
	piece *piece
}

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.kind.addIndexers(indexers)
}

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if i.kind.follows {
		handler = i.kind.noteClaims(handler)
	}
	handler, err := i.cache.tenancy.admit(i.kind, i.piece, handler)
	if err != nil {
		return nil, err
	}
	switch p := i.piece; {
	case p.stock && p.follows:
		return i.addScreened(handler, options)
	case !p.stock && options.ResyncPeriod == nil && *p.SyncPeriod > 0:
		// Within a tenth either way, so that controllers do not all resync at once.
		options.ResyncPeriod = new(wait.Jitter(*p.SyncPeriod, 0.2) - *p.SyncPeriod/10)
	}
	return i.SharedIndexInformer.AddEventHandlerWithOptions(handler, options)
}

func (i *informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	if s, ok := handle.(*screened); ok {
		s.end()
		handle = s.inner
	}
	return i.SharedIndexInformer.RemoveEventHandler(handle)
}
