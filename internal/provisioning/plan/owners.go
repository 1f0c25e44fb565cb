package plan

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// unclaimed is a field that no object has. It is seized along with the fields of a foreign object,
// and the apply that follows drops it. If that is refused, the object is thus still not ours.
var unclaimed = pathOf("metadata", "annotations", unclaimedKey)

const unclaimedKey = "tenantry.io/not-yet-adopted"

func isUnclaimed(entry metav1.ManagedFieldsEntry) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+unclaimedKey+`"`))
}

// owners says who has which fields, below one point of an object.
type owners struct{ ours, others *fieldpath.Set }

func ownersOf(entries []metav1.ManagedFieldsEntry, manager string) owners {
	o := owners{fieldpath.NewSet(), fieldpath.NewSet()}
	for _, entry := range entries {
		if isOurs(entry, manager) {
			o.ours = fieldsOf(entry)
		} else {
			o.others = o.others.Union(fieldsOf(entry))
		}
	}
	return o
}

// fieldsOf takes an entry that cannot be read to own nothing, as the server does.
func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
		return fieldpath.NewSet()
	}
	return fields
}

func (o owners) below(element fieldpath.PathElement) owners {
	return owners{o.ours.WithPrefix(element), o.others.WithPrefix(element)}
}

// anyone reports whether the field, or a part of it, has an owner. A default has none.
func (o owners) anyone(path fieldpath.Path) bool {
	inner := o
	for _, element := range path {
		inner = inner.below(element)
	}
	return o.ours.Has(path) || o.others.Has(path) || !inner.ours.Empty() || !inner.others.Empty()
}

// seize returns managedFields in which the fields are ours alone. An apply that leaves them
// out then removes them, in one step with its other changes, whatever their type.
func seize(entries []metav1.ManagedFieldsEntry, manager, apiVersion string, fields *fieldpath.Set) []metav1.ManagedFieldsEntry {
	entries = slices.Clone(entries)
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return isOurs(e, manager) }) {
		entries = append(entries, metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1",
		})
	}
	for i, entry := range entries {
		owned := fieldsOf(entry).RecursiveDifference(fields)
		if isOurs(entry, manager) {
			owned = fieldsOf(entry).Union(fields)
		}
		raw, _ := owned.ToJSON() // cannot fail: its keys came from JSON
		entries[i].FieldsV1 = &metav1.FieldsV1{}
		entries[i].FieldsV1.SetRawBytes(raw)
	}
	return entries
}

func named(name string) fieldpath.PathElement { return fieldpath.PathElement{FieldName: &name} }

func pathOf(names ...string) (path fieldpath.Path) {
	for _, name := range names {
		path = append(path, named(name))
	}
	return path
}
