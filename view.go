package tenantry

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/part"
)

// Object is a Kubernetes object: a pointer to a typed struct, to an
// unstructured.Unstructured or to a metav1.PartialObjectMetadata.
type Object = informers.Object

// Scope says how many watches serve a view, and so which rights it needs.
type Scope = informers.Scope

// The scopes.
const (
	// ScopeAuto is ScopeCluster if that is allowed, and otherwise ScopeNamespaced.
	ScopeAuto = informers.ScopeAuto
	// ScopeCluster opens one watch and splits it by namespace in the process. It
	// needs list and watch on the resource cluster-wide.
	ScopeCluster = informers.ScopeCluster
	// ScopeNamespaced opens one watch per tenant. It needs rights in the tenants only.
	ScopeNamespaced = informers.ScopeNamespaced
)

// WatchOptions describes what to watch. Views of one Go type with equal options
// share their watches and their objects.
type WatchOptions struct {
	// LabelSelector and FieldSelector are applied by the server.
	LabelSelector string
	FieldSelector string
	Scope         Scope
	// Packed bounds the objects that stay decoded to the latest thousand or so that were read. Without
	// it, objects are kept compressed too, and each stays decoded for as long as it is in use.
	Packed bool
	// GVK is the kind of unstructured and metadata-only objects, and of Go types
	// that are not in the Scheme.
	GVK schema.GroupVersionKind
	// KeepManagedFields keeps metadata.managedFields, which is otherwise dropped.
	KeepManagedFields bool
	// Transform changes each object in place before it is cached, say to drop
	// fields. It runs once for each version. A view with a Transform has watches of its own.
	Transform func(Object) error
}

func (o WatchOptions) inner() informers.Options {
	return informers.Options{
		LabelSelector: o.LabelSelector, FieldSelector: o.FieldSelector, Scope: o.Scope,
		Packed: o.Packed, KeepManagedFields: o.KeepManagedFields, GVK: o.GVK, Transform: o.Transform,
	}
}

// View serves the objects of one kind in every tenant. The objects that it
// returns are shared: copy one before changing it.
//
// The objects of a cluster-scoped kind belong to no tenant. Reads of them ignore
// the namespace, and their events have an empty Tenant.
type View[T Object] struct {
	inner *informers.View[T]
}

// Watch returns a view of the objects of type T. It does no I/O, and may be
// called while the Manager runs. A tenant is not active before its objects are
// loaded; one that already is stays so, and its reads give ErrNotSynced meanwhile.
func Watch[T Object](m *Manager, o WatchOptions) (*View[T], error) {
	if m == nil {
		return nil, errors.New("tenantry: Watch needs a Manager")
	}
	inner, err := informers.Watch[T](m.sources, o.inner())
	if err != nil {
		return nil, err
	}
	return &View[T]{inner}, nil
}

// Get returns an object. The error is NotFound only if the tenant's cache is
// loaded and lacks it; see ErrNotTenant and ErrNotSynced. During an API outage
// it serves the last known state.
func (v *View[T]) Get(namespace, name string) (T, error) { return v.inner.Get(namespace, name) }

// List returns a tenant's objects in order of name, or an error as Get does. It
// fails if one of them cannot be decoded, rather than leave it out. The empty
// namespace lists every tenant that has synced.
func (v *View[T]) List(namespace string) ([]T, error) { return v.inner.List(namespace) }

// AddIndex adds an index over the objects of every tenant, present and future.
// values must be pure: it runs when the index is read, for what has changed since.
func (v *View[T]) AddIndex(name string, values func(T) []string) error {
	if values == nil {
		return fmt.Errorf("tenantry: index %q is nil", name)
	}
	return v.inner.AddIndex(name, values)
}

// ByIndex is List for the objects that have a value in an index.
func (v *View[T]) ByIndex(namespace, index, value string) ([]T, error) {
	return v.inner.ByIndex(namespace, index, value)
}

// Narrow returns a view of the objects that also match a label and a field
// selector, either of which may be empty. It filters in the process and opens no
// watch, and any string, number or boolean field will do. To its handlers, an
// object that stops matching is deleted. It has its own indexes and its own Close.
func (v *View[T]) Narrow(labelSelector, fieldSelector string) (*View[T], error) {
	inner, err := v.inner.Narrow(labelSelector, fieldSelector)
	if err != nil {
		return nil, err
	}
	return &View[T]{inner}, nil
}

// Synced closes once each tenant that was there when the watch began has synced,
// has failed, or waits for something outside the process. It stays open while a
// load that all tenants share is failing, or the kind is not served.
func (v *View[T]) Synced() <-chan struct{} { return v.inner.Synced() }

// Close ends the view and its handlers, and the watches unless another view shares them.
func (v *View[T]) Close() { v.inner.Close() }

// Event is the latest state of one object.
type Event[T Object] struct {
	Tenant Tenant
	// Object is the last known state if Deleted is set.
	Object  T
	Deleted bool
}

// Handle calls h for the objects of each active tenant, and for their changes.
//
//   - h gets the latest state at least once, in order per object. States that it
//     was too slow for are skipped.
//   - An object that is deleted before its turn gives its last state and then its
//     delete. Past 1,000 such objects waiting in one tenant, further ones are only logged.
//   - A tenant's calls never overlap, start after every Add, and end before any
//     Remove. Tenants take turns, and up to Workers of a shard run at once.
//   - An error retries that object alone. A call has 30 seconds.
//   - A tenant's leaving is not a deletion, and sends no event. Only when the
//     namespace is deleted does each object that is still cached get its delete.
//
// The name appears in logs and metrics, so it should not vary by tenant.
func (v *View[T]) Handle(name string, h func(context.Context, Event[T]) error) (*Registration, error) {
	if h == nil {
		return nil, fmt.Errorf("tenantry: handler %q is nil", name)
	}
	stop, done, err := v.inner.Handle(name, func(ctx context.Context, t part.Tenant, object T, deleted bool) error {
		return h(ctx, Event[T]{Tenant: tenantOf(t), Object: object, Deleted: deleted})
	})
	if err != nil {
		return nil, err
	}
	return &Registration{stop, done}, nil
}

// Registration is a handler's place on a view.
type Registration struct {
	stop func()
	done <-chan struct{}
}

// Close drops the handler's queued events and cancels its running calls. It
// does not wait for them, so a handler may close itself.
func (r *Registration) Close() { r.stop() }

// Done closes after Close, once the handler's last call has returned.
func (r *Registration) Done() <-chan struct{} { return r.done }
