package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Fingerprint tells one Want from another.
type Fingerprint [16]byte

// A Want is one object as a tenant should have it.
type Want struct {
	Key
	Template    *manifest.Template
	Object      *unstructured.Unstructured // nil if Err is set
	Fingerprint Fingerprint
	Err         error // why it cannot be rendered
}

// An Install is a config, ready to be rendered.
type Install struct {
	Name      string
	Templates []manifest.Template // in the order to apply
	Keep      bool                // what a tenant has stays when it leaves
}

// Compile checks the objects of a config, and puts them in the order to apply.
func Compile(name string, objects []*unstructured.Unstructured, keep bool) (*Install, error) {
	install := &Install{Name: name, Keep: keep}
	for i, obj := range objects {
		t, err := manifest.New(obj)
		if err != nil {
			return nil, fmt.Errorf("object at index %d: %w", i, err)
		}
		for _, earlier := range install.Templates {
			if t.Same(earlier) {
				return nil, fmt.Errorf("object at index %d: %s is listed twice; rename or remove one", i, t)
			}
			if t.GVK.GroupKind() == earlier.GVK.GroupKind() && t.GVK != earlier.GVK {
				return nil, fmt.Errorf("object at index %d: %s is %s, but an earlier one is %s; use one version for each kind", i, t, t.GVK.Version, earlier.GVK.Version)
			}
		}
		install.Templates = append(install.Templates, t)
	}
	slices.SortStableFunc(install.Templates, func(a, b manifest.Template) int { return rank(a.GVK.GroupKind()) - rank(b.GVK.GroupKind()) })
	return install, nil
}

// rank puts roles before their bindings, which the server checks against them.
func rank(kind schema.GroupKind) int {
	if manifest.IsRole(kind) {
		return 0
	}
	return 1
}

// A Tenant is what rendering reads of a Namespace.
type Tenant struct {
	Name string
	UID  types.UID // empty with a static list alone
}

// Render returns what a tenant should have. namespaced gives the scope of a kind.
func (i *Install) Render(tenant Tenant, namespaced func(schema.GroupKind) bool) []Want {
	wants := make([]Want, len(i.Templates))
	for n := range i.Templates {
		t, w := &i.Templates[n], &wants[n]
		w.Template, w.Key = t, Key{t.GVK.GroupKind(), manifest.Expand(t.Name, tenant.Name)}
		if w.Err = t.CheckScope(namespaced(w.Kind)); w.Err == nil {
			w.Object = t.Render(tenant.Name)
			i.mark(w, tenant, namespaced(w.Kind))
		}
	}
	return wants
}

// mark adds what makes an object ours. Its digest shows when the config has changed, even by dropping a field.
func (i *Install) mark(w *Want, tenant Tenant, namespaced bool) {
	obj := w.Object
	obj.SetLabels(with(obj.GetLabels(), map[string]string{manifest.OwnerLabel: i.Name, manifest.TenantLabel: tenant.Name}))
	if tenant.UID != "" {
		annotate(obj, manifest.UIDAnnotation, string(tenant.UID))
	}
	if namespaced {
		obj.SetNamespace(tenant.Name)
	} else if tenant.UID != "" && !i.outlives(w) {
		obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: manifest.Namespace.Kind, Name: tenant.Name, UID: tenant.UID}})
	}
	w.Fingerprint = fingerprint(obj.Object)
	annotate(obj, manifest.DigestAnnotation, hex.EncodeToString(w.Fingerprint[:]))
	if rule, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "aggregationRule"); rule != nil && w.Kind == manifest.ClusterRole {
		delete(obj.Object, "rules") // they are the aggregation controller's
	}
}

// outlives reports whether the object must not go with its Namespace.
func (i *Install) outlives(w *Want) bool { return i.Keep || manifest.HoldsData(w.Kind) }

func fingerprint[T any](value T) Fingerprint {
	digest := sha256.New()
	_ = json.NewEncoder(digest).Encode(value) // cannot fail: a template is decoded from JSON
	return Fingerprint(digest.Sum(nil))
}

// Config sums the install up for the record.
func (i *Install) Config(selector string, listed []string, maxDeletes int) Config {
	objects := make([]*unstructured.Unstructured, len(i.Templates))
	for n, t := range i.Templates {
		objects[n] = t.Source
	}
	ofObjects, ofTenants := fingerprint(objects), fingerprint(append([]string{selector}, slices.Compact(slices.Sorted(slices.Values(listed)))...))
	return Config{Objects: hex.EncodeToString(ofObjects[:]), Tenants: hex.EncodeToString(ofTenants[:]), Keep: i.Keep, MaxDeletes: maxDeletes}
}

func annotate(obj *unstructured.Unstructured, key, value string) {
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{key: value}))
}

func with[V any](base, marks map[string]V) map[string]V {
	if base == nil {
		return marks
	}
	maps.Copy(base, marks)
	return base
}
