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

// Object is a Kubernetes object: a typed built-in one, or an Unstructured Widget.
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
	Widgets = Kind{
		GVK:      schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"},
		Resource: "widgets", Namespaced: true, custom: true,
	}
)

var kinds = []Kind{Namespaces, Nodes, ConfigMaps, Pods, Secrets, Services, ServiceAccounts, Widgets}

func core(kind, resource string, namespaced bool) Kind {
	return Kind{GVK: corev1.SchemeGroupVersion.WithKind(kind), Resource: resource, Namespaced: namespaced}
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

func kindOf(o Object) Kind {
	gvks, _, _ := scheme.Scheme.ObjectKinds(o) // an unknown type has none
	for _, k := range kinds {
		if len(gvks) > 0 && gvks[0] == k.GVK {
			return k
		}
	}
	panic(fmt.Sprintf("simapi: a %T of kind %v is not served", o, gvks))
}

// must is for failures that only a mistake in the calling test can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic("simapi: " + err.Error())
	}
	return value
}
