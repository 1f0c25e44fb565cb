// Package manifest checks the objects to provision and renders them for a tenant.
// The config file and the provision subscriber share it, so both refuse the same things.
package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The marks on every provisioned object.
const (
	OwnerLabel       = "tenantry.io/owner"
	TenantLabel      = "tenantry.io/tenant"
	UIDAnnotation    = "tenantry.io/namespace-uid"
	DigestAnnotation = "tenantry.io/digest"
	OriginAnnotation = "tenantry.io/origin" // whether we created the object
)

// The marks on some.
const (
	// KeptLabel takes the place of the others on an object that was released. It names the install.
	KeptLabel = "tenantry.io/kept"
	// EntriesAnnotation names our entries in a list that is one field to the server, and that others add to.
	EntriesAnnotation = "tenantry.io/entries"
	// RewrittenPrefix, with the install's name, is on a Secret whose data a webhook has rewritten. It hints at what was sent.
	RewrittenPrefix = "rewritten.tenantry.io/"
)

// The marks on an object that is only patched. The install's name follows each, since several may patch one object.
const (
	PatchPrefix        = "patch.tenantry.io/"   // a label with the tenant, and an annotation with the digest
	PatchEntriesPrefix = "entries.tenantry.io/" // as EntriesAnnotation
	PatchBeforePrefix  = "before.tenantry.io/"  // the values that the patch has replaced
)

// PausedAnnotation on a Namespace stops every write to its objects. Its value is the reason.
const PausedAnnotation = "tenantry.io/paused"

// Error is a fault in one field of a manifest.
type Error struct {
	Path  []string // keys and list indexes, from the object's root
	Cause string
}

func (e *Error) Error() string { return strings.Join(e.Path, ".") + ": " + e.Cause }

func errorAt(path, format string, args ...any) error {
	return &Error{strings.Split(path, "."), fmt.Sprintf(format, args...)}
}

// Template is a checked manifest, with its variables still in place.
type Template struct {
	GVK  schema.GroupVersionKind
	Name string
	// Source is the manifest with the annotations that make its Rules, and Object is
	// what is written. Both are read-only.
	Source, Object *unstructured.Unstructured
	Rules
	// Reads are the variables that depend on the Namespace's labels and annotations.
	Reads []Lookup
	// Warnings are about things that are valid but seldom meant.
	Warnings []*Error

	slots []slot // those with variables
}

// New checks a copy of obj, less the fields that a server sets. A fault in a field is an *Error.
func New(obj *unstructured.Unstructured) (Template, error) {
	obj, err := clone(obj)
	if err != nil {
		return Template{}, err
	}
	strip(obj)
	t := Template{GVK: obj.GroupVersionKind(), Name: obj.GetName(), Source: obj, Object: obj.DeepCopy()}
	if err := cmp.Or(eachText(obj.Object, nil, t.checkKey), t.readRules()); err != nil {
		return Template{}, err
	}
	if t.Literal {
		escaped, _ := mapText(t.Object.Object, escape) // keys that differ still do
		t.Object.Object, _ = escaped.(map[string]any)
		t.Object.SetName(t.Name)
		t.Object.SetNamespace(obj.GetNamespace())
	}
	if t.GVK.GroupKind() == Namespace && t.Name == "" {
		t.Name = Variable
		t.Object.SetName(Variable)
	}
	if err := cmp.Or(eachText(t.Object.Object, nil, t.checkVariables), t.checkKind(), t.checkMetadata(), t.checkBinding(),
		t.checkMaps(), eachText(t.Object.Object, nil, t.checkFormat), t.checkRules()); err != nil {
		return Template{}, err
	}
	if t.Mode != Patch {
		if dropped := dropTTL(t.Object); dropped {
			t.Warnings = append(t.Warnings, &Error{[]string{"spec", jobTTL}, fmt.Sprintf(
				"is left out, since a finished %s must stay to show that it has run; to run it again and again, use a CronJob", t)})
		}
	}
	t.Source.SetNamespace("")
	t.Object.SetNamespace("")
	return t, nil
}

// clone goes through JSON because DeepCopy panics on the ints and []strings that Go callers write.
func clone(obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if obj == nil || obj.Object == nil {
		return nil, errorAt("kind", "is missing: the object is empty")
	}
	data, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, fmt.Errorf("the object cannot be written as JSON: %w", err)
	}
	out := &unstructured.Unstructured{}
	return out, kjson.Unmarshal(data, &out.Object)
}

func (t Template) String() string { return fmt.Sprintf("%s %q", t.GVK.Kind, t.Name) }

// Same reports whether two templates name one object.
func (t Template) Same(other Template) bool {
	return t.GVK.GroupKind() == other.GVK.GroupKind() && t.Name == other.Name
}

// CheckScope reports whether the template can serve many tenants, given its kind's scope.
func (t Template) CheckScope(namespaced bool) error {
	if namespaced || hasNamespace(t.Name) {
		return nil
	}
	return errorAt("metadata.name", "%s is cluster-scoped, so all tenants would share it; put %s in its name", t, Variable)
}

func (t Template) checkKind() error {
	switch version := t.Object.GetAPIVersion(); {
	case version == "":
		return errorAt("apiVersion", "is missing; give one such as v1 or apps/v1")
	case t.GVK.Version == "" || strings.ContainsAny(version, "$ "):
		return errorAt("apiVersion", "%q is not a group and version; give one such as v1 or apps/v1", version)
	case t.GVK.Kind == "":
		return errorAt("kind", "is missing; give one such as ServiceAccount")
	case len(validation.IsDNS1035Label(strings.ToLower(t.GVK.Kind))) > 0:
		return errorAt("kind", "%q is not the name of a kind; give one such as ServiceAccount", t.GVK.Kind)
	case t.GVK.GroupKind() == Namespace:
		return t.checkNamespace()
	}
	return nil
}

func (t Template) checkNamespace() error {
	switch spec, _ := t.Object.Object["spec"].(map[string]any); {
	case t.Mode != Patch:
		return errorAt("kind", "a Namespace cannot be provisioned, because removing it would delete all that it holds; "+
			"to set the labels of each tenant's own, annotate it with %s: patch and give no name", ModeAnnotation)
	case t.Name != Variable:
		return errorAt("metadata.name", "only the tenant's own Namespace can be patched; remove the name")
	case len(spec) > 0:
		return errorAt("spec", "only a Namespace's labels and annotations can be patched")
	}
	return nil
}

// checkMaps also keeps from the server a Secret that it would refuse with the value in its message.
func (t Template) checkMaps() error {
	for _, path := range []string{"metadata.labels", "metadata.annotations", "data", "stringData"} {
		_, _, err := unstructured.NestedNullCoercingStringMap(t.Object.Object, strings.Split(path, ".")...)
		if err != nil && (Within(path, "metadata") || t.GVK.GroupKind() == Secret) {
			return errorAt(path, "must map names to strings")
		}
	}
	return nil
}

func (t Template) checkMetadata() error {
	switch ns := t.Object.GetNamespace(); {
	case t.Name == "":
		return errorAt("metadata.name", "is missing; every %s needs a fixed name", t.GVK.Kind)
	case strings.ContainsAny(sample(t.Name, "0"), "${} \t\n"):
		return errorAt("metadata.name", "%q is not a valid name: it holds a space, a brace or a $ that is not part of a variable such as %s", t.Name, Variable)
	case ns != "" && ns != Variable:
		return errorAt("metadata.namespace", "%s is aimed at namespace %q, but it is created in each tenant; remove the field or write %s", t, ns, Variable)
	case len(t.Object.GetOwnerReferences()) > 0:
		return errorAt("metadata.ownerReferences", "an owner's UID cannot hold for every tenant; remove the field")
	}
	return t.CheckScope(!ClusterScoped(t.GVK.GroupKind()))
}

// checkBinding catches what the server would refuse in every tenant.
func (t Template) checkBinding() error {
	kind, name := t.RoleRef()
	whole := IsBinding(t.GVK.GroupKind()) && t.Mode != Patch && t.CopyFrom.Name == ""
	if whole && (name == "" || kind != "Role" && kind != "ClusterRole") {
		return errorAt("roleRef", "%s needs the name of a role, and its kind: Role or ClusterRole", t)
	}
	return nil
}

// dropTTL takes off what has Kubernetes delete a finished Job, which would then be created and run again without end.
func dropTTL(obj *unstructured.Unstructured) (dropped bool) {
	spec, _ := obj.Object["spec"].(map[string]any)
	if dropped = spec[jobTTL] != nil && obj.GroupVersionKind().GroupKind() == Job; dropped {
		delete(spec, jobTTL)
	}
	return dropped
}

const jobTTL = "ttlSecondsAfterFinished"

// RoleRef returns the role that a binding grants.
func (t Template) RoleRef() (kind, name string) {
	kind, _, _ = unstructured.NestedString(t.Object.Object, "roleRef", "kind")
	name, _, _ = unstructured.NestedString(t.Object.Object, "roleRef", "name")
	return kind, name
}

// RecordName is the ConfigMap in which an install records the kinds that it has provisioned.
func RecordName(install string) string { return install + "-provisioned-kinds" }
