package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// withIgnored returns the fields to apply over live, which leave the ignored ones as they are there.
func withIgnored(want *Want, live map[string]any, o owners) map[string]any {
	if len(want.Template.Ignore) == 0 {
		return want.Object.Object
	}
	fields := runtime.DeepCopyJSON(want.Object.Object)
	if o.ours == nil {
		o = ownersOf(nil, "")
	}
	for _, path := range want.Template.Ignore {
		leave(fields, live, path, o)
	}
	return fields
}

// leave drops a field that somebody else has taken. One that is still ours gets its live
// value, because an apply removes what it leaves out.
func leave(want, live map[string]any, path string, o owners) {
	for key, field := range want {
		switch inner, index, rest := manifest.Descend(path, key, field); {
		case key == path && (live[key] == nil || o.others.Members.Has(named(key)) && !o.ours.Members.Has(named(key)) && o.below(named(key)).ours.Empty()):
			delete(want, key)
		case key == path:
			want[key] = live[key]
		case inner != nil && index < 0:
			liveFields, _ := live[key].(map[string]any)
			leave(inner, liveFields, rest, o.below(named(key)))
		case inner != nil:
			items, _ := live[key].([]any)
			element, item := counterpart(inner, index, items, o.below(named(key)))
			if item != nil || live == nil { // a new item is created whole
				leave(inner, item, rest, o.below(named(key)).below(element))
			}
		}
	}
}

// counterpart finds a wanted item in a live list: by its key, or in an atomic list by its place.
func counterpart(want map[string]any, index int, live []any, o owners) (fieldpath.PathElement, map[string]any) {
	if element, item := findItem(want, live, o); item != nil {
		return element, item
	}
	var item map[string]any
	if !o.granular() && index < len(live) {
		item, _ = live[index].(map[string]any)
	}
	return fieldpath.PathElement{Index: &index}, item
}

func ignored(want *Want, path string) bool {
	return slices.ContainsFunc(want.Template.Ignore, func(field string) bool { return manifest.Within(path, field) })
}
