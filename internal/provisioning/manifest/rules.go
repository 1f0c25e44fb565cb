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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantry/tenantry/internal/spelling"
)

// The annotations that steer the planner. Only KeepAnnotation is written to the cluster.
const (
	WhenAnnotation     = prefix + "when"
	ModeAnnotation     = prefix + "mode"
	AdoptAnnotation    = prefix + "adopt"
	CopyFromAnnotation = prefix + "copy-from"
	IgnoreAnnotation   = prefix + "ignore"
	KeepAnnotation     = prefix + "keep"
	RecreateAnnotation = prefix + "recreate"
	ExpandAnnotation   = prefix + "expand"
)

const prefix = "tenantry.io/"

// A Mode says how much of an object is ours.
type Mode string

// The modes.
const (
	Merge Mode = ""      // the object is ours, and others may add fields
	Exact Mode = "exact" // the object is ours, and what others add is removed
	Patch Mode = "patch" // the object is somebody else's, and only our fields are ours
	Once  Mode = "once"  // the object is created if it is missing, and otherwise left to the tenant
)

// Rules are what a manifest's annotations tell the planner.
type Rules struct {
	When     labels.Selector // nil for every tenant
	Mode     Mode
	Adopt    bool
	CopyFrom types.NamespacedName // zero unless the content is another object's
	Ignore   []string             // paths that are set at creation only
	Keep     bool                 // it is released where it would be deleted
	Discard  bool                 // it is deleted even if it was adopted
	Recreate *bool                // nil leaves it to the kind
	Literal  bool                 // nothing but the name has variables
}

// ruleReaders has one entry for each annotation that steers the planner.
var ruleReaders = map[string]func(t *Template, value string) error{
	WhenAnnotation:     (*Template).readWhen,
	ModeAnnotation:     (*Template).readMode,
	CopyFromAnnotation: (*Template).readCopyFrom,
	IgnoreAnnotation:   (*Template).readIgnore,
	AdoptAnnotation:    func(t *Template, value string) error { return readBool(&t.Adopt, value) },
	KeepAnnotation: func(t *Template, value string) error {
		err := readBool(&t.Keep, value)
		t.Discard = !t.Keep
		return err
	},
	ExpandAnnotation: func(t *Template, value string) error {
		err := readBool(&t.Literal, value)
		t.Literal = !t.Literal
		return err
	},
	RecreateAnnotation: func(t *Template, value string) error {
		t.Recreate = new(bool)
		if err := readBool(t.Recreate, value); err != nil || !*t.Recreate || !HoldsData(t.GVK.GroupKind()) {
			return err
		}
		return errors.New("what holds stored data is never deleted, so it cannot be recreated; remove the annotation")
	},
}

var ruleKeys = slices.Sorted(maps.Keys(ruleReaders))

func atAnnotation(key, cause string) *Error {
	return &Error{[]string{"metadata", "annotations", key}, cause}
}

// keyParts finds the owner and the name in www.owner.com/name, owner.k8s.io/name, owner/name and owner.io.name.
var keyParts = regexp.MustCompile(`^\s*(?:[^/]*\.)?([a-z]{7,9}?)(?:io|[.,_-](?:(?:x-)?k8s\.|co\.)?[a-z]+)?[/.:]+(.*)$`)

// Meant returns the steering annotation that key is or resembles, or nothing. Both parts
// must be close, so example.com/mode and tenantry.com/team are somebody else's.
func Meant(key string) string {
	m := keyParts.FindStringSubmatch(strings.ToLower(key))
	for _, rule := range ruleKeys {
		if m != nil && spelling.Distance(m[1], "tenantry") <= len(m[1])/4 && spelling.Distance(prefix+m[2], rule) <= min(1+len(m[2])/6, 2) {
			return rule
		}
	}
	return ""
}

// checkKey refuses a label or an annotation that looks as if it steers the planner, and does not.
func (t *Template) checkKey(path []string, key string, isKey bool) error {
	if field := t.fieldAt(path, isKey); field != "ObjectMeta.labels key" && field != "ObjectMeta.annotations key" {
		return nil
	}
	steers := path[0] == "metadata" && path[1] == "annotations"
	switch meant := Meant(key); {
	case steers && meant == key:
	case !steers && meant != "":
		return &Error{path, fmt.Sprintf("this has no effect here; write %q in the manifest's own metadata.annotations", meant)}
	case meant != "", steers && strings.HasPrefix(strings.ToLower(key), prefix):
		return &Error{path, "unknown annotation; " + spelling.Suggest(cmp.Or(meant, key), ruleKeys)}
	}
	return nil
}

// readRules moves the steering annotations out of the object.
func (t *Template) readRules() error {
	annotations := t.Object.GetAnnotations()
	for _, key := range ruleKeys {
		if value, set := annotations[key]; set {
			if err := ruleReaders[key](t, strings.TrimSpace(value)); err != nil {
				return atAnnotation(key, err.Error())
			}
			dropKeys(t.Object.Object, "annotations", func(other string) bool { return other == key })
		}
	}
	if t.Keep || t.Discard && t.Mode != Patch { // a later run needs it, when the manifest is gone
		return unstructured.SetNestedField(t.Object.Object, strconv.FormatBool(t.Keep), "metadata", "annotations", KeepAnnotation)
	}
	return nil
}

// checkRules finds annotations that do not go together.
func (t *Template) checkRules() error {
	switch {
	case t.Mode == Patch && (t.Adopt || t.Keep || t.Recreate != nil && *t.Recreate):
		return atAnnotation(ModeAnnotation, "a patched object is somebody else's and is never deleted, so adopt, keep and recreate do not apply; remove them")
	case t.Mode == Once && (t.Adopt || t.Ignore != nil || t.Recreate != nil && *t.Recreate):
		return atAnnotation(ModeAnnotation, "an object that is created once is never changed, so adopt, ignore and recreate do not apply; remove them")
	case (t.Adopt || t.Mode == Patch) && len(Lookups(t.Name)) > 0:
		return errorAt("metadata.name", "whoever may edit a Namespace could choose which object is taken over; give a fixed name, or use only %s", Variable)
	}
	for _, path := range t.Ignore {
		set := HasPath(t.Object.Object, path) || HasPath(t.Object.Object, strings.Replace(path, "data", "stringData", 1))
		if !set && t.Mode != Exact && t.CopyFrom.Name == "" {
			t.Warnings = append(t.Warnings, atAnnotation(IgnoreAnnotation, fmt.Sprintf("the manifest does not set %q; check the spelling", path)))
		}
	}
	return nil
}

func (t *Template) readWhen(value string) (err error) {
	const example = `write it as for kubectl -l, such as "tier=large" or "ring in (canary,early)"`
	if t.When, err = labels.Parse(value); err != nil {
		return fmt.Errorf("%.80q is not a label selector: %.200v; %s", value, err, example) //nolint:errorlint // the cause is cut short
	}
	if t.When.Empty() {
		return errors.New("is empty; " + example + ", or remove it")
	}
	return nil
}

func (t *Template) readMode(value string) error {
	t.Mode = Mode(strings.ToLower(value))
	if t.Mode != Exact && t.Mode != Patch && t.Mode != Once {
		return fmt.Errorf("%.60q is not a mode; %s", value, spelling.Suggest(value, []string{string(Exact), string(Patch), string(Once)}))
	}
	return nil
}

func (t *Template) readCopyFrom(value string) error {
	namespace, name, _ := strings.Cut(value, "/")
	switch {
	case strings.Contains(value, "$"):
		return errors.New("the source is literal, so that no tenant can choose it; remove the variable")
	case ClusterScoped(t.GVK.GroupKind()):
		return fmt.Errorf("%s is cluster-scoped, and only what lives in a namespace can be copied", t.GVK.Kind)
	case len(validation.IsDNS1123Label(namespace)) > 0 || name == "" || len(content.IsPathSegmentName(name)) > 0 || strings.ContainsAny(name, " \t\n"):
		return fmt.Errorf("%.80q is not a namespace and a name; write it as in platform/regcred", value)
	}
	t.CopyFrom = types.NamespacedName{Namespace: namespace, Name: name}
	return nil
}

func (t *Template) readIgnore(value string) error {
	for path := range strings.FieldsFuncSeq(value, func(c rune) bool { return c == ',' || c == '\n' }) {
		path = strings.TrimPrefix(strings.TrimSpace(path), ".")
		if key, ok := strings.CutPrefix(path, "stringData"); ok && t.GVK.GroupKind() == Secret {
			path = "data" + key
		}
		ownKey := strings.HasPrefix(path, "metadata.labels.") || strings.HasPrefix(path, "metadata.annotations.")
		switch {
		case path == "":
		case strings.ContainsAny(path, " \t*") || strings.HasPrefix(path, "/"):
			return fmt.Errorf("%.80q is not a path; write them as in spec.replicas, data.note or spec.containers[0].image", path)
		case path == "kind", path == "apiVersion", Within(path, "metadata") && (!ownKey || strings.Contains(path, prefix)):
			return fmt.Errorf("%q cannot be left to others; in metadata, name a single label or annotation of your own", path)
		default:
			t.Ignore = append(t.Ignore, path)
		}
	}
	if len(t.Ignore) == 0 {
		return errors.New("is empty; list paths such as spec.replicas, or remove it")
	}
	return nil
}

// readBool also takes YAML 1.1's words, as the config file does.
func readBool(target *bool, value string) error {
	*target = slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(value))
	if !*target && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(value)) {
		return fmt.Errorf(`must be "true" or "false", but it is %.60q`, value)
	}
	return nil
}
