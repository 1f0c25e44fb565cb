package manifest

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// A Conflict is a fault that lies between the manifests of one config.
type Conflict struct {
	Index int
	// Other is the manifest that the one at Index clashes with, or -1. It is named by %s in Cause.
	Other int
	Path  []string
	Cause string
}

// CheckSet returns the first conflict, or nil. selector chooses the tenants, and is empty with a static list alone.
func CheckSet(all []Template, selector string) *Conflict {
	for i, t := range all {
		for j, earlier := range all[:i] {
			switch {
			case t.Same(earlier) && (t.When == nil || earlier.When != nil && t.When.String() == earlier.When.String()):
				return &Conflict{i, j, nil, t.String() + " is already defined %s, so it is listed twice; rename or remove one, or give the later one a " + WhenAnnotation + " of its own"}
			case t.GVK.GroupKind() == earlier.GVK.GroupKind() && t.GVK != earlier.GVK:
				return &Conflict{i, j, nil, fmt.Sprintf("%s is %s, but the one %%s is %s; use one version for each kind", t.String(), t.GVK.Version, earlier.GVK.Version)}
			}
		}
		if selector == "" && (t.When != nil || len(t.Reads) > 0) {
			return &Conflict{i, -1, nil, t.String() + " reads its Namespace's labels or annotations, which are not read with only a list of namespaces; add a selector"}
		}
		if t.GVK.GroupKind() == Namespace {
			if c := checkFeedback(i, all, selector); c != nil {
				return c
			}
		}
	}
	return nil
}

// Describe returns the cause. where says where a manifest is, as in "on line 7".
func (c *Conflict) Describe(where func(index int) string) string {
	if c.Other < 0 {
		return c.Cause
	}
	return fmt.Sprintf(c.Cause, where(c.Other))
}

// checkFeedback refuses a patch of the Namespace that would change what the config reads of it.
func checkFeedback(index int, all []Template, selector string) *Conflict {
	const cause = ", so patching it would feed back; set it by other means"
	patch := all[index].Object
	tenants, _ := labels.Parse(selector) // the caller has checked it
	for from, keys := range map[string]map[string]string{"label": patch.GetLabels(), "annotation": patch.GetAnnotations()} {
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			path := []string{"metadata", from + "s", key}
			if HasVariable(key) {
				return &Conflict{index, -1, path, "a variable in this key could make it one that the config reads" + cause}
			}
			if from == "label" && reads(tenants, key) {
				return &Conflict{index, -1, path, fmt.Sprintf("the selector reads the label %q", key) + cause}
			}
			for j, t := range all {
				if from == "label" && reads(t.When, key) {
					return &Conflict{index, j, path, fmt.Sprintf("the %s of the manifest %%s reads the label %q", WhenAnnotation, key) + cause}
				}
				if slices.ContainsFunc(t.Reads, func(l Lookup) bool { return l.From == from && l.Key == key }) {
					return &Conflict{index, j, path, fmt.Sprintf("a variable of the manifest %%s reads the %s %q", from, key) + cause}
				}
			}
		}
	}
	return nil
}

func reads(selector labels.Selector, key string) bool {
	if selector == nil {
		return false
	}
	requirements, _ := selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == key })
}
