package tenantry_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// widget is a custom resource with a Go type.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Data              struct {
		Size string `json:"size"`
	} `json:"data"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	return &out
}

var (
	widgetKind    = schema.GroupVersionKind{Group: "test.tenantry.io", Version: "v1", Kind: "Widget"}
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")
)

func TestEveryScopeAndFormConforms(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	resources := map[schema.GroupVersionKind]schema.GroupVersionResource{
		configMapKind: corev1.SchemeGroupVersion.WithResource("configmaps"),
		widgetKind:    env.InstallCRD(t, widgetKind.Group, widgetKind.Kind),
	}
	forms := []struct {
		name string
		kind schema.GroupVersionKind
		run  func(*testing.T, schema.GroupVersionResource, tenantry.WatchOptions)
	}{
		{"typed", configMapKind, conform[*corev1.ConfigMap]},
		{"custom", widgetKind, conform[*widget]},
		{"unstructured", configMapKind, conform[*unstructured.Unstructured]},
		{"unstructured custom", widgetKind, conform[*unstructured.Unstructured]},
		{"metadata", configMapKind, conform[*metav1.PartialObjectMetadata]},
		{"metadata custom", widgetKind, conform[*metav1.PartialObjectMetadata]},
	}
	for _, form := range forms {
		for scopeName, scope := range scopes {
			for _, packed := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/%s/packed=%t", form.name, scopeName, packed), func(t *testing.T) {
					form.run(t, resources[form.kind], tenantry.WatchOptions{
						GVK: form.kind, Scope: scope, Packed: packed, LabelSelector: "shown", FieldSelector: "metadata.name!=secret",
					})
				})
			}
		}
	}
}

func conform[T tenantry.Object](t *testing.T, resource schema.GroupVersionResource, o tenantry.WatchOptions) {
	f := setUp(t, tenantry.Options{}, clustertest.Rule(resource.Group, resource.Resource, "list", "watch"))
	ctx, objects := t.Context(), f.env.Dynamic.Resource(resource)
	create := func(namespace, name, label string) {
		u := &unstructured.Unstructured{Object: map[string]any{"data": map[string]any{"size": `a "quoted" \ size`}}}
		u.SetGroupVersionKind(o.GVK)
		u.SetName(name)
		u.SetLabels(map[string]string{label: "1"})
		_, err := objects.Namespace(namespace).Create(ctx, u, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	create(first, "a", "shown")
	create(first, "unlabelled", "hidden")
	create(first, "secret", "shown")
	create(late, "old", "shown")

	view, j := watch[T](f, o), &journal{}
	_, err := view.Get(first, "a")
	require.ErrorIs(t, err, tenantry.ErrNotSynced, "before Run")
	record(t, j, view)
	f.subscribe(j, tenantry.Subscriber{Name: "s", Add: func(_ context.Context, tenant tenantry.Tenant) error {
		all, err := view.List(tenant.Name)
		j.note(tenant.Name, "add sees %d", len(all))
		return err
	}})
	f.start()

	j.await(t, first, "add sees 1", "put a")
	a, err := view.Get(first, "a")
	require.NoError(t, err)
	assert.Equal(t, first, a.GetNamespace())
	assert.NotEmpty(t, a.GetUID())
	assert.Empty(t, a.GetManagedFields())
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(a)
	require.NoError(t, err)
	if _, metadataOnly := tenantry.Object(a).(*metav1.PartialObjectMetadata); metadataOnly {
		assert.Equal(t, o.GVK, a.GetObjectKind().GroupVersionKind())
	} else {
		assert.Equal(t, map[string]any{"size": `a "quoted" \ size`}, content["data"])
	}
	_, err = view.Get(first, "unlabelled")
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
	_, err = view.Get(late, "old")
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	_, err = view.List(late)
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)

	_, err = objects.Namespace(first).Patch(ctx, "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"shown":"2"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	j.await(t, first, "add sees 1", "put a", "put a")
	a, err = view.Get(first, "a")
	require.NoError(t, err)
	assert.Equal(t, "2", a.GetLabels()["shown"])
	require.NoError(t, objects.Namespace(first).Delete(ctx, "a", metav1.DeleteOptions{}))
	j.await(t, first, "add sees 1", "put a", "put a", "delete a")

	// A late joiner is backfilled, and nothing touches the other tenant.
	f.requests.Reset()
	f.tenants.Label(t, late)
	j.await(t, late, "add sees 1", "put old")
	assert.Equal(t, 1, f.requests.Count(apirecord.Verb("list"), apirecord.Namespace(late)))
	assert.Equal(t, f.requests.Count(), f.requests.Count(apirecord.Namespace(late)))
	assert.Len(t, j.of(first), 4)
	assert.Equal(t, []string{"old"}, names(t, view, ""))

	// Leaving is not deletion, and what happens meanwhile is not replayed.
	f.tenants.Unlabel(t, late)
	f.awaitPhase(tenantry.PhaseRemoved, late)
	_, err = view.Get(late, "old")
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	require.NoError(t, objects.Namespace(late).Delete(ctx, "old", metav1.DeleteOptions{}))
	create(late, "new", "shown")
	f.tenants.Label(t, late)
	j.await(t, late, "add sees 1", "put old", "s remove Deselected", "add sees 1", "put new")
}
