package clustertest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

const crdTemplate = `{
	"apiVersion": "apiextensions.k8s.io/v1",
	"kind": "CustomResourceDefinition",
	"metadata": {"name": "%[1]s.%[2]s"},
	"spec": {
		"group": "%[2]s",
		"scope": "Namespaced",
		"names": {"plural": "%[1]s", "kind": "%[3]s"},
		"versions": [{
			"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
		}]
	}
}`

// InstallCRD defines a namespaced kind at version v1 that accepts any fields, unless
// it exists, and waits until it is both served and discoverable. group needs a dot.
func (e *Env) InstallCRD(t testing.TB, group, kind string) schema.GroupVersionResource {
	t.Helper()
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind})
	var crd unstructured.Unstructured
	require.NoError(t, crd.UnmarshalJSON(fmt.Appendf(nil, crdTemplate, resource.Resource, group, kind)))
	if _, err := e.Dynamic.Resource(crds).Create(t.Context(), &crd, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		require.NoError(t, err)
	}

	lists := func(list *metav1.APIResourceList) bool {
		return list.GroupVersion == resource.GroupVersion().String() &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	}
	EventuallyNoError(t, func() error {
		// The aggregated and the per-group discovery documents are updated separately.
		_, all, err := e.Admin.Discovery().ServerGroupsAndResources()
		if err != nil {
			return err
		}
		one, err := e.Admin.Discovery().ServerResourcesForGroupVersion(resource.GroupVersion().String())
		if err != nil {
			return err
		}
		if !lists(one) || !slices.ContainsFunc(all, lists) {
			return fmt.Errorf("%s is not in discovery", resource.GroupResource())
		}
		_, err = e.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{})
		return err
	})
	return resource
}
