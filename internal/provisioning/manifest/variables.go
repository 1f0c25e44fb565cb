package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Variable stands for the tenant's namespace inside any string of a manifest.
const Variable = "$(NAMESPACE)"

// reference matches $(NAME) and its escape $$(NAME), as a container's arguments spell them.
var reference = regexp.MustCompile(`\$?\$\([A-Za-z_][A-Za-z0-9_.-]*\)`)

// Expand replaces Variable in s, and turns $$(NAME) into $(NAME).
func Expand(s, namespace string) string {
	if !strings.Contains(s, "$(") {
		return s
	}
	return reference.ReplaceAllStringFunc(s, func(ref string) string {
		if ref == Variable {
			return namespace
		}
		return ref[1:]
	})
}

// HasVariable reports whether s differs from tenant to tenant.
func HasVariable(s string) bool {
	return slices.Contains(reference.FindAllString(s, -1), Variable)
}

// expandAll returns a deep copy of a JSON value with every key and string expanded.
func expandAll(value any, namespace string) any {
	switch v := value.(type) {
	case string:
		return Expand(v, namespace)
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = expandAll(item, namespace)
		}
		return out
	case map[string]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[Expand(key, namespace)] = expandAll(item, namespace)
		}
		return out
	}
	return value
}

// checkVariables finds the first unknown variable in a JSON value.
func checkVariables(value any, path []string) error {
	switch v := value.(type) {
	case string:
		for _, ref := range reference.FindAllString(v, -1) {
			if ref != Variable && !strings.HasPrefix(ref, "$$") {
				return &Error{path, fmt.Sprintf("unknown variable %s; the only one is %s, and $%s gives the text itself", ref, Variable, ref)}
			}
		}
	case []any:
		for i, item := range v {
			if err := checkVariables(item, append(slices.Clip(path), strconv.Itoa(i))); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if err := checkVariables(key, append(slices.Clip(path), key)); err != nil {
				return err
			}
			if err := checkVariables(v[key], append(slices.Clip(path), key)); err != nil {
				return err
			}
		}
	}
	return nil
}
