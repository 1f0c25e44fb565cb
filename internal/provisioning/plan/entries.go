package plan

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// pullSecrets is one field to the server, yet platforms add their own entries to it. So it is
// merged by name here, and an annotation says which entries are ours.
const pullSecrets = "imagePullSecrets"

// mergeEntries returns what to apply, and whether have lacks one of our entries. have is nil for a create.
func mergeEntries(want *Want, have *unstructured.Unstructured, o owners) (obj *unstructured.Unstructured, missing bool) {
	if want.Kind != manifest.ServiceAccount {
		return want.Object, false
	}
	ours := entryNames(want.Object)
	var present, earlier []string
	if have != nil {
		present = entryNames(have)
		if listed, ok := have.GetAnnotations()[manifest.EntriesAnnotation]; ok {
			earlier = strings.Split(listed, ",")
		} else if o.ours.Members.Has(named(pullSecrets)) {
			earlier = present
		} else if len(ours) == 0 {
			return want.Object, false
		}
	} else if len(ours) == 0 {
		return want.Object, false
	}
	var merged []any
	for _, name := range present {
		if !slices.Contains(earlier, name) || slices.Contains(ours, name) {
			merged = append(merged, map[string]any{"name": name})
		}
	}
	for _, name := range ours {
		if !slices.Contains(present, name) {
			merged, missing = append(merged, map[string]any{"name": name}), true
		}
	}
	obj = want.Object.DeepCopy()
	// An empty list takes the field from whoever else has it, which leaving it out would not.
	obj.Object[pullSecrets] = append([]any{}, merged...)
	annotate(obj, manifest.EntriesAnnotation, strings.Join(ours, ","))
	return obj, missing
}

// withoutEntries returns the fields that are compared as the server sees them.
func withoutEntries(want *Want) map[string]any {
	if want.Kind != manifest.ServiceAccount {
		return want.Object.Object
	}
	fields := maps.Clone(want.Object.Object)
	delete(fields, pullSecrets)
	return fields
}

func entryNames(account *unstructured.Unstructured) (names []string) {
	entries, _ := account.Object[pullSecrets].([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		name, _ := fields["name"].(string)
		names = append(names, name)
	}
	return names
}
