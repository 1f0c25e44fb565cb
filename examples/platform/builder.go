package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tenantry/tenantry"
)

// addBuilder keeps each Package's artifact in step with its source. The build is
// only a tidying of white space.
func addBuilder(mgr *tenantry.Manager) error {
	packages, err := watch[*pkg](mgr, "Package")
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(mgr.RESTConfig())
	if err != nil {
		return err
	}
	build := func(ctx context.Context, p *pkg) error {
		artifact := strings.Join(strings.Fields(p.Spec.Source), " ")
		if artifact == p.Status.Artifact {
			return nil
		}
		status, err := json.Marshal(pkgStatus{artifact})
		if err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":%s}`, p.ResourceVersion, status)
		_, err = client.Resource(groupVersion.WithResource("packages")).Namespace(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return nil // the newer state has an event of its own
		}
		return err
	}
	_, err = packages.Handle("builder", func(ctx context.Context, e tenantry.Event[*pkg]) error {
		if e.Deleted {
			return nil
		}
		return build(ctx, e.Object)
	})
	if err != nil {
		return err
	}
	// A tenant whose packages cannot be built does not become active.
	return mgr.Subscribe(tenantry.Subscriber{
		Name: "builder",
		Add: func(ctx context.Context, t tenantry.Tenant) error {
			all, err := packages.List(t.Name)
			for _, p := range all {
				if err := build(ctx, p); err != nil {
					return err
				}
			}
			return err
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil }, // it keeps nothing
	})
}
