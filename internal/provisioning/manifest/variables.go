package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/types"
)

// Variable stands for the tenant's namespace inside any string of a manifest.
const Variable = "$(NAMESPACE)"

var (
	// reference matches $(NAME), $(label:KEY) and $(annotation:KEY), and their escapes with a
	// second $, as a container's arguments spell them.
	reference = regexp.MustCompile(`\$?\$\((?:[A-Za-z_][A-Za-z0-9_.-]*|(?:label|annotation):(?:\$\(NAMESPACE\)|[^()])*)\)`)
	unclosed  = regexp.MustCompile(`(^|[^$])\$\((label|annotation):`)
	misspelt  = regexp.MustCompile(`(?i)(^|[^$])\$[({] *(label|annotation)s? *[:.]`)
)

// A Tenant is what rendering reads of a Namespace.
type Tenant struct {
	Name                string
	UID                 types.UID // empty with a static list alone
	Labels, Annotations map[string]string
}

// A Lookup is a variable that reads a label or an annotation.
type Lookup struct {
	From, Key   string // From is "label" or "annotation"
	fallback    string
	hasFallback bool
}

func parseLookup(ref string) (l Lookup, ok bool) {
	if strings.HasPrefix(ref, "$$") {
		return l, false
	}
	l.From, l.Key, ok = strings.Cut(ref[len("$("):len(ref)-1], ":")
	l.Key, l.fallback, l.hasFallback = strings.Cut(l.Key, ":-")
	return l, ok
}

// value gives the fallback for an empty value too, as a shell does.
func (l Lookup) value(t Tenant) (string, error) {
	value, set := t.Labels[l.Key]
	if l.From == "annotation" {
		value, set = t.Annotations[l.Key]
	}
	switch {
	case value == "" && l.hasFallback:
		return strings.ReplaceAll(l.fallback, Variable, t.Name), nil
	case !set:
		return "", fmt.Errorf("the Namespace has no %s %q; set it, or give a fallback as in $(%s:%s:-value)", l.From, l.Key, l.From, l.Key)
	}
	return value, nil
}

// An expander replaces variables, and keeps the first fault.
type expander struct {
	tenant Tenant
	sample bool // a lookup without a fallback gives the tenant's name
	err    error
}

// text makes one pass, so that a value is never expanded again. It turns $$(NAME) into $(NAME).
func (e *expander) text(s string) string {
	if !strings.Contains(s, "$(") {
		return s
	}
	return reference.ReplaceAllStringFunc(s, func(ref string) string {
		switch l, isLookup := parseLookup(ref); {
		case ref == Variable, isLookup && e.sample && !l.hasFallback:
			return e.tenant.Name
		case isLookup:
			value, err := l.value(e.tenant)
			e.err = cmp.Or(e.err, err)
			return value
		}
		return ref[1:]
	})
}

// sample expands s with one value for the namespace and for each lookup that has no fallback.
func sample(s, value string) string {
	return (&expander{tenant: Tenant{Name: value}, sample: true}).text(s)
}

// mapText returns a deep copy of a JSON value with every key and string changed. It fails if two keys become one.
func mapText(value any, change func(string) string) (out any, err error) {
	switch v := value.(type) {
	case string:
		return change(v), nil
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			if items[i], err = mapText(item, change); err != nil {
				return nil, err
			}
		}
		return items, nil
	case map[string]any:
		fields := make(map[string]any, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if fields[change(key)], err = mapText(v[key], change); err != nil {
				return nil, err
			}
		}
		if len(fields) < len(v) {
			return nil, errors.New("its variables give two keys of one map the same name")
		}
		return fields, nil
	}
	return value, nil
}

func escape(s string) string { return reference.ReplaceAllString(s, "$$$0") }

// HasVariable reports whether s differs from tenant to tenant.
func HasVariable(s string) bool { return hasNamespace(s) || len(Lookups(s)) > 0 }

// Unescape returns the text that every tenant gets for an s without variables.
func Unescape(s string) string { return sample(s, "") }

func hasNamespace(s string) bool { return slices.Contains(reference.FindAllString(s, -1), Variable) }

// Lookups returns the variables of s that whoever may edit the Namespace gets to choose.
func Lookups(s string) (lookups []Lookup) {
	for _, ref := range reference.FindAllString(s, -1) {
		if l, ok := parseLookup(ref); ok {
			lookups = append(lookups, l)
		}
	}
	return lookups
}

// eachText visits every key and string of a JSON value, until visit fails.
func eachText(value any, path []string, visit func(path []string, text string, isKey bool) error) error {
	switch v := value.(type) {
	case string:
		return visit(path, v, false)
	case []any:
		for i, item := range v {
			if err := eachText(item, append(slices.Clip(path), strconv.Itoa(i)), visit); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			inner := append(slices.Clip(path), key)
			if err := cmp.Or(visit(inner, key, true), eachText(v[key], inner, visit)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkVariables finds the first fault in a text's variables, and notes what they read.
func (t *Template) checkVariables(path []string, text string, _ bool) error {
	const ways = "the variables are " + Variable + ", $(label:KEY) and $(annotation:KEY); write $$( for the text $(, or annotate the manifest with " +
		ExpandAnnotation + `: "false"`
	for _, ref := range reference.FindAllString(text, -1) {
		l, isLookup := parseLookup(ref)
		shown := " " + ref
		if t.GVK.GroupKind() == Secret && path[0] != "metadata" {
			shown = "" // it may be part of a password
		}
		switch {
		case ref == Variable, strings.HasPrefix(ref, "$$"):
		case !isLookup:
			return &Error{path, fmt.Sprintf("unknown variable%s; %s", shown, ways)}
		case len(content.IsLabelKey(strings.ToLower(l.Key))) > 0:
			return &Error{path, fmt.Sprintf("the variable%s does not name a valid key; a fallback follows the key after :-", shown)}
		default:
			t.Reads = append(t.Reads, l)
			t.warnOfChosenRights(path, ref)
		}
	}
	switch rest := reference.ReplaceAllString(text, " "); {
	case t.Literal:
	case unclosed.MatchString(rest):
		return &Error{path, "a variable is not closed, or holds brackets other than " + Variable + "; " + ways}
	case misspelt.MatchString(rest):
		t.Warnings = append(t.Warnings, &Error{path, "this looks like a variable, but stays as it is; " + ways})
	}
	return nil
}

func (t *Template) warnOfChosenRights(path []string, ref string) {
	if gk := t.GVK.GroupKind(); IsBinding(gk) && path[0] == "roleRef" || IsRole(gk) && (path[0] == "rules" || path[0] == "aggregationRule") {
		t.Warnings = append(t.Warnings, &Error{path, fmt.Sprintf(
			"whoever may edit a Namespace chooses %s, and so the rights that %s grants; prefer fixed manifests with %s", ref, t, WhenAnnotation)})
	}
}
