package informers

import (
	"iter"
	"slices"
)

// fewNames is the most that a table holds without a map, which takes 256 bytes for even one.
const fewNames = 8

// table maps names to values. Most tenants hold only a few objects of a kind, so it
// starts as a slice. Its zero value is empty, and it holds no memory while it is.
type table[V comparable] struct {
	few  []entry[V]
	many map[string]V // in place of few
}

type entry[V comparable] struct {
	name  string
	value V
}

// newTable returns a table with room for size names.
func newTable[V comparable](size int) table[V] {
	switch {
	case size == 0:
		return table[V]{}
	case size > fewNames:
		return table[V]{many: make(map[string]V, size)}
	}
	return table[V]{few: make([]entry[V], 0, size)}
}

func (t *table[V]) len() int { return len(t.few) + len(t.many) }

func (t *table[V]) index(name string) int {
	for i := range t.few {
		if t.few[i].name == name {
			return i
		}
	}
	return -1
}

// get returns the zero value for a name that is absent.
func (t *table[V]) get(name string) V {
	if i := t.index(name); i >= 0 {
		return t.few[i].value
	}
	return t.many[name]
}

func (t *table[V]) set(name string, value V) {
	switch i := t.index(name); {
	case i >= 0:
		t.few[i].value = value
	case t.many != nil:
		t.many[name] = value
	case len(t.few) < fewNames:
		t.few = append(t.few, entry[V]{name, value})
	default:
		t.many = map[string]V{name: value}
		for _, e := range t.few {
			t.many[e.name] = e.value
		}
		t.few = nil
	}
}

func (t *table[V]) delete(name string) {
	if i := t.index(name); i >= 0 {
		t.few = slices.Delete(t.few, i, i+1)
	}
	if delete(t.many, name); t.len() == 0 {
		*t = table[V]{}
	}
}

// all visits the names in no promised order. The loop may delete the one that it is at.
func (t *table[V]) all() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for i := 0; i < len(t.few); {
			e, before := t.few[i], len(t.few)
			if !yield(e.name, e.value) {
				return
			}
			if len(t.few) == before {
				i++
			}
		}
		for name, value := range t.many {
			if !yield(name, value) {
				return
			}
		}
	}
}
