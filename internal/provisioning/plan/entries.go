package plan

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// pullSecrets is one field to the server, yet platforms add their own entries to it. So it is
// merged by name here, and an annotation says which entries are ours.
const pullSecrets = "imagePullSecrets"

func mergesEntries(want *Want) bool {
	return want.Kind == manifest.ServiceAccount && want.Template.Mode != manifest.Exact && !slices.Contains(want.Template.Ignore, pullSecrets)
}

// mergeEntries returns base with the entries of others, and whether have lacks one of ours. have is empty for a create.
func mergeEntries(want *Want, base, have *unstructured.Unstructured, marks Marks, o owners) (obj *unstructured.Unstructured, missing bool) {
	if !mergesEntries(want) {
		return base, false
	}
	ours, present := entryNames(base), entryNames(have)
	earlier, tracked := ourEntries(have, marks, o)
	if !tracked && len(ours) == 0 {
		return base, false
	}
	merged := slices.DeleteFunc(slices.Clone(present), func(name string) bool { return slices.Contains(earlier, name) && !slices.Contains(ours, name) })
	for _, name := range ours {
		if !slices.Contains(merged, name) {
			merged, missing = append(merged, name), true
		}
	}
	obj = base.DeepCopy()
	// An empty list takes the field from whoever else has it, which leaving it out would not.
	obj.Object[pullSecrets] = entriesOf(merged)
	// What somebody else had put there before we wanted it too stays theirs.
	ours = slices.DeleteFunc(ours, func(name string) bool {
		return want.Patch && slices.Contains(present, name) && !slices.Contains(earlier, name)
	})
	annotate(obj, marks.entries, strings.Join(ours, ","))
	return obj, missing
}

// ourEntries returns the entries that we put there. tracked is false if we never had the list.
func ourEntries(have *unstructured.Unstructured, marks Marks, o owners) (names []string, tracked bool) {
	if listed, ok := have.GetAnnotations()[marks.entries]; ok {
		return strings.Split(listed, ","), true
	}
	tracked = o.ours.Members.Has(named(pullSecrets))
	// A patch that was taken off still owns the list that it left to the others.
	if tracked && marks.entries == manifest.EntriesAnnotation {
		return entryNames(have), true
	}
	return nil, tracked
}

func entryNames(account *unstructured.Unstructured) (names []string) {
	entries, _ := account.Object[pullSecrets].([]any)
	for _, entry := range entries {
		name, _ := get(entry, pathOf("name")).(string)
		names = append(names, name)
	}
	return names
}

func entriesOf(names []string) []any {
	entries := make([]any, len(names))
	for i, name := range names {
		entries[i] = map[string]any{"name": name}
	}
	return entries
}
