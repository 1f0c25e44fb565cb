package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/fields"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
)

// noteClaims wraps the handler of a client with EnableReadYourWritesConsistency. That is any
// of controller-runtime's own but a controller's, so that it is found wherever it moves.
func (k *kind) noteClaims(handler toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	if isStock(handler) && !isControllers(handler) {
		return claiming{handler, k}
	}
	return handler
}

// claiming records the newest version that such a client has been told of. The client takes it
// that the cache has every earlier write, but tenants have loads and watches of their own, and
// one can be behind another. [caughtUp] makes the claim true.
type claiming struct {
	handler toolscache.ResourceEventHandler
	kind    *kind
}

func (c claiming) note(item any) {
	object, ok := item.(client.Object)
	if !ok {
		return
	}
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // nor can the client read any other
	for old := c.kind.claimed.Load(); old < version; old = c.kind.claimed.Load() {
		c.kind.claimed.CompareAndSwap(old, version)
	}
}

func (c claiming) OnAdd(object any, initial bool) {
	c.note(object)
	c.handler.OnAdd(object, initial)
}

func (c claiming) OnUpdate(old, object any) {
	c.note(object)
	c.handler.OnUpdate(old, object)
}

func (c claiming) OnDelete(object any) {
	c.note(object)
	c.handler.OnDelete(object)
}

// caughtUp serves one read. It asks the server about each tenant whose view is not known to have
// reached a version: waiting instead could take until that tenant's next bookmark.
type caughtUp struct {
	objects // the piece's view
	ctx     context.Context
	cache   *tenantCache
	kind    *kind
	piece   *piece
	version uint64 // or zero, to ask in any case
}

func (u caughtUp) behind(namespace string) bool {
	reached := u.piece.view.Reached(namespace)
	return u.version == 0 || reached != 0 && reached < u.version // at zero, the view has the error to give
}

func (u caughtUp) Get(namespace, name string) (client.Object, error) {
	if !u.behind(namespace) {
		return u.objects.Get(namespace, name)
	}
	query := u.piece.query
	query.FieldSelector = both(u.piece.FieldSelector, fields.OneTermEqualSelector("metadata.name", name)).String()
	found, err := u.load(namespace, query)
	if err != nil {
		return nil, err
	}
	return pick(found, name)
}

func (u caughtUp) load(namespace string, query informers.Options) ([]client.Object, error) {
	found, err := informers.List[client.Object](u.ctx, u.cache.env, namespace, query)
	if err != nil {
		return nil, u.kind.notSynced(err)
	}
	slices.SortFunc(found, byName)
	return found, nil
}

func (u caughtUp) List(namespace string) (all []client.Object, _ error) {
	switch {
	case !u.behind(namespace):
		return u.objects.List(namespace)
	case namespace != "":
		return u.load(namespace, u.piece.query)
	}
	for _, tenant := range slices.Sorted(slices.Values(u.cache.env.Table.Members())) {
		found, err := u.List(tenant)
		if err != nil && !errors.Is(err, tenantry.ErrNotTenant) && u.piece.view.Reached(tenant) != 0 {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (u caughtUp) ByIndex(namespace, index, value string) ([]client.Object, error) {
	if !u.behind(namespace) {
		return u.objects.ByIndex(namespace, index, value)
	}
	found, err := u.List(namespace)
	return u.kind.having(found, index, value), err
}

// pick finds a name among one namespace's sorted objects.
func pick(sorted []client.Object, name string) (client.Object, error) {
	at, found := slices.BinarySearchFunc(sorted, name, func(object client.Object, name string) int { return cmp.Compare(object.GetName(), name) })
	if !found {
		return nil, errAbsent
	}
	return sorted[at], nil
}
