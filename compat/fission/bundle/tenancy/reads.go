package tenancy

import (
	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/tenantry/tenantry"
)

// Environments returns those of every tenant, from the executor's cache. They are read-only,
// like all that the functions of this file return.
func Environments() []*fv1.Environment { return loaded(process.environments, All) }

// Functions returns those of every tenant, from the executor's cache.
func Functions() []*fv1.Function { return loaded(process.functions, All) }

// Function reads the executor's cache.
func Function(namespace, name string) (*fv1.Function, error) {
	return process.functions.Get(namespace, name)
}

// Deployment reads the executor's cache.
func Deployment(namespace, name string) (*appsv1.Deployment, error) {
	return process.deployments.Get(namespace, name)
}

// BuilderPods returns the builders' Pods of one namespace, as a store would.
func BuilderPods(namespace string) []any {
	var pods []any
	for _, pod := range loaded(process.pods, namespace) {
		pods = append(pods, pod)
	}
	return pods
}

// loaded is for callers that poll, and for which nothing is as good as not yet.
func loaded[T tenantry.Object](view *tenantry.View[T], namespace string) []T {
	objects, _ := view.List(namespace)
	return objects
}
