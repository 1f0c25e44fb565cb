package rig

import (
	"context"
	"net/http"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const environment = "runtime"

// Route is the path at which CreateFunction's function answers a GET.
func Route(namespace string, executor fv1.ExecutorType) string {
	return "/" + namespace + "/" + string(executor)
}

// CreateEnvironment makes one with a pool and a builder.
func (c *Cluster) CreateEnvironment(ctx context.Context, namespace string) error {
	_, err := c.Fission.CoreV1().Environments(namespace).Create(ctx, &fv1.Environment{
		ObjectMeta: metav1.ObjectMeta{Name: environment},
		Spec:       fv1.EnvironmentSpec{Version: 3, Poolsize: 1, Runtime: fv1.Runtime{Image: "runtime:1"}, Builder: fv1.Builder{Image: "builder:1"}},
	}, metav1.CreateOptions{})
	return err
}

// CreateFunction makes a function that is named after its executor, and its route.
func (c *Cluster) CreateFunction(ctx context.Context, namespace string, executor fv1.ExecutorType) error {
	meta := metav1.ObjectMeta{Name: string(executor)}
	spec := fv1.FunctionSpec{
		Environment: fv1.EnvironmentReference{Namespace: namespace, Name: environment},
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
			RelativeURL: Route(namespace, executor), Methods: []string{http.MethodGet},
			FunctionReference: fv1.FunctionReference{Type: fv1.FunctionReferenceTypeFunctionName, Name: meta.Name},
		},
	}, metav1.CreateOptions{})
	return err
}
