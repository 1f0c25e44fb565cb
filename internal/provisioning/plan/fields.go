package plan

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// An Edit sets one field of an object. One with no value removes it.
type Edit struct {
	path  fieldpath.Path
	value any
}

// In reports whether edits has one for the same field.
func (e Edit) In(edits []Edit) bool { return slices.ContainsFunc(edits, e.same) }

func (e Edit) same(other Edit) bool { return e.path.Equals(other.path) }

func (e Edit) beside(other Edit) bool {
	return e.path[:len(e.path)-1].Equals(other.path[:len(other.path)-1])
}

func setOf(edits []Edit) *fieldpath.Set {
	set := fieldpath.NewSet()
	for _, e := range edits {
		set.Insert(e.path)
	}
	return set
}

// Split groups neighbours by the first place in which their paths differ. There must be two or more.
func Split(edits []Edit) (groups [][]Edit) {
	for depth := 0; len(groups) < 2; depth++ {
		groups = nil
		for i, e := range edits {
			if i == 0 || depth >= min(len(e.path), len(edits[i-1].path)) || !e.path[depth].Equals(edits[i-1].path[depth]) {
				groups = append(groups, nil)
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], e)
		}
	}
	return groups
}

// edited returns fields with the edits made. It shares what they do not touch.
func edited(fields map[string]any, edits ...Edit) map[string]any {
	for _, e := range edits {
		fields, _ = put(fields, e.path, e.value).(map[string]any)
	}
	return fields
}

func put(node any, path fieldpath.Path, to any) any {
	if len(path) == 0 {
		return to
	}
	old, i := child(node, path[0])
	if old == nil && to == nil {
		return node
	}
	inner := put(old, path[1:], to)
	if name := path[0].FieldName; name != nil {
		fields, _ := node.(map[string]any)
		if fields = with(maps.Clone(fields), map[string]any{*name: inner}); inner == nil {
			delete(fields, *name)
		}
		return fields
	}
	items, _ := node.([]any)
	if i < 0 {
		return append(slices.Clip(items), inner)
	}
	return slices.DeleteFunc(slices.Replace(slices.Clone(items), i, i+1, inner), func(item any) bool { return item == nil })
}

func get(node any, path fieldpath.Path) any {
	for _, element := range path {
		node, _ = child(node, element)
	}
	return node
}

// child returns a map's field or a list's item, and the item's index or -1.
func child(node any, element fieldpath.PathElement) (inner any, index int) {
	if element.FieldName != nil {
		fields, _ := node.(map[string]any)
		return fields[*element.FieldName], -1
	}
	items, _ := node.([]any)
	for i, item := range items {
		// An item may lack part of the key, which the server then defaults.
		keyed := element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
			v := keyOf(item, key.Name)
			return v != nil && !value.Equals(value.NewValueInterface(v), key.Value)
		})
		if keyed || element.Value != nil && value.Equals(value.NewValueInterface(item), *element.Value) {
			return item, i
		}
	}
	return nil, -1
}

func keyOf(item any, name string) any {
	if v := get(item, pathOf(name)); v != nil || name != "protocol" {
		return v
	}
	return "TCP"
}

// find is child for an element that may lack part of its key. It also returns the whole one.
func (o owners) find(node any, element fieldpath.PathElement) (fieldpath.PathElement, any) {
	inner, index := child(node, element)
	if index >= 0 {
		element, _ = o.elementOf(inner)
	}
	return element, inner
}

// parts yields a map's fields, except those that are the key of the item at which it is. It
// yields a list's items only if their owners show how the server tells them apart.
func (o owners) parts(node any, at fieldpath.Path) iter.Seq2[fieldpath.PathElement, any] {
	return func(yield func(fieldpath.PathElement, any) bool) {
		fields, _ := node.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			isKey := len(at) > 0 && at[len(at)-1].Key != nil && slices.ContainsFunc(*at[len(at)-1].Key, func(key value.Field) bool { return key.Name == name })
			if fields[name] != nil && !isKey && !yield(named(name), fields[name]) {
				return
			}
		}
		items, _ := node.([]any)
		for _, item := range items {
			if element, known := o.elementOf(item); !known || !yield(element, item) {
				return
			}
		}
	}
}

func (o owners) elementOf(item any) (element fieldpath.PathElement, known bool) {
	all := o.ours.Union(o.others)
	samples := slices.AppendSeq(slices.Collect(all.Members.All()), all.Children.All())
	if len(samples) == 0 || samples[0].Key == nil {
		return fieldpath.PathElement{Value: new(value.NewValueInterface(item))}, len(samples) > 0
	}
	var key value.FieldList
	for _, field := range *samples[0].Key {
		if v := keyOf(item, field.Name); v != nil {
			key = append(key, value.Field{Name: field.Name, Value: value.NewValueInterface(v)})
		}
	}
	return fieldpath.PathElement{Key: &key}, true
}

// An extra is a field that an object has, and its manifest does not set.
type extra struct {
	Edit
	name         string // as a manifest's annotations spell a path
	ours, theirs bool   // who has it, or a part of it; a default has no owner
	loose        bool   // nobody owns the map around it, which may thus be one field to the server
	inner        owners
}

// extras returns the largest fields below e that live has, and want does not. A map
// that is partly ours and partly theirs is taken apart.
func (e extra) extras(want any) (found []extra) {
	for element, now := range e.inner.parts(e.value, e.path) {
		wanted, index := child(want, element)
		x := extra{Edit: Edit{append(slices.Clip(e.path), element), now}, inner: e.inner.below(element), loose: !e.inner.granular()}
		x.ours, x.theirs = holds(e.inner.ours, element), holds(e.inner.others, element)
		switch {
		case element.FieldName != nil:
			x.name = strings.TrimPrefix(e.name+"."+*element.FieldName, ".")
		case index >= 0:
			x.name = fmt.Sprintf("%s[%d]", e.name, index)
		default:
			x.name = e.name + "[]"
		}
		if wanted == nil && (!x.ours || !x.theirs || e.inner.ours.Members.Has(element)) {
			found = append(found, x)
		} else if (wanted == nil || sameType(wanted, now)) && (x.inner.granular() || !x.ours && !x.theirs) {
			found = append(found, x.extras(wanted)...)
		}
	}
	return found
}

func sameType(a, b any) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

func extrasOf(want, live map[string]any, o owners) []extra {
	return extra{Edit: Edit{value: live}, inner: o}.extras(want)
}

// mergePatch returns the patch from one body of an object to another, which holds only for that version.
func mergePatch(from, to map[string]any) []byte {
	before, _ := json.Marshal(edited(from, Edit{path: pathOf("metadata", "uid")}, Edit{path: pathOf("metadata", "resourceVersion")}))
	after, _ := json.Marshal(to)
	patch, _ := jsonpatch.CreateMergePatch(before, after) // none of these can fail: both came from JSON
	return patch
}
