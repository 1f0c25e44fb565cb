package executor

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/crd"
	"github.com/fission/fission/pkg/executor/fscache"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
)

// loading is how long the cache may still be loading a tenant before that counts as a failure.
var loading = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Steps: 10}

// An adopter takes the place of stock's start, which deletes whatever an earlier executor made. Fission's
// reconcilers adopt Deployments by themselves. That leaves the warm Pods, and what has lost its owner.
type adopter struct {
	client.Client
	warm *fscache.FunctionServiceCache
}

func (a adopter) adopt(ctx context.Context, t tenantry.Tenant) error {
	return retry.OnError(loading, func(err error) bool { return errors.Is(err, tenantry.ErrNotSynced) && ctx.Err() == nil }, func() error {
		var pods corev1.PodList
		var deployments appsv1.DeploymentList
		// A tenant whose Functions or Environments cannot be read has failed, even if it has no workload yet.
		for _, list := range []client.ObjectList{&pods, &deployments, &fv1.FunctionList{}, &fv1.EnvironmentList{}} {
			if err := a.List(ctx, list, client.InNamespace(t.Name)); err != nil {
				return err
			}
		}
		var failures []error
		for i := range pods.Items {
			failures = append(failures, a.adoptPod(ctx, &pods.Items[i]))
		}
		for i := range deployments.Items {
			failures = append(failures, a.sweep(ctx, &deployments.Items[i]))
		}
		return errors.Join(failures...)
	})
}

// owner reads the object that three labels name. It is false if that is gone, or has been made again.
func (a adopter) owner(ctx context.Context, of client.Object, namespace, name, uid string, into client.Object) (bool, error) {
	labels := of.GetLabels()
	err := a.Get(ctx, client.ObjectKey{Namespace: labels[namespace], Name: labels[name]}, into)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return string(into.GetUID()) == labels[uid], err
}

// isOurs tells a workload that an executor made from one that merely has its labels.
func isOurs(workload client.Object, ownerUID string) bool {
	return workload.GetAnnotations()[fv1.EXECUTOR_INSTANCEID_LABEL] != "" && workload.GetLabels()[ownerUID] != "" && workload.GetDeletionTimestamp() == nil
}

func (a adopter) adoptPod(ctx context.Context, pod *corev1.Pod) error {
	if _, known := a.warm.PodToFsvc.Load(pod.Name); known || pod.Labels["managed"] != "false" || !isOurs(pod, fv1.FUNCTION_UID) {
		return nil
	}
	var fn fv1.Function
	var env fv1.Environment
	hasFunction, err := a.owner(ctx, pod, fv1.FUNCTION_NAMESPACE, fv1.FUNCTION_NAME, fv1.FUNCTION_UID, &fn)
	hasEnvironment, other := a.owner(ctx, pod, fv1.ENVIRONMENT_NAMESPACE, fv1.ENVIRONMENT_NAME, fv1.ENVIRONMENT_UID, &env)
	if err = errors.Join(err, other); err != nil {
		return keepIfForeign(err)
	}
	// An outdated Pod gets the generation 0, for which no request asks, and so the idle reaper takes it.
	key := metav1.ObjectMeta{Namespace: pod.Labels[fv1.FUNCTION_NAMESPACE], Name: pod.Labels[fv1.FUNCTION_NAME], UID: types.UID(pod.Labels[fv1.FUNCTION_UID])}
	retain := 0
	sameImage := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return strings.HasSuffix(c.Image, env.Spec.Runtime.Image) })
	if generation := strconv.FormatInt(fn.Generation, 10); hasFunction && hasEnvironment && sameImage && pod.Labels[fv1.FUNCTION_GENERATION] == generation {
		key.Generation, retain = fn.Generation, fn.GetRetainPods()
	}
	s := &fscache.FuncSvc{
		Name: pod.Name, Function: &key, Environment: &env, Executor: fv1.ExecutorTypePoolmgr, Ctime: time.Now(), Atime: time.Now(),
		Address:           cmp.Or(pod.Annotations[fv1.ANNOTATION_SVC_HOST], net.JoinHostPort(pod.Status.PodIP, "8888")),
		KubernetesObjects: []corev1.ObjectReference{{Kind: "pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}},
	}
	a.warm.PodToFsvc.Store(pod.Name, s)
	a.warm.AddFunc(ctx, *s, fn.GetRequestPerPod(), retain)
	a.warm.MarkAvailable(crd.CacheKeyURGFromMeta(&key), s.Address) // AddFunc counts a request
	return nil
}

// keepIfForeign leaves alone a workload whose labels name a namespace that is no tenant.
func keepIfForeign(err error) error {
	if errors.Is(err, tenantry.ErrNotTenant) {
		return nil
	}
	return err
}

// sweep deletes a Deployment that no reconciler will ever look at.
func (a adopter) sweep(ctx context.Context, d *appsv1.Deployment) error {
	doomed, wanted, err := []client.Object{d}, true, error(nil)
	switch executor := fv1.ExecutorType(d.Labels[fv1.EXECUTOR_TYPE]); {
	case executor == fv1.ExecutorTypePoolmgr && isOurs(d, fv1.ENVIRONMENT_UID):
		// A pool's name ends with its Environment's version, and Fission makes another under the present one.
		var env fv1.Environment
		wanted, err = a.owner(ctx, d, fv1.ENVIRONMENT_NAMESPACE, fv1.ENVIRONMENT_NAME, fv1.ENVIRONMENT_UID, &env)
		wanted = wanted && strings.HasSuffix(d.Name, "-"+env.ResourceVersion)
	case executor != fv1.ExecutorTypePoolmgr && isOurs(d, fv1.FUNCTION_UID):
		var fn fv1.Function
		wanted, err = a.owner(ctx, d, fv1.FUNCTION_NAMESPACE, fv1.FUNCTION_NAME, fv1.FUNCTION_UID, &fn)
		wanted = wanted && fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == executor
		same := metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name}
		doomed = []client.Object{&autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: same}, &corev1.Service{ObjectMeta: same}, d}
	}
	if wanted || err != nil {
		return keepIfForeign(err)
	}
	for _, object := range doomed {
		if err := a.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (a adopter) forget(ctx context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
	for _, s := range warmPods(a.warm) {
		if s.KubernetesObjects[0].Namespace == t.Name || s.Function.Namespace == t.Name {
			a.warm.MarkFuncDeleted(crd.CacheKeyURGFromMeta(s.Function))
			a.warm.DeleteFunctionSvc(ctx, s)
		}
	}
	return nil
}
