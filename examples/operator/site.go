package main

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var groupVersion = schema.GroupVersion{Group: "examples.tenantry.io", Version: "v1"}

// Site is a set of pages, each of which the operator keeps in a ConfigMap.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   SiteSpec   `json:"spec,omitzero"`
	Status SiteStatus `json:"status,omitzero"`
}

// SiteSpec is what the user wants.
type SiteSpec struct {
	// Pages maps each page's name to its text.
	Pages map[string]string `json:"pages,omitempty"`
}

// SiteStatus is what the operator has done.
type SiteStatus struct {
	// ObservedGeneration is the last generation whose pages were all published.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// SiteList is a list of Sites.
type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Site `json:"items"`
}

func (s *Site) deepCopy() *Site {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Pages = maps.Clone(s.Spec.Pages)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (s *Site) DeepCopyObject() runtime.Object { return s.deepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *SiteList) DeepCopyObject() runtime.Object {
	out := &SiteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]Site, len(l.Items))}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].deepCopy()
	}
	return out
}

func addSites(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(groupVersion, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
}
