package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// RecreateAnnotation says whether an object may be deleted to change an immutable field.
const RecreateAnnotation = prefix + "recreate"

const prefix = "tenantry.io/"

// Rules are what a manifest's annotations tell the planner.
type Rules struct {
	Recreate *bool // nil leaves it to the kind
}

// ruleReaders has one entry for each annotation that steers the planner.
var ruleReaders = map[string]func(t *Template, value string) error{
	RecreateAnnotation: func(t *Template, value string) error {
		t.Recreate = new(bool)
		if err := readBool(t.Recreate, value); err != nil || !*t.Recreate || !HoldsData(t.GVK.GroupKind()) {
			return err
		}
		return errors.New("what holds stored data is never deleted, so it cannot be recreated; remove the annotation")
	},
}

// readRules moves the steering annotations out of the object.
func (t *Template) readRules() error {
	annotations := t.Object.GetAnnotations()
	before := len(annotations)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		path := []string{"metadata", "annotations", key}
		if read, known := ruleReaders[key]; known {
			if err := read(t, strings.TrimSpace(annotations[key])); err != nil {
				return &Error{path, err.Error()}
			}
			delete(annotations, key)
		} else if strings.HasPrefix(strings.ToLower(key), prefix) {
			hint := Suggest(key, slices.Collect(maps.Keys(ruleReaders)))
			t.Warnings = append(t.Warnings, &Error{path, "Tenantry does not know this annotation, and copies it as it is; " + hint})
		}
	}
	switch len(annotations) {
	case before:
	case 0:
		t.Object.SetAnnotations(nil)
	default:
		t.Object.SetAnnotations(annotations)
	}
	return nil
}

// readBool also takes YAML 1.1's words, as the config file does.
func readBool(target *bool, value string) error {
	switch strings.ToLower(value) {
	case "true", "yes", "on":
		*target = true
	case "false", "no", "off":
		*target = false
	default:
		return fmt.Errorf(`must be "true" or "false", but it is %.60q`, value)
	}
	return nil
}
