package plan

import (
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// drifted returns the paths at which live is not as want sets it, given that want is what was last applied.
//
// Values alone cannot tell, since defaults, quantities and webhooks make the stored value
// differ from the applied one. But whoever changes or removes a field takes it out of our
// managed fields. So a field is intact if we still own it, or if it has the wanted value.
func drifted(want, live map[string]any, o owners) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		element := named(name)
		inner := o.below(element)
		ours, granular := o.ours.Members.Has(element), inner.granular()
		// A map or a list that somebody owns whole is atomic: one field, which an addition changes too.
		taken := !ours && !granular && o.others.Members.Has(element)
		var intact bool
		switch wanted := want[name].(type) {
		case map[string]any:
			fields, _ := live[name].(map[string]any)
			if granular {
				paths = append(paths, under(name, drifted(wanted, fields, inner))...)
				continue
			}
			// One that we own whole is atomic as well, or else was emptied of our fields.
			intact = ours && hasKeys(fields, wanted) || taken && equal(fields, wanted) || !taken && contains(fields, wanted, ours)
		case []any:
			items, _ := live[name].([]any)
			intact = granular && itemsIntact(wanted, items, inner) || !granular && (ours || equal(items, wanted))
		default:
			intact = ours || contains(live[name], wanted, false)
		}
		if !intact {
			paths = append(paths, name)
		}
	}
	return paths
}

func under(name string, paths []string) []string {
	for i := range paths {
		paths[i] = name + "." + paths[i]
	}
	return paths
}

func hasKeys(live, want map[string]any) bool {
	for name, wanted := range want {
		if live[name] == nil && !contains(nil, wanted, true) {
			return false
		}
	}
	return true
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

// itemsIntact checks a list that merges by key or by value, to which others may add.
func itemsIntact(want, live []any, o owners) bool {
	for _, wanted := range want {
		fields, _ := wanted.(map[string]any)
		element, item := findItem(fields, live, o)
		if item != nil && len(drifted(fields, item, o.below(element))) > 0 {
			return false
		}
		if item == nil && !slices.ContainsFunc(live, func(item any) bool { return contains(item, wanted, false) }) {
			return false
		}
	}
	return true
}

// findItem returns the live item that has the key of a wanted one, if somebody owns a field of it.
func findItem(want map[string]any, live []any, o owners) (found fieldpath.PathElement, item map[string]any) {
	for _, set := range []*fieldpath.Set{o.ours, o.others} {
		for element := range set.Children.All() {
			i := slices.IndexFunc(live, func(item any) bool { return hasKey(item, element) })
			if i >= 0 && item == nil && want != nil && hasKey(want, element) {
				found = element
				item, _ = live[i].(map[string]any)
			}
		}
	}
	return found, item
}

// changed returns the paths whose values an apply of want would change: those that it sets
// otherwise, and those of ours that it no longer sets. It takes a webhook's work for a change.
func changed(want, live map[string]any, o owners) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(with(maps.Clone(live), want))) {
		element := named(name)
		inner := o.below(element)
		wanted, set := want[name]
		wantFields, isMap := wanted.(map[string]any)
		liveFields, wasMap := live[name].(map[string]any)
		switch {
		case wasMap && (isMap || !set) && inner.granular():
			paths = append(paths, under(name, changed(wantFields, liveFields, inner))...)
		case !set && (o.ours.Members.Has(element) || !inner.ours.Empty()), set && differs(wanted, live[name], inner):
			paths = append(paths, name)
		}
	}
	return paths
}

// differs compares a value that changed does not descend into.
func differs(want, live any, o owners) bool {
	wantItems, isList := want.([]any)
	liveItems, _ := live.([]any)
	if fields, isMap := want.(map[string]any); isMap {
		have, _ := live.(map[string]any)
		_, isRoleRef := have["apiGroup"] // which is a default, and not a key that was dropped
		return len(have) > len(fields) && !isRoleRef || !contains(live, want, true)
	}
	if !isList || o.ours.Empty() {
		return !contains(live, want, true)
	}
	for element := range o.ours.Children.All() {
		if !slices.ContainsFunc(wantItems, func(item any) bool { return hasKey(item, element) }) {
			return true
		}
	}
	return slices.ContainsFunc(wantItems, func(wanted any) bool {
		fields, _ := wanted.(map[string]any)
		if element, item := findItem(fields, liveItems, o); item != nil {
			return len(changed(fields, item, o.below(element))) > 0
		}
		return !slices.ContainsFunc(liveItems, func(item any) bool { return contains(item, wanted, true) })
	})
}

// hasKey lets an item lack part of the key, which the server then defaults.
func hasKey(item any, element fieldpath.PathElement) bool {
	fields, _ := item.(map[string]any)
	return element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		v, set := fields[key.Name]
		if !set && key.Name == "protocol" {
			v, set = "TCP", true
		}
		return set && !value.Equals(value.NewValueInterface(v), key.Value)
	})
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
