package adopt

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry"
)

// Fission returns the options for the objects of Fission's executor: those with the label
// executorType, stamped in the annotation executorInstanceId or the older label of that name.
// It keeps every Deployment, Service and HorizontalPodAutoscaler, and the Pods that are
// ready. Pods come first in Kinds, so replace Kinds[0] to judge them otherwise.
func Fission() Options {
	const key = "executorInstanceId"
	return Options{
		Selector: "executorType", StampKey: key, LegacyLabel: key,
		Kinds: []Kind{
			For(keepReady),
			For[appsv1.Deployment](nil),
			For[corev1.Service](nil),
			For[autoscalingv2.HorizontalPodAutoscaler](nil),
		},
	}
}

// keepReady goes by the containers, as Fission does, and not by the Ready condition.
func keepReady(_ context.Context, _ tenantry.Tenant, pod *corev1.Pod) (bool, error) {
	unready := func(s corev1.ContainerStatus) bool { return !s.Ready }
	return pod.Status.PodIP != "" && !slices.ContainsFunc(pod.Status.ContainerStatuses, unready), nil
}
