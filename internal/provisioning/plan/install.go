package plan

import (
	"encoding/hex"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// An Install is a config, ready to be rendered.
type Install struct {
	Name      string
	Templates []manifest.Template // in the config's order
	Keep      bool                // what a tenant has stays when it leaves
}

// Compile checks the objects of a config. selector chooses its tenants.
func Compile(name, selector string, objects []*unstructured.Unstructured, keep bool) (*Install, error) {
	install := &Install{Name: name, Keep: keep}
	for i, obj := range objects {
		t, err := manifest.New(obj)
		if err != nil {
			return nil, fmt.Errorf("object at index %d: %w", i, err)
		}
		install.Templates = append(install.Templates, t)
	}
	return install, install.Check(selector)
}

// Check finds a conflict among the manifests, or between them and a selector.
func (i *Install) Check(selector string) error {
	if c := manifest.CheckSet(i.Templates, selector); c != nil {
		return fmt.Errorf("object at index %d: %s", c.Index, c.Describe(func(i int) string { return fmt.Sprint("at index ", i) }))
	}
	return nil
}

// Digests sum up the objects, and a choice of tenants, for the record.
func (i *Install) Digests(selector string, listed []string) (objects, tenants string) {
	var whole, public []map[string]any
	for _, t := range i.Templates {
		whole, public = append(whole, t.Source.Object), append(public, withoutSecrets(t.GVK.GroupKind(), t.Source.Object))
	}
	ofWhole, ofPublic := fingerprint(whole), fingerprint(public)
	ofTenants := fingerprint(append([]string{selector}, slices.Compact(slices.Sorted(slices.Values(listed)))...))
	// One byte tells nearly every new password from the old, and is too little to confirm a guess.
	return hex.EncodeToString(append(ofPublic[:], ofWhole[0])), hex.EncodeToString(ofTenants[:])
}

// An Age says when a manifest came into the config.
type Age string

// The ages. A manifest that has none is new.
const (
	New       Age = "new"
	Successor Age = "successor" // it came as another went, and stays new
	Old       Age = "old"
)

// ID names a manifest's object in the record.
func ID(t *manifest.Template) string {
	id := fingerprint([]string{t.GVK.GroupKind().String(), t.Name})
	return hex.EncodeToString(id[:4])
}

// Annotations returns the annotations of a Namespace that variables read.
func (i *Install) Annotations() (keys []string) {
	for _, t := range i.Templates {
		for _, l := range t.Reads {
			if l.From == "annotation" {
				keys = append(keys, l.Key)
			}
		}
	}
	return keys
}

// copies reports whether an object is the source of some manifest's copies.
func (i *Install) copies(live *Live, namespace string) bool {
	return slices.ContainsFunc(i.Templates, func(t manifest.Template) bool {
		return t.GVK.GroupKind() == live.Kind && t.CopyFrom.Namespace == namespace && t.CopyFrom.Name == live.Name
	})
}

// manifestsOf returns those that may name an object, whether or not they match now.
func (i *Install) manifestsOf(live *Live, namespace string) []manifest.Template {
	return slices.DeleteFunc(slices.Clone(i.Templates), func(t manifest.Template) bool {
		return t.GVK.GroupKind() != live.Kind || !t.MayName(namespace, live.Name)
	})
}

// keeps reports whether all the manifests of an object's name say to keep it. It is for an
// object that none matches now, and to which the annotation may not have been applied yet.
func (i *Install) keeps(live *Live, namespace string) bool {
	all := i.manifestsOf(live, namespace)
	return len(all) > 0 && !slices.ContainsFunc(all, func(t manifest.Template) bool { return !t.Keep })
}
