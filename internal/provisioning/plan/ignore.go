package plan

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// withIgnored returns the fields to apply over live, which leave the ignored ones as they are there.
func withIgnored(want *Want, live map[string]any, o owners) map[string]any {
	if len(want.Template.Ignore) == 0 {
		return want.Object.Object
	}
	fields := runtime.DeepCopyJSON(want.Object.Object)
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
			// An item is found by its key, or in an atomic list by its place.
			list := o.below(named(key))
			element, keyed := list.elementOf(inner)
			element, item := list.find(live[key], element)
			if items, _ := live[key].([]any); !keyed && index < len(items) {
				item = items[index]
			}
			if fields, _ := item.(map[string]any); fields != nil || live == nil { // a new item is created whole
				leave(inner, fields, rest, list.below(element))
			}
		}
	}
}
