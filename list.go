package tenantry

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/informers"
)

// List reads a namespace's objects from the API server, for a decision that no cache is fresh
// enough for. The read is consistent, and waits its turn among the Manager's MaxLoads. The
// objects are the caller's own. Scope and Packed have no meaning here.
func List[T Object](ctx context.Context, m *Manager, namespace string, o WatchOptions) ([]T, error) {
	return informers.List[T](ctx, m.sources, namespace, o.inner())
}

// Resolve finds a kind's resource, for a dynamic or metadata client made from RESTConfig.
// The answer is cached. If the server lacks the kind, the error satisfies
// meta.IsNoMatchError, and a later call asks again.
func (m *Manager) Resolve(ctx context.Context, gvk schema.GroupVersionKind) (resource schema.GroupVersionResource, namespaced bool, err error) {
	found, err := m.feeds.Client.Resolve(ctx, gvk)
	return found.GroupVersionResource, found.Namespaced, err
}
