package preset

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

const fissionGroup = "fission.io"

// An account is a ServiceAccount's name, and what it may do in a tenant.
type account struct {
	name  string
	rules []rbacv1.PolicyRule
}

var (
	get    = []string{"get"}
	read   = []string{"get", "list", "watch"}
	report = []string{"get", "update", "patch"}
	manage = []string{"get", "list", "watch", "create", "patch", "delete"}
	write  = []string{"get", "list", "watch", "create", "update", "patch", "delete"}
)

// tenantAccounts run in function and builder Pods.
var tenantAccounts = []account{
	{"fission-fetcher", []rbacv1.PolicyRule{
		allow(get, "", "pods", "configmaps", "secrets", "serviceaccounts"),
		allow(get, fissionGroup, "packages"),
		allow([]string{"get", "list", "watch", "create", "update", "patch"}, "", "events"),
	}},
	{"fission-builder", []rbacv1.PolicyRule{
		allow(get, "", "configmaps", "secrets"),
		allow(get, fissionGroup, "packages"),
	}},
}

// controlPlaneAccounts get the rights that Fission's chart v1.27.0 gives them in a static namespace, but
// for Leases, which they keep in their own, and for making accounts, which is the daemon's job here.
var controlPlaneAccounts = []account{
	{"fission-executor", []rbacv1.PolicyRule{
		allow(write, fissionGroup, "environments", "functions", "packages"),
		allow(report, fissionGroup, "functions/status"),
		allow(manage, "", "pods", "replicationcontrollers"),
		allow(write, "", "services"),
		allow([]string{"get", "list", "watch", "create", "patch"}, "", "events"),
		allow(read, "", "configmaps", "secrets"),
		allow(write, "apps", "deployments", "deployments/scale", "replicasets"),
		allow(write, "autoscaling", "horizontalpodautoscalers"),
		allow([]string{"get", "list"}, "metrics.k8s.io", "pods"),
	}},
	{"fission-router", []rbacv1.PolicyRule{
		allow(write, fissionGroup, "environments", "functions", "httptriggers", "packages"),
		allow(report, fissionGroup, "httptriggers/status"),
		allow(read, "discovery.k8s.io", "endpointslices"),
		allow(read, "", "services"),
	}},
	{"fission-buildermgr", []rbacv1.PolicyRule{
		allow(write, fissionGroup, "environments", "functions", "packages"),
		allow(report, fissionGroup, "functions/status", "packages/status"),
		allow(manage, "", "pods", "services"),
		allow([]string{"create", "patch"}, "", "events"),
		allow(read, "", "configmaps", "secrets"),
		allow([]string{"list", "create", "delete"}, "apps", "deployments"),
	}},
}

func allow(verbs []string, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: verbs}
}

// Objects returns what each tenant gets: both accounts, with their Roles and bindings. If
// controlPlane names a namespace, the executor, router and buildermgr there get theirs too.
func Objects(controlPlane string) ([]*unstructured.Unstructured, error) {
	var typed []runtime.Object
	for _, a := range tenantAccounts {
		typed = append(typed, &corev1.ServiceAccount{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
			ObjectMeta: metav1.ObjectMeta{Name: a.name},
		})
		typed = append(typed, a.grant(manifest.Variable)...)
	}
	if controlPlane != "" {
		for _, a := range controlPlaneAccounts {
			typed = append(typed, a.grant(controlPlane)...)
		}
	}
	objects := make([]*unstructured.Unstructured, len(typed))
	for i, obj := range typed {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		if err != nil {
			return nil, fmt.Errorf("cannot build Fission's %T: %w", obj, err)
		}
		objects[i] = &unstructured.Unstructured{Object: fields}
	}
	return objects, nil
}

// grant returns the Role and binding for the account that lives in home.
func (a account) grant(home string) []runtime.Object {
	// The chart's own start with the release's name, which is often "fission".
	meta := metav1.ObjectMeta{Name: "tenantry-" + a.name}
	version := rbacv1.SchemeGroupVersion.String()
	return []runtime.Object{
		&rbacv1.Role{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "Role"}, ObjectMeta: meta, Rules: a.rules},
		&rbacv1.RoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "RoleBinding"}, ObjectMeta: meta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: a.name, Namespace: home}},
		},
	}
}
