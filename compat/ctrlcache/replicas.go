package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenantry/tenantry"
)

var errPartOfTenants = errors.New("with Coordination, this replica caches only some of the tenants")

// ThisReplica is a list option for a List across namespaces that means only this replica's
// tenants, as in a function that maps an event to requests. With Coordination, such a List
// fails without it, rather than pass a part off as the whole.
var ThisReplica client.ListOption = thisReplica{}

type thisReplica struct{}

func (thisReplica) ApplyToList(*client.ListOptions) {}

// checkListOfAll is asked before a kind that follows the tenants is listed across namespaces.
func (t *tenancy) checkListOfAll(kind string, options []client.ListOption) error {
	isOurs := func(option client.ListOption) bool {
		_, ok := option.(thisReplica)
		return ok
	}
	if !t.shared || slices.ContainsFunc(options, isOurs) {
		return nil
	}
	return fmt.Errorf("ctrlcache: cannot list %s in all namespaces: %w; add ctrlcache.ThisReplica for those, or read through ctrlcache.AnyTenant", kind, errPartOfTenants)
}

// checkHandler is asked before a handler is added for a kind that follows the tenants. It refuses a
// controller that would reconcile some replica's tenants and not the others'.
//
// Nothing in controller-runtime tells a cache which controller a handler is for, so this looks at
// the queue that the handler feeds. A handler of any other type is the program's own.
func (t *tenancy) checkHandler(kind string, handler toolscache.ResourceEventHandler) error {
	value := reflect.Indirect(reflect.ValueOf(handler))
	if !t.shared || value.Kind() != reflect.Struct || value.Type().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/internal/source" {
		return nil
	}
	t.mu.Lock()
	bound := t.binds >= len(t.queues)
	t.mu.Unlock()
	if bound && isOurQueue(value.FieldByName("queue")) {
		return nil
	}
	return fmt.Errorf("ctrlcache: a controller watches %s without both ctrlcache.Bind and ctrlcache.ControllerOptions, and %w; "+
		"add them, or give that controller a cache of its own", kind, errPartOfTenants)
}

// isOurQueue also looks inside the wrapper that a controller puts around a queue without priorities.
func isOurQueue(value reflect.Value) bool {
	for value.Kind() == reflect.Interface || value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	if value.Kind() != reflect.Struct {
		return false
	}
	return value.Type() == reflect.TypeFor[queue]() || isOurQueue(value.FieldByName("TypedRateLimitingInterface"))
}

// AnyTenant returns a reader for webhooks, and other code that must read the tenants of other
// replicas too. It reads this replica's from the cache, and the others from the API server, which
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
