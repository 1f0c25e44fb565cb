package manifest

import (
	"slices"
	"strconv"
	"strings"
)

// A path names a field by its keys, with dots between them and [N] for a list's item. A key
// may hold dots itself, as in data.app.conf, so a path is only ever read against an object.

// Within reports whether path is one of the fields, or lies inside one.
func Within(path string, fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool {
		rest, ok := strings.CutPrefix(path, field)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// Descend follows path into one field, and into its item if the path names one. It returns
// the map that it finds there and the rest of the path. index is -1 unless there was a list.
func Descend(path, key string, field any) (inner map[string]any, index int, rest string) {
	rest, index = strings.TrimPrefix(path, key), -1
	if !Within(path, key) || rest == "" {
		return nil, index, ""
	}
	if items, isList := field.([]any); isList {
		number, after, _ := strings.Cut(rest[1:], ".")
		n, err := strconv.Atoi(strings.TrimSuffix(number, "]"))
		if err != nil || n < 0 || n >= len(items) {
			return nil, index, ""
		}
		field, index, rest = items[n], n, "."+after
	}
	inner, _ = field.(map[string]any)
	return inner, index, rest[1:]
}

// HasPath reports whether fields sets the path.
func HasPath(fields map[string]any, path string) bool {
	for key, field := range fields {
		if inner, _, rest := Descend(path, key, field); key == path || inner != nil && HasPath(inner, rest) {
			return true
		}
	}
	return false
}
