package plan

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// boundByServer are the fields that tie storage together, which no manifest can know.
var boundByServer = []string{"spec.volumeName", "spec.claimRef", "spec.storageClassName"}

// extras finds the fields that have an owner and are not in the manifest. A default has none.
type extras struct {
	want  *Want
	paths []string
	set   *fieldpath.Set
}

func (e *extras) spared(path string) bool {
	return path == "metadata" || path == "status" || ignored(e.want, path) ||
		path == "rules" && has(e.want.Object, []string{"aggregationRule"}) ||
		manifest.HoldsData(e.want.Kind) && slices.Contains(boundByServer, path)
}

// find walks the owned fields below one point. want is the manifest's value there, if it has one.
func (e *extras) find(want any, owned *fieldpath.Set, at fieldpath.Path, path string) {
	elements := slices.Concat(slices.Collect(owned.Members.All()), slices.Collect(owned.Children.All()))
	for _, element := range elements {
		inner, innerPath, wanted := child(want, element, path)
		here := append(slices.Clip(at), element)
		holdsIgnored := slices.ContainsFunc(e.want.Template.Ignore, func(field string) bool { return manifest.Within(field, innerPath) })
		switch {
		case e.spared(innerPath), e.set.Has(here):
		case wanted || holdsIgnored:
			e.find(inner, owned.WithPrefix(element), here, innerPath)
		case len(at) > 0 && isKeyField(at[len(at)-1], element): // a default, such as a port's protocol
		default:
			e.paths = append(e.paths, innerPath)
			e.set.Insert(here)
		}
	}
}

func isKeyField(item, field fieldpath.PathElement) bool {
	return item.Key != nil && field.FieldName != nil &&
		slices.ContainsFunc(*item.Key, func(key value.Field) bool { return key.Name == *field.FieldName })
}

func child(want any, element fieldpath.PathElement, path string) (inner any, innerPath string, found bool) {
	if element.FieldName != nil {
		fields, _ := want.(map[string]any)
		inner, found = fields[*element.FieldName]
		return inner, strings.TrimPrefix(path+"."+*element.FieldName, "."), found
	}
	items, _ := want.([]any)
	i := slices.IndexFunc(items, func(item any) bool {
		return hasKey(item, element) || element.Value != nil && value.Equals(value.NewValueInterface(item), *element.Value)
	})
	if i < 0 {
		return nil, path + "[]", false
	}
	return items[i], fmt.Sprintf("%s[%d]", path, i), true
}
