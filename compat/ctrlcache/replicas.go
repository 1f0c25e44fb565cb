package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenantry/tenantry"
)

// An Option is one of [New].
type Option uint8

// OwnTenantsOnly has each replica cache only the tenants that it serves. It suits an operator whose reads and
// requests all stay within one namespace. A request for another replica is then dropped, logged and counted.
// Without Coordination it changes nothing.
const OwnTenantsOnly Option = 1

var errPartOfTenants = errors.New("with OwnTenantsOnly, this replica caches only some of the tenants")

// ThisReplica is a list option for a List across namespaces that means only the tenants which this
// replica serves. With [OwnTenantsOnly], such a List fails without it, rather than pass a part off as the whole.
var ThisReplica client.ListOption = thisReplica

// checkListOfAll is asked before a kind that follows the tenants is listed across namespaces.
func (t *tenancy) checkListOfAll(kind string, flags listFlag) error {
	if !t.shared || t.seesAll || flags&thisReplica != 0 {
		return nil
	}
	return fmt.Errorf("ctrlcache: cannot list %s in all namespaces: %w; add ctrlcache.ThisReplica for those, or read through ctrlcache.AnyTenant", kind, errPartOfTenants)
}

// admit is asked before a handler is added to a piece. It refuses a controller that would leave some of
// the work undone, or do it on two replicas at once, and marks the events that every replica gets.
func (t *tenancy) admit(k *kind, p *piece, handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandler, error) {
	if !t.shared || !isControllers(handler) {
		return handler, nil
	}
	var unbound, unqueued bool
	t.update(func() { unbound, unqueued = t.binds < len(t.queues), t.binds > max(t.optioned, len(t.queues)) })
	divided, complete := feedsOurQueue(handler), t.seesAll || !p.follows
	switch {
	case divided && unbound, !divided && unqueued:
		return nil, fmt.Errorf("ctrlcache: a controller watches %s, and with Coordination each needs both ctrlcache.Bind and its own ctrlcache.ControllerOptions, or neither", k.gvk.Kind)
	case !divided && !complete:
		return nil, fmt.Errorf("ctrlcache: a controller watches %s without ctrlcache.Bind and ctrlcache.ControllerOptions, and %w; add them", k.gvk.Kind, errPartOfTenants)
	case !divided && p.follows:
		t.manager.Options().Logger.Info("A controller without ctrlcache.Bind and ctrlcache.ControllerOptions does all its work on each replica that runs it; "+
			"add them, or use the manager's leader election", "watches", k.gvk.Kind)
	case divided && complete:
		return common{handler}, nil
	}
	return handler, nil
}

// AnyTenant returns a reader for code that must read the tenants of other replicas under
// [OwnTenantsOnly]. It reads this replica's from the cache, and the others from the API server, which
// takes the right to get, and knows no field index of the cache.
func AnyTenant(mgr manager.Manager) (client.Reader, error) {
	c, err := unwrap(mgr.GetCache())
	if err != nil {
		return nil, err
	}
	return anyTenant{c, mgr.GetAPIReader()}, nil
}

type anyTenant struct {
	cache *tenantCache
	live  client.Reader
}

// missed reports whether a read failed for a tenant that another replica has, or that is on its way here.
func (a anyTenant) missed(namespace string, err error) bool {
	return (errors.Is(err, tenantry.ErrNotTenant) || errors.Is(err, tenantry.ErrNotSynced)) && a.cache.manager.Standing(namespace).Selected
}

func (a anyTenant) Get(ctx context.Context, name client.ObjectKey, out client.Object, options ...client.GetOption) error {
	if err := a.cache.Get(ctx, name, out, options...); !a.missed(name.Namespace, err) {
		return err
	}
	return a.live.Get(ctx, name, out, options...)
}

func (a anyTenant) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	err := a.cache.List(ctx, out, options...)
	if !errors.Is(err, errPartOfTenants) && !a.missed(new(client.ListOptions).ApplyOptions(options).Namespace, err) {
		return err
	}
	if err := a.live.List(ctx, out, options...); err != nil {
		return err
	}
	items, err := meta.ExtractList(out)
	if err != nil {
		return err
	}
	return meta.SetList(out, slices.DeleteFunc(items, func(item runtime.Object) bool {
		object, _ := item.(client.Object)
		return !a.cache.manager.Standing(object.GetNamespace()).Selected && !a.cache.pinned(object.GetNamespace())
	}))
}
