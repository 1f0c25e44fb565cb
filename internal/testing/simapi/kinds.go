package simapi

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is a Kubernetes object: a typed built-in one, or one whose TypeMeta is set.
type Object interface {
	metav1.Object
	runtime.Object
}

// Kind is a kind that the server serves.
type Kind struct {
	GVK        schema.GroupVersionKind
	Resource   string
	Namespaced bool
	custom     bool // it is served in JSON only
}

// The kinds.
var (
	Namespaces      = core("Namespace", "namespaces", false)
	Nodes           = core("Node", "nodes", false)
	ConfigMaps      = core("ConfigMap", "configmaps", true)
	Pods            = core("Pod", "pods", true)
	Secrets         = core("Secret", "secrets", true)
	Services        = core("Service", "services", true)
	ServiceAccounts = core("ServiceAccount", "serviceaccounts", true)
	// Widgets is a custom kind without a schema.
	Widgets = NewKind(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, "widgets", true)
)

var standard = []Kind{Namespaces, Nodes, ConfigMaps, Pods, Secrets, Services, ServiceAccounts, Widgets}

func core(kind, resource string, namespaced bool) Kind {
	return NewKind(corev1.SchemeGroupVersion.WithKind(kind), resource, namespaced)
}

// NewKind describes a kind for Options.Kinds. One that client-go does not know is a custom resource.
func NewKind(gvk schema.GroupVersionKind, resource string, namespaced bool) Kind {
	return Kind{GVK: gvk, Resource: resource, Namespaced: namespaced, custom: !scheme.Scheme.Recognizes(gvk)}
}

// New returns an empty object of the kind.
func (k Kind) New() Object {
	if k.custom {
		u := &unstructured.Unstructured{}
		u.SetGroupVersionKind(k.GVK)
		return u
	}
	object, _ := must(scheme.Scheme.New(k.GVK)).(Object)
	return object
}

func (k Kind) groupPath() string {
	if k.GVK.Group == "" {
		return "/api/" + k.GVK.Version
	}
	return "/apis/" + k.GVK.GroupVersion().String()
}

// KindOf finds an object's kind by its Go type, or else by its TypeMeta.
func (s *Server) KindOf(o Object) (Kind, error) {
	gvk := o.GetObjectKind().GroupVersionKind()
	if known, _, err := scheme.Scheme.ObjectKinds(o); err == nil {
		gvk = known[0]
	}
	if t := s.tables[gvk]; t != nil {
		return t.kind, nil
	}
	return Kind{}, fmt.Errorf("a %T of kind %q is not served", o, gvk.Kind)
}

// must is for failures that only a mistake in the calling test can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic("simapi: " + err.Error())
	}
	return value
}
