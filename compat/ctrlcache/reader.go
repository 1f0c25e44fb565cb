package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

// errDeleted is about a namespace that is gone, and so has no objects.
var errDeleted = errors.New("the namespace was deleted")

func (c *tenantCache) Get(ctx context.Context, name client.ObjectKey, out client.Object, options ...client.GetOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	k, err := c.readable(key)
	if err != nil {
		return err
	}
	if !k.namespaced {
		name.Namespace = ""
	}
	var o client.GetOptions
	if len(options) > 0 { // applying them allocates
		o = *new(client.GetOptions).ApplyOptions(options)
	}
	r := read{ctx: ctx, cache: c, kind: k, frozen: c.frozen.Load(), consistent: !o.DisableReadYourWritesConsistency}
	p := k.pieceOf(name.Namespace)
	object, err := r.get(p, name)
	if r.overtaken() {
		r.frozen = true
		object, err = r.get(p, name)
	}
	switch {
	case err == nil:
	case apierrors.IsNotFound(err), errors.Is(err, errDeleted):
		return k.notFound(name.Name)
	default:
		return c.inStockWords(err, "get", name, name.Namespace, p)
	}
	if found := reflect.TypeOf(object); found != key.goType {
		return fmt.Errorf("cache had type %s, but %s was asked for", found, key.goType)
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(k.handOut(object, o.UnsafeDisableDeepCopy)).Elem())
	return nil
}

// List returns objects in order of namespace and name. Across namespaces, it
// covers every tenant, or fails.
func (c *tenantCache) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	o := new(client.ListOptions).ApplyOptions(options)
	key, err := c.itemKeyOf(out)
	if err != nil {
		return err
	}
	k, err := c.readable(key)
	if err != nil {
		return err
	}
	flags := flagsOf(options)
	if k.follows && o.Namespace == "" {
		if err := c.tenancy.checkListOfAll(key.gvk.Kind, flags); err != nil {
			return err
		}
	}
	if o.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	r := read{ctx: ctx, cache: c, kind: k, frozen: c.frozen.Load(), flags: flags, consistent: !o.DisableReadYourWritesConsistency}
	found, err := r.list(o)
	if r.overtaken() {
		r.frozen = true
		found, err = r.list(o)
	}
	if err != nil && !errors.Is(err, errDeleted) {
		return c.inStockWords(err, "list", o.Namespace, o.Namespace, k.pieceOf(o.Namespace))
	}
	items := make([]runtime.Object, 0, len(found))
	for _, object := range found {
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

// readable returns a kind, which need not have synced, if the cache takes reads.
func (c *tenantCache) readable(key kindKey) (*kind, error) {
	k := c.kinds.all()[key]
	switch {
	case k == nil && c.options.ReaderFailOnMissingInformer:
		return nil, &cache.ErrResourceNotCached{GVK: key.gvk}
	case lifecycle.Closed(c.stopped) && (k == nil || !c.frozen.Load()):
		return nil, c.stoppedError()
	}
	k, err := c.watch(key)
	if err == nil && !c.started.Load() {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return k, err
}

// unknownNamespaceError is tenantry.ErrNotTenant in the words of the stock cache.
type unknownNamespaceError struct {
	words string
	cause error
}

func (e *unknownNamespaceError) Error() string { return e.words }
func (e *unknownNamespaceError) Unwrap() error { return e.cause }

// inStockWords rewords the error for a namespace that is not cached. That of another
// replica's tenant keeps its advice.
func (c *tenantCache) inStockWords(err error, verb string, what any, namespace string, p *piece) error {
	if !errors.Is(err, tenantry.ErrNotTenant) || p != nil && c.manager.Standing(namespace).Selected {
		return err
	}
	words := fmt.Sprintf("unable to %s: %v because of unknown namespace for the cache", verb, what)
	if errors.Is(err, &notTenantError{namespace: namespace, left: true}) {
		words += ": it has stopped being a tenant; wrap the reconciler in ctrlcache.Bind to drop the requests of such a namespace"
	}
	return &unknownNamespaceError{words, err}
}

// handOut returns what a reader gets of a cached object.
func (k *kind) handOut(object client.Object, shared *bool) runtime.Object {
	if p := k.pieceOf(object.GetNamespace()); ptr.Deref(shared, false) || p != nil && *p.UnsafeDisableDeepCopy {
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
