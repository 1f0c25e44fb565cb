package informers

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Object is a Kubernetes object: a pointer to a typed struct, to an Unstructured
// or to a PartialObjectMetadata.
type Object interface {
	metav1.Object
	runtime.Object
}

// Scope says how many watches serve a source.
type Scope uint8

// The scopes. Package tenantry documents them.
const (
	ScopeAuto Scope = iota
	ScopeCluster
	ScopeNamespaced
)

// Options describes a source. Package tenantry documents the fields it shares.
type Options struct {
	LabelSelector, FieldSelector string
	Scope                        Scope
	Packed, KeepManagedFields    bool
	GVK                          schema.GroupVersionKind
	Transform                    func(Object) error
	// Like gives the objects' Go type, if the view's own is an interface.
	Like Object
	// Only limits a source with ScopeNamespaced to these tenants. The others read as empty.
	Only map[string]bool
	// Optional lets a tenant become active, though degraded, while its load keeps failing.
	// Its reads give ErrNotSynced until then.
	Optional bool
}

// kind is a validated Options.
type kind struct {
	Options
	goType reflect.Type // the struct, not the pointer
	form   feed.Form
	// untyped objects carry their GVK, which the server leaves out of list items.
	untyped bool
}

func newKind[T Object](scheme *runtime.Scheme, o Options) (*kind, error) {
	pointer := reflect.TypeFor[T]()
	if o.Like != nil {
		pointer = reflect.TypeOf(o.Like)
	}
	if pointer.Kind() != reflect.Pointer {
		return nil, fmt.Errorf("%s is not a pointer to a struct", pointer)
	}
	if o.Scope > ScopeNamespaced {
		return nil, fmt.Errorf("unknown Scope %d", o.Scope)
	}
	labelSelector, err := labels.Parse(o.LabelSelector)
	if err != nil {
		return nil, fmt.Errorf("bad LabelSelector %q: %w", o.LabelSelector, err)
	}
	fieldSelector, err := fields.ParseSelector(o.FieldSelector)
	if err != nil {
		return nil, fmt.Errorf("bad FieldSelector %q: %w", o.FieldSelector, err)
	}
	// Parsing sorts the terms, so that equal selectors share a stream however they are spelled.
	o.LabelSelector = strings.ReplaceAll(labelSelector.String(), "==", "=")
	o.FieldSelector = fieldSelector.String()
	k := &kind{Options: o, goType: pointer.Elem()}
	switch example := k.newObject().(type) {
	case *unstructured.Unstructured:
		k.untyped = true
	case *metav1.PartialObjectMetadata:
		k.untyped, k.form = true, feed.Metadata
	default:
		// Custom types inherit an Unmarshal from ObjectMeta that is not their own.
		if _, ok := example.(wire.Message); ok && strings.HasPrefix(k.goType.PkgPath(), "k8s.io/") {
			k.form = feed.Protobuf
		}
		if err := k.findGVK(scheme, example); err != nil {
			return nil, err
		}
	}
	if k.GVK.Kind == "" || k.GVK.Version == "" {
		return nil, errors.New("WatchOptions.GVK needs a version and a kind")
	}
	return k, nil
}

func (k *kind) findGVK(scheme *runtime.Scheme, example Object) error {
	known, _, err := scheme.ObjectKinds(example)
	switch {
	case k.GVK.Empty() && err != nil:
		return fmt.Errorf("%s is not in Options.Scheme; add it there, or set WatchOptions.GVK", k.goType)
	case k.GVK.Empty() && len(known) > 1:
		return fmt.Errorf("%s is in the scheme as %v; choose one with WatchOptions.GVK", k.goType, known)
	case k.GVK.Empty():
		k.GVK = known[0]
	case err == nil && known[0].Kind != k.GVK.Kind:
		return fmt.Errorf("WatchOptions.GVK names %s, but %s is a %s", k.GVK.Kind, k.goType, known[0].Kind)
	}
	return nil
}

func (k *kind) newObject() Object {
	object, _ := reflect.TypeAssert[Object](reflect.New(k.goType))
	return object
}

func newCodec[T Object](k *kind) *store.Codec[T] {
	c := &store.Codec[T]{GVK: k.GVK, GoType: k.goType, Untyped: k.untyped, Packed: k.Packed, KeepManagedFields: k.KeepManagedFields}
	if k.Transform != nil {
		c.Transform = func(o store.Object) error { return k.Transform(o) }
	}
	return c
}

// query lacks the resource, which takes discovery, and the namespace.
func (k *kind) query(source string) feed.Query {
	return feed.Query{Source: source, Labels: k.LabelSelector, Fields: k.FieldSelector, Form: k.form}
}

// resource guesses the plural, for names that are needed before discovery.
func (k *kind) resource() schema.GroupResource {
	plural, _ := meta.UnsafeGuessKindToResource(k.GVK)
	return plural.GroupResource()
}

func (k *kind) name() string {
	name := k.resource().String()
	if selectors := strings.Trim(k.LabelSelector+","+k.FieldSelector, ","); selectors != "" {
		name += "{" + selectors + "}"
	}
	return name
}

// key is equal for kinds that can share a source. Functions cannot be compared,
// so a kind with a Transform shares with none. Nor does one with Only or Optional.
func (k *kind) key(view reflect.Type) string {
	key := fmt.Sprintf("%s %s.%s %s %q %q %d %t %t", view, k.goType.PkgPath(), k.goType.Name(), k.GVK,
		k.LabelSelector, k.FieldSelector, k.Scope, k.Packed, k.KeepManagedFields)
	if k.Transform != nil || k.Only != nil || k.Optional {
		key += fmt.Sprintf(" %p", k)
	}
	return key
}
