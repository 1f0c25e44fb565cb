package provision

import (
	"bytes"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// appliedFields returns the fields of obj that manager applied and still owns, or nil if it never applied any.
func appliedFields(obj metav1.Object, manager string) *fieldpath.Set {
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager != manager || entry.Operation != metav1.ManagedFieldsOperationApply || entry.Subresource != "" {
			continue
		}
		owned := fieldpath.NewSet()
		if entry.FieldsV1 != nil && owned.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
			return fieldpath.NewSet()
		}
		return owned
	}
	return nil
}

// intact reports whether applying want to live would change nothing, given that the digest shows
// want to be what was last applied.
//
// Values alone cannot tell, since defaults, quantities and webhooks make the stored value
// differ from the applied one. But whoever changes or removes a field takes it out of our
// managed fields. So a field is intact if we still own it, or if it has the wanted value.
func intact(want, live *unstructured.Unstructured, owned *fieldpath.Set) bool {
	return fieldsIntact(want.Object, live.Object, owned)
}

func fieldsIntact(want, live map[string]any, owned *fieldpath.Set) bool {
	for name, wanted := range want {
		element := fieldpath.PathElement{FieldName: &name}
		inner, granular := owned.Children.Get(element)
		member := owned.Members.Has(element)
		var ok bool
		switch wanted := wanted.(type) {
		case map[string]any:
			// An owned map with no owned field is either atomic or was emptied of ours, so it proves nothing.
			fields, _ := live[name].(map[string]any)
			ok = granular && fieldsIntact(wanted, fields, inner) || !granular && contains(fields, wanted, member)
		case []any:
			items, _ := live[name].([]any)
			if granular {
				ok = itemsIntact(wanted, items, inner)
			} else {
				ok = member || len(wanted) == len(items) && contains(items, wanted, false)
			}
		default:
			ok = member || contains(live[name], wanted, false)
		}
		if !ok {
			return false
		}
	}
	return true
}

// itemsIntact checks a list that merges by key or by value, to which others may add.
func itemsIntact(want, live []any, owned *fieldpath.Set) bool {
	for _, wanted := range want {
		ok := slices.ContainsFunc(live, func(item any) bool { return contains(item, wanted, false) })
		if fields, keyed := wanted.(map[string]any); keyed && !ok {
			for element := range owned.Children.All() {
				i := slices.IndexFunc(live, func(item any) bool { return hasKey(item, element) })
				if i < 0 || !hasKey(fields, element) {
					continue
				}
				inner, _ := owned.Children.Get(element)
				item, _ := live[i].(map[string]any)
				ok = ok || fieldsIntact(fields, item, inner)
			}
		}
		if !ok {
			return false
		}
	}
	return true
}

// hasKey lets an item lack part of the key, which the server then defaults, as with a port's protocol.
func hasKey(item any, element fieldpath.PathElement) bool {
	fields, _ := item.(map[string]any)
	return element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		v, set := fields[key.Name]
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
	parse := func(v any) (q resource.Quantity, ok bool) {
		data, err := json.Marshal(v)
		ok = err == nil && q.UnmarshalJSON(data) == nil
		return q, ok
	}
	qa, okA := parse(a)
	qb, okB := parse(b)
	return okA && okB && qa.Cmp(qb) == 0
}
