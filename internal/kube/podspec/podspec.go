// Package podspec makes decoded Pods and Pod templates smaller. A list of requests or
// limits takes about 700 bytes as a map, which makes these lists a third of a decoded
// Pod, and a workload's Pods repeat them. So equal lists become one map. Within a tenant,
// so do equal environments, volumes, mounts, ports, arguments, tolerations and probes.
package podspec

import (
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// sharedLists bounds the search for an equal list, whatever the number of containers.
const sharedLists = 8

// level is a message on the way from an object to its PodSpec, and its field that leads on.
type level struct {
	message wire.Message
	field   protowire.Number
}

// path ends at the first level without a message.
type path [3]level

// locate returns nil for a kind without a PodSpec.
func locate(object runtime.Object) (*corev1.PodSpec, path) {
	switch o := object.(type) {
	case *corev1.Pod:
		return &o.Spec, path{{o, 2}}
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec, path{{o, 2}, {&o.Spec, 3}, {&o.Spec.Template, 2}}
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec, path{{o, 2}, {&o.Spec, 3}, {&o.Spec.Template, 2}}
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec, path{{o, 2}, {&o.Spec, 3}, {&o.Spec.Template, 2}}
	case *batchv1.Job:
		return &o.Spec.Template.Spec, path{{o, 2}, {&o.Spec, 6}, {&o.Spec.Template, 2}}
	}
	return nil, path{}
}

// In reports whether objects of this kind have a PodSpec.
func In(object runtime.Object) bool {
	spec, _ := locate(object)
	return spec != nil
}
