package manifest

import (
	"encoding/base64"
	"fmt"
	"maps"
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
		e.err = fmt.Errorf("its variables give it the name %.80q, which is not valid", name)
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
	if e.err != nil {
		return nil, e.err
	} else if err != nil {
		return nil, err
	}
	fields, _ := expanded.(map[string]any)
	if t.GVK.GroupKind() == Secret {
		foldStringData(fields)
	}
	underlay(fields, source)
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
	maps.DeleteFunc(source.Object, func(key string, _ any) bool {
		return key == "apiVersion" || key == "kind" || key == "metadata" || key == "immutable"
	})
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
