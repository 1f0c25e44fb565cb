package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/namespaces/receipts"
	"github.com/tenantry/tenantry/internal/part"
)

// LastCall has Bind call last for each object of a kind when its tenant is deselected, after the
// tenant's last Reconcile. Use it to clean up what the operator's finalizers guard, and to take them
// off, which nobody would do afterwards. example is an empty object of a kind that the controller watches.
//
// The tenant does not leave until every call has succeeded, so last must be idempotent. If it is deselected
// while nobody serves it, whoever serves its shard next makes the calls. That takes a Lease for each
// tenant, and the rights to them, as [tenantry.Subscriber] SureRemove describes.
func LastCall[T client.Object](example T, last func(context.Context, T) error) BindOption {
	return func(mgr manager.Manager, t *tenancy) error {
		gvk, err := apiutil.GVKForObject(example, mgr.GetScheme())
		var empty runtime.Object
		if err == nil {
			empty, err = listOf(example, gvk, mgr.GetScheme())
		}
		if err != nil || last == nil {
			return fmt.Errorf("ctrlcache: LastCall needs a function, and a kind that is in the scheme: %w", cmp.Or(err, errors.New("the function is nil")))
		}
		stop := func(ctx context.Context, tenant part.Tenant, why part.Reason) error {
			if why != tenantry.Deselected || t.manager.Standing(tenant.Name).Selected {
				return nil
			}
			if err := t.quiesce(ctx, tenant.Name); err != nil {
				return err
			}
			// The cache may not have the finalizer that the last Reconcile has added.
			list, _ := empty.DeepCopyObject().(client.ObjectList)
			if err := mgr.GetCache().List(ctx, list, client.InNamespace(tenant.Name), fromServer); err != nil && !errors.Is(err, errNotCached) {
				return err
			}
			return callEach(ctx, list, last)
		}
		// An operator that was never granted the Leases goes on, and its tenants say what they lack.
		terms := receipts.Terms{Optional: true}
		if !t.shared {
			terms.Elected = mgr.Elected()
		}
		start := func(context.Context, part.Tenant) error { return nil }
		return extend.Receipts(t.manager).Subscribe(part.Part{Name: t.nameLastCall(gvk.GroupKind()), Stage: part.Subscribe, Start: start, Stop: stop}, terms)
	}
}

// nameLastCall gives the same name in every process of one program, since it is stored.
func (t *tenancy) nameLastCall(kind schema.GroupKind) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	name := "ctrlcache/last-call/" + kind.String()
	if t.lastCalls[kind]++; t.lastCalls[kind] > 1 {
		name += "#" + strconv.Itoa(t.lastCalls[kind])
	}
	return name
}

func callEach[T client.Object](ctx context.Context, list client.ObjectList, last func(context.Context, T) error) error {
	var failures []error
	err := meta.EachListItem(list, func(item runtime.Object) error {
		object, _ := item.(T)
		if err := last(ctx, object); client.IgnoreNotFound(err) != nil {
			failures = append(failures, fmt.Errorf("the last call for %s failed: %w", object.GetName(), err))
		}
		return ctx.Err()
	})
	return errors.Join(err, errors.Join(failures[:min(len(failures), 3)]...))
}

func listOf(example client.Object, gvk schema.GroupVersionKind, scheme *runtime.Scheme) (list runtime.Object, err error) {
	gvk.Kind += "List"
	switch example.(type) {
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		return scheme.New(gvk)
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list, nil
}
