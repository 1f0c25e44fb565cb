// Package delta says how two versions of an object differ, and predicts what a write would store.
// It sends no request.
package delta

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Change is one value that differs.
type Change struct {
	Path  string // such as spec.ports[0].port
	Field string // Path, up to its first list
	// Old and New are JSON, or empty where there is no value.
	Old, New string
}

// Between returns the changes from one object to another, in the order of their paths.
func Between(before, after map[string]any) []Change { return inMap(Change{}, before, after) }

func between(at Change, before, after any) []Change {
	oldFields, wasMap := before.(map[string]any)
	newFields, isMap := after.(map[string]any)
	oldItems, wasList := before.([]any)
	newItems, isList := after.([]any)
	// A map that comes or goes is given by its keys, unless it is in a list. An empty one has a meaning, as a selector.
	byKeys := at.Field == "" && (before == nil || after == nil) && len(oldFields)+len(newFields) > 0
	switch {
	case wasMap && isMap, byKeys:
		return inMap(at, oldFields, newFields)
	case wasList && isList:
		return inList(at, oldItems, newItems)
	}
	if at.Old, at.New = text(before), text(after); at.Old == at.New {
		return nil
	}
	at.Field = cmp.Or(at.Field, at.Path)
	return []Change{at}
}

func inMap(at Change, before, after map[string]any) (changes []Change) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		changes = append(changes, between(Change{Path: strings.TrimPrefix(at.Path+"."+name, "."), Field: at.Field}, before[name], after[name])...)
	}
	return changes
}

// inList pairs the items by their places, except for the equal ones at the end, which an insertion has moved.
func inList(at Change, before, after []any) (changes []Change) {
	for len(before) > 0 && len(after) > 0 && len(before) != len(after) && text(before[len(before)-1]) == text(after[len(after)-1]) {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	item := func(items []any, i int) any {
		if i < len(items) {
			return items[i]
		}
		return nil
	}
	for i := range max(len(before), len(after)) {
		changes = append(changes, between(Change{Path: fmt.Sprintf("%s[%d]", at.Path, i), Field: cmp.Or(at.Field, at.Path)}, item(before, i), item(after, i))...)
	}
	return changes
}

// text takes an empty list for none, as the server does.
func text(value any) string {
	if items, isList := value.([]any); value == nil || isList && len(items) == 0 {
		return ""
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // cannot fail: it came from JSON
	return strings.TrimSpace(out.String())
}

// Corrected returns what the server would answer to one guess, given its answer to another of the same shape.
func Corrected(guess, other, answer []Change) []Change {
	answer = slices.Clone(answer)
	for i, change := range answer {
		if at := slices.Index(other, change); at >= 0 {
			answer[i] = guess[at]
		}
	}
	return answer
}
