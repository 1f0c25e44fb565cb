package store

import (
	"iter"
	"slices"
)

// fewNames is the most that a table holds without a map, which takes 256 bytes for even one.
const fewNames = 8

// Table maps names to values. Most tenants hold only a few objects of a kind, so it
// starts as a slice. Its zero value is empty, and it holds no memory while it is.
type Table[V comparable] struct {
	few  []entry[V]
	many map[string]V // in place of few
}

type entry[V comparable] struct {
	name  string
	value V
}

// NewTable returns a table with room for size names.
func NewTable[V comparable](size int) Table[V] {
	switch {
	case size == 0:
		return Table[V]{}
	case size > fewNames:
		return Table[V]{many: make(map[string]V, size)}
	}
	return Table[V]{few: make([]entry[V], 0, size)}
}

// Len is the number of names.
func (t *Table[V]) Len() int { return len(t.few) + len(t.many) }

func (t *Table[V]) index(name string) int {
	for i := range t.few {
		if t.few[i].name == name {
			return i
		}
	}
	return -1
}

// Get returns the zero value for a name that is absent.
func (t *Table[V]) Get(name string) V {
	if i := t.index(name); i >= 0 {
		return t.few[i].value
	}
	return t.many[name]
}

// Set adds a name, or replaces its value.
func (t *Table[V]) Set(name string, value V) {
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

// Delete removes a name, if it is there.
func (t *Table[V]) Delete(name string) {
	if i := t.index(name); i >= 0 {
		t.few = slices.Delete(t.few, i, i+1)
	}
	delete(t.many, name)
	if t.Len() == 0 {
		*t = Table[V]{}
	}
}

// All visits the names in no promised order. The loop may delete the one that it is at.
func (t *Table[V]) All() iter.Seq2[string, V] {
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
