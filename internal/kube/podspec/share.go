package podspec

import (
	"iter"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Share makes the equal resource lists of a new object, and of an earlier one, one map.
// like may be nil, and is only read.
func Share(object, like runtime.Object) {
	var space [sharedLists]corev1.ResourceList
	known := space[:0]
	share := func(list corev1.ResourceList) corev1.ResourceList {
		if len(list) == 0 {
			return list
		}
		if i := slices.IndexFunc(known, func(other corev1.ResourceList) bool { return sameList(list, other) }); i >= 0 {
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

// sameList compares spellings too, so that sharing changes nothing that can be seen.
func sameList(a, b corev1.ResourceList) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer() || maps.Equal(a, b)
}

func resourcesOf(object runtime.Object) iter.Seq[*corev1.ResourceRequirements] {
	return func(yield func(*corev1.ResourceRequirements) bool) {
		spec, _ := locate(object)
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
