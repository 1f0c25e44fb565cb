package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantry/tenantry/informers"
)

// kindKey tells the typed, unstructured and metadata-only forms of a kind apart.
type kindKey struct {
	gvk    schema.GroupVersionKind
	goType reflect.Type // a pointer
}

// kind is one form of one watched kind.
type kind struct {
	kindKey
	namespaced bool
	shared     bool // reads make no copy
	view       *informers.View[client.Object]
	informer   cache.Informer
	indexes    table[string, client.IndexerFunc] // by field
	removed    chan struct{}
}

type kinds = table[kindKey, *kind]

// table is a map that is copied on write, so that reads take no lock.
type table[K comparable, V any] struct {
	mu      sync.Mutex // orders edits
	current atomic.Pointer[map[K]V]
}

// all returns the entries, which must not be changed.
func (t *table[K, V]) all() map[K]V {
	if entries := t.current.Load(); entries != nil {
		return *entries
	}
	return nil
}

func (t *table[K, V]) edit(change func(map[K]V)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entries := map[K]V{}
	maps.Copy(entries, t.all())
	change(entries)
	t.current.Store(&entries)
}

func (c *tenantCache) keyOf(object client.Object) (kindKey, error) {
	gvk, err := apiutil.GVKForObject(object, c.options.Scheme)
	return kindKey{gvk, reflect.TypeOf(object)}, err
}

// typedKey is the key of the Go type that the scheme has for a kind.
func (c *tenantCache) typedKey(gvk schema.GroupVersionKind) (kindKey, error) {
	object, err := c.options.Scheme.New(gvk)
	return kindKey{gvk, reflect.TypeOf(object)}, err
}

// watch returns a kind, and starts to watch it if this is its first use.
func (c *tenantCache) watch(key kindKey) (*kind, error) {
	if k := c.kinds.all()[key]; k != nil {
		return k, nil
	}
	// Asking first keeps a kind that is not served from holding up every new tenant.
	mapping, err := c.options.Mapper.RESTMapping(key.gvk.GroupKind(), key.gvk.Version)
	if err != nil {
		return nil, err
	}
	var k *kind
	c.kinds.edit(func(all map[kindKey]*kind) {
		k = all[key]
		if k != nil {
			return
		}
		k, err = c.newKind(key, mapping.Scope.Name() == meta.RESTScopeNameNamespace)
		if err == nil {
			all[key] = k
		}
	})
	return k, err
}

func (c *tenantCache) newKind(key kindKey, namespaced bool) (*kind, error) {
	like, ok := reflect.TypeAssert[client.Object](reflect.New(key.goType.Elem()))
	if !ok {
		return nil, fmt.Errorf("ctrlcache: cannot watch %s: %s has no object metadata", key.gvk.Kind, key.goType)
	}
	config := c.configs.of(key.gvk)
	view, err := informers.Watch[client.Object](c.env, informers.Options{
		Like: like, GVK: key.gvk, LabelSelector: config.LabelSelector.String(), FieldSelector: config.FieldSelector.String(),
		// Operators may read managedFields, and have cache.TransformStripManagedFields if they do not.
		KeepManagedFields: true, Transform: inPlace(config.Transform),
	})
	if err != nil {
		return nil, err
	}
	shared := view.Informer()
	if handler := c.options.DefaultWatchErrorHandler; handler != nil {
		if err := shared.SetWatchErrorHandlerWithContext(handler); err != nil {
			view.Close()
			return nil, fmt.Errorf("ctrlcache: cannot set the watch error handler of %s: %w", key.gvk.Kind, err)
		}
	}
	check := func(handler toolscache.ResourceEventHandler) error {
		if !namespaced {
			return nil
		}
		return c.tenancy.checkHandler(key.gvk.Kind, handler)
	}
	return &kind{
		kindKey: key, namespaced: namespaced, shared: *config.UnsafeDisableDeepCopy,
		view: view, informer: resyncing{shared, *config.SyncPeriod, check}, removed: make(chan struct{}),
	}, nil
}

// awaitFor is await with the timeout error that controller-runtime gives.
func (c *tenantCache) awaitFor(ctx context.Context, k *kind, done <-chan struct{}) error {
	err := c.await(ctx, done, k.removed)
	if err != nil && errors.Is(err, ctx.Err()) {
		return apierrors.NewTimeoutError(fmt.Sprintf("the cache of %s has not synced: %v", k.gvk.Kind, err), 0)
	}
	return err
}

// pinned reports whether some kind is served in a namespace whether or not it is a tenant.
func (c *tenantCache) pinned(string) bool { return false }

// holds reports whether a kind that every replica caches, cluster-scoped or pinned, has an object of this name.
func (c *tenantCache) holds(name client.ObjectKey) bool {
	for _, k := range c.kinds.all() {
		if _, err := k.view.Get("", name.Name); !k.namespaced && name.Namespace == "" && err == nil {
			return true
		}
	}
	return false
}
