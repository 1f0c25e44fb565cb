package install

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	accounts = "serviceaccounts"
	bindings = "rolebindings"
)

var provisioned = []schema.GroupVersionResource{
	corev1.SchemeGroupVersion.WithResource(accounts),
	rbacv1.SchemeGroupVersion.WithResource(bindings),
}

type objectKey struct{ resource, namespace, name string }

func (k objectKey) String() string { return k.resource + " " + k.namespace + "/" + k.name }

// Findings are the ways in which the cluster differs from what its labels ask for, each in words.
type Findings struct {
	Missing    []string // objects that a tenant lacks
	LeftBehind []string // objects of the install that should not be there
	Conditions []string // namespaces whose condition is wrong
	Touched    []string // foreign objects that were changed or deleted
}

// All returns every finding.
func (f Findings) All() []string {
	return slices.Concat(f.Touched, f.LeftBehind, f.Missing, f.Conditions)
}

// Audit reads the cluster, and asks the product nothing.
func (in *Install) Audit(ctx context.Context) (Findings, error) {
	var found Findings
	ours, versions := map[objectKey]bool{}, map[objectKey]string{}
	for _, resource := range provisioned {
		list, err := in.client.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return Findings{}, err
		}
		for _, object := range list.Items {
			key := objectKey{resource.Resource, object.Namespace, object.Name}
			versions[key] = object.ResourceVersion
			ours[key] = slices.ContainsFunc(object.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == in.name })
			if ours[key] && !in.tenants.Has(key.namespace) {
				found.LeftBehind = append(found.LeftBehind, key.String()+" was left behind")
			}
		}
	}
	for key, version := range in.foreign {
		if versions[key] != version {
			found.Touched = append(found.Touched, "foreign "+key.String()+" was changed or deleted")
		}
	}

	namespaces, err := in.fixture.Cluster.Admin().CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Findings{}, err
	}
	for _, namespace := range namespaces.Items {
		want := "none"
		if in.tenants.Has(namespace.Name) {
			want = "True/Active"
			for _, resource := range provisioned {
				key := objectKey{resource.Resource, namespace.Name, in.name}
				if in.foreign[key] != "" {
					want = "False/Degraded"
				} else if !ours[key] {
					found.Missing = append(found.Missing, key.String()+" is missing")
				}
			}
		}
		if have, message := in.condition(namespace.Status.Conditions); have != want {
			found.Conditions = append(found.Conditions, fmt.Sprintf("the condition of %s is %s %q, not %s", namespace.Name, have, message, want))
		}
	}
	return found, nil
}

func (in *Install) condition(conditions []corev1.NamespaceCondition) (state, message string) {
	for _, c := range conditions {
		if string(c.Type) == "tenantry.io/"+in.name {
			return string(c.Status) + "/" + c.Reason, c.Message
		}
	}
	return "none", ""
}
