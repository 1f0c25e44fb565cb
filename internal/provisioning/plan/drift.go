package plan

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// differing returns the paths at which live is not as want sets it. A list is named as a whole.
// same judges what is one field to the server: whether we own it, or others do instead.
func (o owners) differing(want, live any, same func(wanted, now any, ours, taken bool) bool) (paths []string) {
	for element, wanted := range o.parts(want, nil) {
		element, now := o.find(live, element)
		inner, ours, found := o.below(element), o.ours.Members.Has(element), []string{""}
		switch {
		case element.FieldName == nil && get(put(live, fieldpath.Path{element}, nil), fieldpath.Path{element}) != nil: // a second entry overrides the first
		case inner.granular():
			found = inner.differing(wanted, now, same)
		case same(wanted, now, ours, !ours && o.others.Members.Has(element)):
			continue
		}
		for _, path := range found {
			if element.FieldName == nil {
				return []string{""}
			}
			paths = append(paths, strings.TrimSuffix(*element.FieldName+"."+path, "."))
		}
	}
	return paths
}

// intact is for a wanted value that is what was last applied.
//
// Values alone cannot tell, since defaults, quantities and webhooks make the stored value
// differ from the applied one. But whoever changes or removes a field takes it out of our
// managed fields. So a field is intact if we still own it, or if it has the wanted value.
func intact(wanted, now any, ours, taken bool) bool {
	fields, isMap := wanted.(map[string]any)
	if !isMap {
		return ours || equal(now, wanted)
	}
	for name, field := range fields { // a map that we own whole is atomic, or else was emptied of our fields
		if get(now, pathOf(name)) == nil && !contains(nil, field, true) {
			return false
		}
	}
	return ours || contains(now, wanted, false) && (!taken || sameKeys(now, wanted))
}

// changed returns the paths whose values an apply of want would change: those that it sets
// otherwise, and those of ours that it no longer sets. It takes a webhook's work for a change.
func changed(want, live map[string]any, o owners) []string {
	paths := o.differing(want, live, func(wanted, now any, _, _ bool) bool {
		fields, _ := wanted.(map[string]any)
		have, _ := now.(map[string]any)
		return (len(have) <= len(fields) || have["apiGroup"] != nil) && contains(now, wanted, true) // a roleRef's is a default
	})
	for queue := extrasOf(want, live, o); len(queue) > 0; queue = queue[1:] {
		if name, _, inList := strings.Cut(queue[0].name, "["); queue[0].ours && !inList && queue[0].inner.granular() {
			queue = append(queue, queue[0].extras(nil)...)
		} else if queue[0].ours {
			paths = append(paths, name)
		}
	}
	return paths
}

func equal(live, want any) bool { return contains(live, want, false) && sameKeys(live, want) }

// sameKeys finds what was added, down to an empty map such as a selector that matches everything.
func sameKeys(live, want any) bool {
	switch live := live.(type) {
	case map[string]any:
		wanted, _ := want.(map[string]any)
		for name, field := range live {
			if _, set := wanted[name]; !set && field != nil || !sameKeys(field, wanted[name]) {
				return false
			}
		}
	case []any:
		wanted, _ := want.([]any)
		return slices.EqualFunc(live, wanted, sameKeys)
	}
	return true
}

// contains reports whether live has all that want sets. The server omits empty values,
// and if it has only stored what we sent, may have respelled a quantity.
func contains(live, want any, respelled bool) bool {
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		fields, ok := live.(map[string]any)
		if !ok && live != nil {
			return false
		}
		for name, wanted := range want {
			if !contains(fields[name], wanted, respelled) {
				return false
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		return slices.EqualFunc(items, want, func(item, wanted any) bool { return contains(item, wanted, respelled) })
	}
	if live == nil {
		return respelled && (want == "" || want == false || want == int64(0))
	}
	return value.Equals(value.NewValueInterface(live), value.NewValueInterface(want)) || respelled && sameQuantity(live, want)
}

func sameQuantity(a, b any) bool {
	qa, errA := manifest.ParseQuantity(fmt.Sprint(a))
	qb, errB := manifest.ParseQuantity(fmt.Sprint(b))
	return errA == nil && errB == nil && qa.Cmp(qb) == 0
}
