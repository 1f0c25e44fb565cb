package rig

import (
	"context"
	"errors"
	"net/http"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	environment = "runtime"
	// Settings names the ConfigMap and the Secret of every function.
	Settings = "settings"
)

// Route is the path at which CreateFunction's function answers a GET.
func Route(namespace string, executor fv1.ExecutorType) string {
	return "/" + namespace + "/" + string(executor)
}

// CreateEnvironment makes one with a pool and a builder, and what else its functions refer to.
func (c *Cluster) CreateEnvironment(ctx context.Context, namespace string) error {
	settings := metav1.ObjectMeta{Name: Settings}
	_, configMap := c.Admin().CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: settings}, metav1.CreateOptions{})
	_, secret := c.Admin().CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: settings}, metav1.CreateOptions{})
	return errors.Join(configMap, secret, c.CreatePackage(ctx, namespace, "code", fv1.Archive{Type: fv1.ArchiveTypeLiteral, Literal: []byte("hello")}), c.CreatePool(ctx, namespace, environment))
}

// CreatePool makes a bare Environment.
func (c *Cluster) CreatePool(ctx context.Context, namespace, name string) error {
	_, err := c.Fission.CoreV1().Environments(namespace).Create(ctx, &fv1.Environment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       fv1.EnvironmentSpec{Version: 3, Poolsize: 1, Runtime: fv1.Runtime{Image: "runtime:1"}, Builder: fv1.Builder{Image: "builder:1"}},
	}, metav1.CreateOptions{})
	return err
}

// CreatePackage makes one that needs no build.
func (c *Cluster) CreatePackage(ctx context.Context, namespace, name string, code fv1.Archive) error {
	_, err := c.Fission.CoreV1().Packages(namespace).Create(ctx, &fv1.Package{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       fv1.PackageSpec{Environment: fv1.EnvironmentReference{Namespace: namespace, Name: environment}, Deployment: code},
	}, metav1.CreateOptions{})
	return err
}

// CreateFunction makes a function that is named after its executor, and its route.
func (c *Cluster) CreateFunction(ctx context.Context, namespace string, executor fv1.ExecutorType) error {
	return c.CreateNamedFunction(ctx, namespace, string(executor), executor)
}

// CreateNamedFunction is CreateFunction for a namespace with many.
func (c *Cluster) CreateNamedFunction(ctx context.Context, namespace, name string, executor fv1.ExecutorType) error {
	meta := metav1.ObjectMeta{Name: name}
	spec := fv1.FunctionSpec{
		Environment: fv1.EnvironmentReference{Namespace: namespace, Name: environment},
		Package:     fv1.FunctionPackageRef{PackageRef: fv1.PackageRef{Namespace: namespace, Name: "code"}},
		ConfigMaps:  []fv1.ConfigMapReference{{Namespace: namespace, Name: Settings}},
		Secrets:     []fv1.SecretReference{{Namespace: namespace, Name: Settings}},
		Concurrency: 1, RequestsPerPod: 10, // the router reports a request's end after its answer
		InvokeStrategy: fv1.InvokeStrategy{
			StrategyType:      fv1.StrategyTypeExecution,
			ExecutionStrategy: fv1.ExecutionStrategy{ExecutorType: executor, MinScale: 1, MaxScale: 2},
		},
	}
	if executor == fv1.ExecutorTypeContainer {
		spec.PodSpec = &corev1.PodSpec{
			Containers:                    []corev1.Container{{Name: meta.Name, Image: "function:1", Ports: []corev1.ContainerPort{{ContainerPort: 8888}}}},
			TerminationGracePeriodSeconds: new(int64),
		}
	}
	if _, err := c.Fission.CoreV1().Functions(namespace).Create(ctx, &fv1.Function{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := c.Fission.CoreV1().HTTPTriggers(namespace).Create(ctx, &fv1.HTTPTrigger{
		ObjectMeta: meta,
		Spec: fv1.HTTPTriggerSpec{
			RelativeURL: "/" + namespace + "/" + name, Methods: []string{http.MethodGet},
			FunctionReference: fv1.FunctionReference{Type: fv1.FunctionReferenceTypeFunctionName, Name: meta.Name},
		},
	}, metav1.CreateOptions{})
	return err
}
