package tenancy

import (
	"context"
	"errors"
	"slices"
	"strings"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

// registerAdoption replaces Fission's adoption and clean-up, and returns the subscribers to wait for.
//
// Fission keeps its own random id, which differs from the stamp that adoption writes. So after
// each join it brings every Deployment up to date once, with what changed while nobody watched.
func (c *component) registerAdoption() ([]string, error) {
	options := adopt.Fission()
	options.Kinds = []adopt.Kind{
		adopt.For(func(_ context.Context, _ tenantry.Tenant, pod *corev1.Pod) (bool, error) {
			if !specialized(pod) {
				return true, nil // its Deployment decides
			}
			_, err := c.environmentOf(pod)
			if err != nil {
				return keepUnlessGone(err)
			}
			return warm(pod), nil
		}),
		adopt.For(wanted[*appsv1.Deployment](c)),
		adopt.For(wanted[*corev1.Service](c)),
		adopt.For(wanted[*autoscalingv2.HorizontalPodAutoscaler](c)),
	}
	adopter, err := adopt.Register(c.manager, options)
	if err != nil {
		return nil, err
	}
	return []string{adopter.Name()}, nil
}

// wanted keeps a workload for as long as its function or environment asks for it.
func wanted[T tenantry.Object](c *component) func(context.Context, tenantry.Tenant, T) (bool, error) {
	return func(_ context.Context, _ tenantry.Tenant, object T) (bool, error) {
		executorType := fv1.ExecutorType(object.GetLabels()[fv1.EXECUTOR_TYPE])
		if executorType == fv1.ExecutorTypePoolmgr {
			env, err := c.environmentOf(object)
			if err != nil {
				return keepUnlessGone(err)
			}
			// Fission looks for a pool under the environment's present version, and makes one if there is none.
			return strings.HasSuffix(object.GetName(), "-"+env.ResourceVersion), nil
		}
		fn, err := c.functionOf(object)
		if err != nil {
			return keepUnlessGone(err)
		}
		return fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == executorType, nil
	}
}

var errReplaced = errors.New("another object has its name now")

func keepUnlessGone(err error) (bool, error) {
	switch {
	case apierrors.IsNotFound(err), errors.Is(err, errReplaced):
		return false, nil
	case errors.Is(err, tenantry.ErrNotTenant):
		return true, nil // the cache cannot know
	}
	return false, err
}

func (c *component) environmentOf(object metav1.Object) (*fv1.Environment, error) {
	l := object.GetLabels()
	return owner(c.environments, l[fv1.ENVIRONMENT_NAMESPACE], l[fv1.ENVIRONMENT_NAME], l[fv1.ENVIRONMENT_UID])
}

func (c *component) functionOf(object metav1.Object) (*fv1.Function, error) {
	l := object.GetLabels()
	return owner(c.functions, l[fv1.FUNCTION_NAMESPACE], l[fv1.FUNCTION_NAME], l[fv1.FUNCTION_UID])
}

func owner[T tenantry.Object](view *tenantry.View[T], namespace, name, uid string) (T, error) {
	object, err := view.Get(namespace, name)
	if err == nil && string(object.GetUID()) != uid {
		err = errReplaced
	}
	return object, err
}

func specialized(pod *corev1.Pod) bool {
	return pod.Labels[fv1.EXECUTOR_TYPE] == string(fv1.ExecutorTypePoolmgr) && pod.Labels["managed"] == "false"
}

// warm reports whether a specialized Pod has loaded its function, and is ready.
func warm(pod *corev1.Pod) bool {
	unready := func(s corev1.ContainerStatus) bool { return !s.Ready }
	return pod.Annotations[fv1.ANNOTATION_SVC_HOST] != "" && pod.Status.PodIP != "" && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, unready)
}

// A WarmPod has loaded a function, and belongs in the executor's function cache.
type WarmPod struct {
	*corev1.Pod
	Environment *fv1.Environment
	// Function has only a name and a UID if the Pod is out of date. No request
	// matches that, so the Pod is left to the idle reaper.
	Function *fv1.Function
}

// WarmPods returns the Pods that adoption has kept for a tenant's functions.
func WarmPods(namespace string) ([]WarmPod, error) {
	pods, err := process.pods.List(process.resolver.GetFunctionNS(namespace))
	if err != nil {
		return nil, err
	}
	var found []WarmPod
	for _, pod := range pods {
		if !specialized(pod) || !warm(pod) || pod.Labels[fv1.FUNCTION_NAMESPACE] != namespace {
			continue
		}
		env, err := process.environmentOf(pod)
		if errors.Is(err, tenantry.ErrNotSynced) {
			return nil, err
		}
		if err != nil {
			continue
		}
		fn, err := process.functionOf(pod)
		if err != nil || !current(pod, fn, env) {
			fn = &fv1.Function{ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: pod.Labels[fv1.FUNCTION_NAME], UID: types.UID(pod.Labels[fv1.FUNCTION_UID]),
			}}
		}
		found = append(found, WarmPod{pod, env.DeepCopy(), fn.DeepCopy()})
	}
	return found, nil
}

func current(pod *corev1.Pod, fn *fv1.Function, env *fv1.Environment) bool {
	return pod.Annotations[fv1.FUNCTION_RESOURCE_VERSION] == fn.ResourceVersion &&
		slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == env.Spec.Runtime.Image })
}
