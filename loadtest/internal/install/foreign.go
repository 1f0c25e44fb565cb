package install

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A decoy is a way for somebody else's object to look like the install's.
type decoy struct {
	resource string
	suffix   string // after the install's name; with one, the object looks like one to prune
	labelled bool
}

var decoys = []decoy{
	{accounts, "", true}, {bindings, "", false}, {accounts, "-old", true},
	{bindings, "", true}, {accounts, "", false}, {bindings, "-old", true},
}

// Plant creates one foreign object in each namespace, for Audit to watch over.
func (in *Install) Plant(ctx context.Context, namespaces []string) error {
	for i, namespace := range namespaces {
		d := decoys[i%len(decoys)]
		meta := metav1.ObjectMeta{Namespace: namespace, Name: in.name + d.suffix}
		if d.labelled {
			meta.Labels = map[string]string{manifest.OwnerLabel: in.name, manifest.TenantLabel: namespace}
		}
		key := objectKey{d.resource, namespace, meta.Name}
		object, err := in.create(ctx, d.resource, meta)
		if err != nil {
			return fmt.Errorf("cannot plant %s: %w", key, err)
		}
		in.foreign[key] = object.GetResourceVersion()
	}
	return nil
}

func (in *Install) create(ctx context.Context, resource string, meta metav1.ObjectMeta) (metav1.Object, error) {
	admin, opts := in.fixture.Cluster.Admin(), metav1.CreateOptions{FieldManager: "somebody-else"}
	if resource == accounts {
		return admin.CoreV1().ServiceAccounts(meta.Namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, opts)
	}
	// Another role than the config's, which only deleting the binding could put right.
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "edit"}
	return admin.RbacV1().RoleBindings(meta.Namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role}, opts)
}
