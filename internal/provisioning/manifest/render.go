package manifest

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// Applies reports whether the manifest is for this tenant.
func (t Template) Applies(tenant Tenant) bool {
	return t.When == nil || t.When.Matches(labels.Set(tenant.Labels))
}

// NameFor returns the object's name in one tenant.
func (t Template) NameFor(tenant Tenant) (string, error) {
	e := expander{tenant: tenant}
	name := e.text(t.Name)
	if e.err == nil && (name == "" || len(content.IsPathSegmentName(name)) > 0) {
		e.err = errorAt("metadata.name", "%.400s gives %.80q, which is not a valid name; it may not be empty, or hold '/' or '%%'", t.Name, name)
	}
	return name, e.err
}

// MayName reports whether some labels and annotations would give the object this name in a namespace.
func (t Template) MayName(namespace, name string) bool {
	const anything = "\x00"
	pattern := reference.ReplaceAllStringFunc(t.Name, func(ref string) string {
		if ref == Variable {
			return namespace
		}
		return anything
	})
	matched, _ := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), anything, ".*")+"$", name) // all else is quoted
	return matched
}

// Render returns the object for one tenant, without its namespace and marks. source is the
// Content of what it is copied from, if anything. The manifest's own fields go on top.
func (t Template) Render(tenant Tenant, source map[string]any) (*unstructured.Unstructured, error) {
	e := expander{tenant: tenant}
	expanded, err := mapText(t.Object.Object, e.text)
	err = cmp.Or(e.err, err)
	for _, s := range t.slots {
		err = cmp.Or(err, s.check(e.text(s.text)))
	}
	if err != nil {
		return nil, err
	}
	fields, _ := expanded.(map[string]any)
	if t.GVK.GroupKind() == Secret {
		foldStringData(fields)
	}
	underlay(fields, source)
	if t.GVK.GroupKind() == Secret && fields["type"] == "kubernetes.io/service-account-token" {
		drop(fields["data"], "token", "ca.crt", "namespace") // Kubernetes fills these in for the tenant's own account
	}
	return &unstructured.Unstructured{Object: fields}, nil
}

func underlay(fields, base map[string]any) {
	for key, value := range base {
		own, isMap := fields[key].(map[string]any)
		if inner, alsoMap := value.(map[string]any); isMap && alsoMap {
			underlay(own, inner)
		} else if fields[key] == nil {
			fields[key] = runtime.DeepCopyJSONValue(value)
		}
	}
}

// Content returns what a copy of a live object gets. A copy is never immutable, since it must follow its source.
func Content(source *unstructured.Unstructured) map[string]any {
	source = source.DeepCopy()
	strip(source)
	dropTTL(source)
	drop(source.Object, "apiVersion", "kind", "metadata", "immutable")
	return source.Object
}

// foldStringData does what the server would. stringData is write-only, so nobody can own it or see it drift.
func foldStringData(secret map[string]any) {
	plain, _ := secret["stringData"].(map[string]any)
	data, _ := secret["data"].(map[string]any)
	for key, value := range plain {
		text, _ := value.(string)
		if data == nil {
			data = map[string]any{}
			secret["data"] = data
		}
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	delete(secret, "stringData")
}
