package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry"
)

// Kind is a namespaced kind to adopt, with its callback. For and ForKind make one.
type Kind struct {
	gvk     schema.GroupVersionKind
	example runtime.Object // gives the gvk of a typed kind
	list    lister
}

// A lister reads a kind's objects in one namespace.
type lister func(context.Context, *tenantry.Manager, string, tenantry.WatchOptions) ([]object, error)

// object is a decoded object, and the callback bound to it.
type object struct {
	metav1.Object
	keep func(context.Context, tenantry.Tenant) (bool, error)
}

// For adopts the kind of a Go type that is in the manager's Scheme.
//
// keep says whether to adopt an object of an earlier instance or to discard it. An
// error stops the tenant's adoption before any discard, and it is tried again, so keep
// may be asked about an object more than once. Its calls for one tenant never overlap.
// A nil keep keeps everything, and loads only metadata: For[appsv1.Deployment](nil).
func For[O any, T interface {
	*O
	tenantry.Object
}](keep func(context.Context, tenantry.Tenant, T) (bool, error)) Kind {
	return Kind{example: T(new(O)), list: listerOf(keep)}
}

// ForKind is like For, for a kind without a Go type.
func ForKind(gvk schema.GroupVersionKind, keep func(context.Context, tenantry.Tenant, *unstructured.Unstructured) (bool, error)) Kind {
	return Kind{gvk: gvk, list: listerOf(keep)}
}

func listerOf[T tenantry.Object](keep func(context.Context, tenantry.Tenant, T) (bool, error)) lister {
	if keep == nil {
		return listerOf(func(context.Context, tenantry.Tenant, *metav1.PartialObjectMetadata) (bool, error) { return true, nil })
	}
	return func(ctx context.Context, m *tenantry.Manager, namespace string, o tenantry.WatchOptions) ([]object, error) {
		items, err := tenantry.List[T](ctx, m, namespace, o)
		objects := make([]object, len(items))
		for i, item := range items {
			objects[i] = object{item, func(ctx context.Context, t tenantry.Tenant) (bool, error) { return keep(ctx, t, item) }}
		}
		return objects, err
	}
}

// identify fills in the gvk of each typed kind.
func identify(kinds []Kind, scheme *runtime.Scheme) error {
	var problems []error
	for i := range kinds {
		k := &kinds[i]
		if k.example != nil {
			gvks, _, err := scheme.ObjectKinds(k.example)
			if err != nil {
				problems = append(problems, fmt.Errorf("Options.Kinds[%d]: add %T to the manager's Scheme, or use ForKind: %w", i, k.example, err))
				continue
			}
			k.gvk = gvks[0]
		}
		switch {
		case k.gvk.Kind == "" || k.gvk.Version == "":
			problems = append(problems, fmt.Errorf("Options.Kinds[%d] lacks a kind or a version; make it with For or ForKind", i))
		case slices.ContainsFunc(kinds[:i], func(other Kind) bool { return other.gvk.GroupKind() == k.gvk.GroupKind() }):
			problems = append(problems, fmt.Errorf("Options.Kinds[%d]: %s is listed twice; remove one", i, k.gvk.Kind))
		}
	}
	return errors.Join(problems...)
}
