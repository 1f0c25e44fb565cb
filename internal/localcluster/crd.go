package localcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
)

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
func (c *Cluster) InstallCRD(ctx context.Context, group, kind string) (schema.GroupVersionResource, error) {
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind})
	last := c.admin.Discovery().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(fmt.Appendf(nil, crdTemplate, resource.Resource, group, kind)).Do(ctx).Error()
	if last != nil && !apierrors.IsAlreadyExists(last) {
		return resource, fmt.Errorf("cannot define %s: %w", kind, last)
	}
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = c.serves(ctx, resource)
		return last == nil, nil
	})
	return resource, errors.Join(err, last)
}

func (c *Cluster) serves(ctx context.Context, resource schema.GroupVersionResource) error {
	discovery, groupVersion := c.admin.Discovery(), resource.GroupVersion().String()
	lists := func(list *metav1.APIResourceList) bool {
		return list.GroupVersion == groupVersion &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	}
	// The aggregated and the per-group discovery documents are updated separately.
	_, all, err := discovery.ServerGroupsAndResources()
	if err != nil {
		return err
	}
	one, err := discovery.ServerResourcesForGroupVersion(groupVersion)
	if err != nil {
		return err
	}
	if !lists(one) || !slices.ContainsFunc(all, lists) {
		return fmt.Errorf("%s is not in discovery", resource.GroupResource())
	}
	return discovery.RESTClient().Get().AbsPath("/apis", groupVersion, resource.Resource).Do(ctx).Error()
}
