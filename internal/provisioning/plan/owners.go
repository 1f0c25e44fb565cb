package plan

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// unclaimed is an annotation that no object has. It is seized along with the fields of a foreign object,
// and the apply that follows drops it. If that is refused, the object is thus still not ours.
const unclaimed = "tenantry.io/not-yet-adopted"

func isOurs(entry metav1.ManagedFieldsEntry, manager string) bool {
	return entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// sets reports whether a manager has one of our annotations. It is asked of every object, so it parses nothing.
func sets(entries []metav1.ManagedFieldsEntry, manager, annotation string) bool {
	return slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == manager && e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:`+annotation+`"`))
	})
}

// editor returns the last manager to write since we did. One that has only removed a field leaves no trace.
func editor(entries []metav1.ManagedFieldsEntry, manager string) (name string) {
	var latest *metav1.Time
	for _, entry := range entries {
		if entry.Subresource != "status" && (latest == nil || latest.Before(entry.Time) || latest.Equal(entry.Time) && !isOurs(entry, manager)) {
			name, latest = entry.Manager, entry.Time
		}
	}
	if name == "" || name == manager {
		return "unknown"
	}
	return name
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
	for key := range o.others.WithPrefix(named("stringData")).Members.All() { // which the server stores as data
		o.others.Insert(fieldpath.Path{named("data"), key})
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

// granular is false for a value that is one field to the server, or that nobody owns.
func (o owners) granular() bool { return !o.ours.Empty() || !o.others.Empty() }

// holds reports whether set has a field, or a part of it.
func holds(set *fieldpath.Set, element fieldpath.PathElement) bool {
	return set.Members.Has(element) || !set.WithPrefix(element).Empty()
}

// reassign returns managedFields in which each entry has the fields that change gives it.
func reassign(entries []metav1.ManagedFieldsEntry, change func(metav1.ManagedFieldsEntry, *fieldpath.Set) *fieldpath.Set) (result []metav1.ManagedFieldsEntry) {
	for _, entry := range entries {
		if fields := change(entry, fieldsOf(entry)); !fields.Empty() {
			raw, _ := fields.ToJSON() // cannot fail: its keys came from JSON
			entry.FieldsV1 = &metav1.FieldsV1{}
			entry.FieldsV1.SetRawBytes(raw)
			result = append(result, entry)
		}
	}
	if len(result) == 0 {
		return []metav1.ManagedFieldsEntry{{}} // the server's way of saying none
	}
	return result
}

// seize returns managedFields in which the fields are ours alone, as are those that we had. An apply
// that leaves them out then removes them, in one step with its other changes, whatever their type.
func seize(entries []metav1.ManagedFieldsEntry, manager, apiVersion string, fields, had *fieldpath.Set) []metav1.ManagedFieldsEntry {
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return isOurs(e, manager) }) {
		entries = append(slices.Clip(entries), metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1",
		})
	}
	return reassign(entries, func(entry metav1.ManagedFieldsEntry, owned *fieldpath.Set) *fieldpath.Set {
		if isOurs(entry, manager) {
			return owned.Union(fields)
		}
		return owned.RecursiveDifference(fields).Difference(had)
	})
}

func named(name string) fieldpath.PathElement { return fieldpath.PathElement{FieldName: &name} }

func pathOf(names ...string) (path fieldpath.Path) {
	for _, name := range names {
		path = append(path, named(name))
	}
	return path
}
