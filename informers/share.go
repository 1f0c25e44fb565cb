package informers

import (
	"iter"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// sharedLists bounds the search for an equal list, whatever the number of containers.
const sharedLists = 8

// shareResources makes the equal requests and limits of a new object, and of an earlier
// one of its tenant, one map. Each such map takes about 700 bytes, which makes them a
// third of a decoded Pod, and a workload's Pods repeat them. Nothing is shared between
// tenants, and like is only read.
func shareResources(object, like Object) {
	var space [sharedLists]corev1.ResourceList
	known := space[:0]
	share := func(list corev1.ResourceList) corev1.ResourceList {
		if len(list) == 0 {
			return list
		}
		if i := slices.IndexFunc(known, func(other corev1.ResourceList) bool { return maps.EqualFunc(list, other, sameQuantity) }); i >= 0 {
			return known[i]
		}
		if len(known) < sharedLists {
			known = append(known, list)
		}
		return list
	}
	for r := range resourcesOf(like) {
		share(r.Requests)
		share(r.Limits)
	}
	for r := range resourcesOf(object) {
		r.Requests, r.Limits = share(r.Requests), share(r.Limits)
	}
}

// sameQuantity compares spellings too, so that sharing changes nothing that can be seen.
func sameQuantity(a, b resource.Quantity) bool { return a == b }

func resourcesOf(object Object) iter.Seq[*corev1.ResourceRequirements] {
	return func(yield func(*corev1.ResourceRequirements) bool) {
		spec := podSpecOf(object)
		if spec == nil {
			return
		}
		for _, containers := range [...][]corev1.Container{spec.Containers, spec.InitContainers} {
			for i := range containers {
				if !yield(&containers[i].Resources) {
					return
				}
			}
		}
	}
}

func podSpecOf(object Object) *corev1.PodSpec {
	switch o := object.(type) {
	case *corev1.Pod:
		return &o.Spec
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	}
	return nil
}
