package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var groupVersion = schema.GroupVersion{Group: "platform.tenantry.io", Version: "v1"}

// resource is a custom resource whose spec and status hold only strings.
type resource[Spec, Status comparable] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

func (r *resource[Spec, Status]) DeepCopyObject() runtime.Object {
	out := *r
	r.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// The kinds of crds.yaml. A Package is source code and what it was built into, a
// Function runs a Package, and an HTTPTrigger gives a Function a path.
type (
	pkg      = resource[pkgSpec, pkgStatus]
	function = resource[functionSpec, struct{}]
	trigger  = resource[triggerSpec, struct{}]
)

type pkgSpec struct {
	Source string `json:"source"`
}

type pkgStatus struct {
	Artifact string `json:"artifact"`
}

type functionSpec struct {
	Package string `json:"package"`
}

type triggerSpec struct {
	Path     string `json:"path"`
	Function string `json:"function"`
}
