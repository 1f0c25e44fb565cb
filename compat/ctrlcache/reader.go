package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// noContinue is the token that controller-runtime's cache puts on every list, so
// that a caller who pages gets an error and not a list that looks complete.
const noContinue = "continue-not-supported"

func (c *tenantCache) Get(ctx context.Context, name client.ObjectKey, out client.Object, options ...client.GetOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	k, err := c.readable(ctx, key, name.Namespace)
	if errors.Is(err, errDeleted) {
		return k.notFound(name.Name)
	}
	if err != nil {
		return err
	}
	if k.namespaced && name.Namespace == "" {
		return k.notFound(name.Name)
	}
	object, err := k.view.Get(name.Namespace, name.Name)
	if errors.Is(err, tenantry.ErrNotTenant) {
		err = c.hidden(k, name.Namespace)
	}
	if apierrors.IsNotFound(err) || errors.Is(err, errDeleted) {
		return k.notFound(name.Name)
	}
	if err != nil {
		return err
	}
	o := new(client.GetOptions).ApplyOptions(options)
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(k.handOut(object, o.UnsafeDisableDeepCopy)).Elem())
	return nil
}

// List returns objects in order of namespace and name. Across namespaces, it
// covers the visible tenants for which the kind has synced.
func (c *tenantCache) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	o := new(client.ListOptions).ApplyOptions(options)
	key, err := c.itemKeyOf(out)
	if err != nil {
		return err
	}
	k, err := c.readable(ctx, key, o.Namespace)
	if errors.Is(err, errDeleted) {
		return meta.SetList(out, nil)
	}
	if err == nil && k.namespaced && o.Namespace == "" {
		err = c.tenancy.checkListOfAll(key.gvk.Kind, options)
	}
	if err != nil {
		return err
	}
	if o.Continue != "" {
		return errors.New("ctrlcache: the continue list option is not supported by the cache; page with the manager's APIReader")
	}
	objects, err := k.find(o.Namespace, o.FieldSelector)
	if errors.Is(err, tenantry.ErrNotTenant) {
		err = c.hidden(k, o.Namespace)
	}
	if err != nil && !errors.Is(err, errDeleted) {
		return err
	}
	if k.namespaced && o.Namespace == "" {
		objects = c.visible(objects)
	}
	items := make([]runtime.Object, 0, len(objects))
	for _, object := range objects {
		if o.Limit > 0 && int64(len(items)) == o.Limit {
			break
		}
		if o.LabelSelector == nil || o.LabelSelector.Matches(labels.Set(object.GetLabels())) {
			items = append(items, k.handOut(object, o.UnsafeDisableDeepCopy))
		}
	}
	if err := meta.SetList(out, items); err != nil {
		return err
	}
	out.SetContinue(noContinue)
	return nil
}

func (c *tenantCache) itemKeyOf(list client.ObjectList) (kindKey, error) {
	gvk, err := apiutil.GVKForObject(list, c.options.Scheme)
	if err != nil {
		return kindKey{}, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	switch list.(type) {
	case runtime.Unstructured:
		return kindKey{gvk, reflect.TypeFor[*unstructured.Unstructured]()}, nil
	case *metav1.PartialObjectMetadataList:
		return kindKey{gvk, reflect.TypeFor[*metav1.PartialObjectMetadata]()}, nil
	}
	return c.typedKey(gvk)
}

// readable returns a kind once it has synced, if the namespace may be read.
func (c *tenantCache) readable(ctx context.Context, key kindKey, namespace string) (*kind, error) {
	if lifecycle.Closed(c.stopped) {
		return nil, c.stoppedError()
	}
	if c.options.ReaderFailOnMissingInformer && c.kinds.all()[key] == nil {
		return nil, &cache.ErrResourceNotCached{GVK: key.gvk}
	}
	k, err := c.watch(key)
	if err != nil {
		return nil, err
	}
	if !c.started.Load() {
		return nil, &cache.ErrCacheNotStarted{}
	}
	if err := c.awaitFor(ctx, k, k.view.Synced()); err != nil {
		return nil, err
	}
	if !k.namespaced || c.gate.shows(namespace) {
		return k, nil
	}
	// A read that comes just after Start waits, as it does in controller-runtime.
	if err := c.awaitFor(ctx, k, c.gate.settled); err != nil {
		return nil, err
	}
	if namespace != "" && !c.gate.shows(namespace) {
		return k, c.hidden(k, namespace)
	}
	return k, nil
}

var errDeleted = errors.New("the namespace was deleted")

func (c *tenantCache) hidden(k *kind, namespace string) error {
	if c.tenancy.deleted(namespace) {
		return errDeleted
	}
	return fmt.Errorf("cannot read %s in namespace %q: %w", k.gvk.Kind, namespace, c.tenancy.unreadable(namespace))
}

// visible drops the objects of hidden tenants. It asks once per namespace, so a
// tenant that joins meanwhile is listed whole or not at all.
func (c *tenantCache) visible(sorted []client.Object) []client.Object {
	var namespace string
	var shown bool
	kept := sorted[:0]
	for _, object := range sorted {
		if next := object.GetNamespace(); next != namespace {
			namespace, shown = next, c.gate.shows(next)
		}
		if shown {
			kept = append(kept, object)
		}
	}
	return kept
}

// find returns the shared objects that match a field selector, which may be nil.
func (k *kind) find(namespace string, selector fields.Selector) (objects []client.Object, err error) {
	if selector == nil {
		objects, err = k.view.List(namespace)
	} else {
		objects, err = k.byFields(namespace, selector)
	}
	if !k.namespaced && namespace != "" { // the view ignores the namespace, but controller-runtime does not
		return nil, err
	}
	return objects, err
}

func (k *kind) byFields(namespace string, selector fields.Selector) ([]client.Object, error) {
	terms, indexes := selector.Requirements(), k.indexes.all()
	inexact := func(term fields.Requirement) bool {
		return term.Operator != selection.Equals && term.Operator != selection.DoubleEquals
	}
	if len(terms) == 0 || slices.ContainsFunc(terms, inexact) {
		return nil, fmt.Errorf("ctrlcache: cannot list %s by %q: non-exact field matches are not supported by the cache; use field=value", k.gvk.Kind, selector)
	}
	for _, term := range terms {
		if indexes[term.Field] == nil {
			return nil, fmt.Errorf("ctrlcache: cannot list %s: index with name %s does not exist; add it with IndexField", k.gvk.Kind, indexName(term.Field))
		}
	}
	objects, err := k.view.ByIndex(namespace, indexName(terms[0].Field), terms[0].Value)
	for _, term := range terms[1:] {
		objects = slices.DeleteFunc(objects, func(object client.Object) bool {
			return !slices.Contains(indexes[term.Field](object), term.Value)
		})
	}
	return objects, err
}

// handOut returns what a reader gets of a cached object.
func (k *kind) handOut(object client.Object, shared *bool) runtime.Object {
	if k.shared || ptr.Deref(shared, false) {
		return object
	}
	own := object.DeepCopyObject()
	own.GetObjectKind().SetGroupVersionKind(k.gvk)
	return own
}

// notFound names the kind in place of the resource, as controller-runtime does.
func (k *kind) notFound(name string) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: k.gvk.Group, Resource: k.gvk.Kind}, name)
}
