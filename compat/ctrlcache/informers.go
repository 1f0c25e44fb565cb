package ctrlcache

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
	if err == nil && c.started.Load() && ptr.Deref(o.BlockUntilSynced, true) {
		err = c.awaitFor(ctx, k, k.view.Synced())
	}
	if err != nil {
		return nil, err
	}
	return k.informer, nil
}

// RemoveInformer ends a kind's watches, handlers and indexes. New tenants no
// longer wait for it.
func (c *tenantCache) RemoveInformer(_ context.Context, object client.Object) error {
	key, err := c.keyOf(object)
	if err != nil {
		return err
	}
	c.kinds.edit(func(all map[kindKey]*kind) {
		if k := all[key]; k != nil {
			delete(all, key)
			k.view.Close()
			close(k.removed)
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
	if err := k.view.AddIndex(indexName(field), extract); err != nil {
		return fmt.Errorf("ctrlcache: cannot index %s: %w", key.gvk.Kind, err)
	}
	k.indexes.edit(func(all map[string]client.IndexerFunc) { all[field] = extract })
	return nil
}

// indexName keeps a field called "namespace" apart from the built-in index.
func indexName(field string) string { return "field:" + field }

// resyncing is an informer whose handlers are resynced every SyncPeriod, unless
// they ask for a period of their own.
type resyncing struct {
	toolscache.SharedIndexInformer
	period time.Duration
	check  func(toolscache.ResourceEventHandler) error
}

func (r resyncing) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return r.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (r resyncing) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return r.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (r resyncing) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if err := r.check(handler); err != nil {
		return nil, err
	}
	if options.ResyncPeriod == nil {
		// Within a tenth either way, so that controllers do not all resync at once.
		options.ResyncPeriod = new(wait.Jitter(r.period, 0.2) - r.period/10)
	}
	return r.SharedIndexInformer.AddEventHandlerWithOptions(handler, options)
}
