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
	"github.com/tenantry/tenantry/internal/feed"
	"github.com/tenantry/tenantry/internal/wire"
)

// Kind is a namespaced kind to adopt, with its callback. For and ForKind make one.
type Kind struct {
	gvk     schema.GroupVersionKind
	example runtime.Object // gives the gvk of a typed kind
	form    feed.Form
	decode  func(*wire.Object) (object, error)
}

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
	k := Kind{example: T(new(O)), form: feed.JSON}
	if _, ok := k.example.(wire.Message); ok {
		k.form = feed.Protobuf
	}
	return bind(k, keep, func(raw *wire.Object) (T, error) {
		typed := T(new(O))
		return typed, wire.Unmarshal(raw.Format, raw.Raw, typed)
	})
}

// ForKind is like For, for a kind without a Go type.
func ForKind(gvk schema.GroupVersionKind, keep func(context.Context, tenantry.Tenant, *unstructured.Unstructured) (bool, error)) Kind {
	return bind(Kind{gvk: gvk, form: feed.JSON}, keep, func(raw *wire.Object) (*unstructured.Unstructured, error) {
		u := &unstructured.Unstructured{}
		err := wire.Unmarshal(raw.Format, raw.Raw, &u.Object)
		u.SetGroupVersionKind(gvk) // the items of a built-in list do not say
		return u, err
	})
}

func bind[T metav1.Object](k Kind, keep func(context.Context, tenantry.Tenant, T) (bool, error), decode func(*wire.Object) (T, error)) Kind {
	if keep == nil {
		k.form, k.decode = feed.Metadata, decodeKept
		return k
	}
	k.decode = func(raw *wire.Object) (object, error) {
		typed, err := decode(raw)
		return object{typed, func(ctx context.Context, t tenantry.Tenant) (bool, error) { return keep(ctx, t, typed) }}, err
	}
	return k
}

func decodeKept(raw *wire.Object) (object, error) {
	meta := &metav1.PartialObjectMetadata{}
	err := wire.Unmarshal(raw.Format, raw.Raw, meta)
	return object{meta, func(context.Context, tenantry.Tenant) (bool, error) { return true, nil }}, err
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
