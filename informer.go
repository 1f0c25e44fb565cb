package tenantry

import (
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/informers"
)

// Informer returns a client-go informer over the objects of all tenants, for
// existing handlers, listers and factories. It opens no watch of its own, and
// works whether or not it is run. Running it ties its handlers to that context;
// once it has stopped, Informer returns a new one.
//
// Its handlers are called as [View.Handle]'s are, except that each is called
// serially, has no timeout, and is resynced only if it asks for a period. An
// update's old object is the last one that the handler was given, and a delete is
// never a DeletedFinalStateUnknown. The store is read-only. Its Get fails with
// ErrNotTenant or ErrNotSynced, but its lists cannot fail, and leave such tenants out.
func (v *View[T]) Informer() cache.SharedIndexInformer { return v.inner.Informer() }

// InformerIn is Informer for one membership of one tenant: ask for it in Add. It
// stops after that tenant's Remove. For a namespace that is not a tenant, it has
// already stopped and never syncs.
//
// Handlers start after every Add, so Add may wait for the informer's HasSynced but
// not for a registration's.
func (v *View[T]) InformerIn(namespace string) cache.SharedIndexInformer {
	return v.inner.InformerIn(namespace)
}

// DeleteOnLeave marks an informer's handler that wants a delete for each object
// of a tenant that is Deselected. Use it for handlers that keep state in memory,
// never for ones that destroy workloads.
func DeleteOnLeave(handler cache.ResourceEventHandler) cache.ResourceEventHandler {
	return informers.DeleteOnLeave(handler)
}
