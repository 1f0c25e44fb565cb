package ctrlcache

import (
	"fmt"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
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
	follows    bool              // some piece does
	pieces     []*piece          // one for each area
	named      map[string]*piece // by namespace; the empty name has the piece for all others, if any
	informer   cache.Informer
	indexes    table[string, client.IndexerFunc] // by field
	claimed    atomic.Uint64                     // see claiming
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
	like.GetObjectKind().SetGroupVersionKind(key.gvk)
	k := &kind{kindKey: key, namespaced: namespaced, named: map[string]*piece{}, removed: make(chan struct{})}
	var each []*informer
	for _, a := range c.layout.areas(key.gvk, namespaced) {
		p, err := c.newPiece(k, like, a)
		if err != nil {
			k.close()
			return nil, err
		}
		k.pieces, k.follows = append(k.pieces, p), k.follows || a.follows
		for _, namespace := range a.namespaces {
			k.named[namespace] = p
		}
		if a.namespaces == nil {
			k.named[cache.AllNamespaces] = p
		}
		each = append(each, &informer{p.informer, c, k, p})
	}
	if err := k.adoptIndexes(); err != nil {
		k.close()
		return nil, err
	}
	k.informer = each[0]
	if len(each) > 1 {
		k.informer = c.join(k, each)
	}
	return k, nil
}

// pieceOf returns nil if the options leave the namespace out.
func (k *kind) pieceOf(namespace string) *piece {
	if p := k.named[namespace]; p != nil {
		return p
	}
	return k.named[cache.AllNamespaces]
}

func (k *kind) close() {
	for _, p := range k.pieces {
		p.store.Close()
	}
	close(k.removed)
}

// pinned reports whether some kind is served in a namespace whether or not it is a tenant.
func (c *tenantCache) pinned(namespace string) bool { return c.layout.pins[namespace] }

// holds reports whether any kind has an object of this name.
func (c *tenantCache) holds(name client.ObjectKey) bool {
	for _, k := range c.kinds.all() {
		if p := k.pieceOf(name.Namespace); p != nil && k.namespaced == (name.Namespace != "") && p.store.Has(name.Namespace, name.Name) {
			return true
		}
	}
	return false
}
