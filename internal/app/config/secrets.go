package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

const hidden = "(hidden)"

var (
	secretFields = []string{"data", "stringData"}
	fieldName    = regexp.MustCompile(`^[\w./ -]+$`)
	secretKey    = regexp.MustCompile(`^([\w.-]|\$\((NAMESPACE|(label|annotation):.*)\))+$`)
)

// mayBeSecret also holds for a manifest whose kind is missing.
func mayBeSecret(n *yaml.Node) bool {
	kind := textOf(n, "kind")
	return kind == "" || kind == manifest.Secret.Kind
}

// splitOff reports whether a key looks like the tail of a value that an unquoted comma cut, as in {a: x,y}.
func splitOff(parent, value *yaml.Node) bool {
	return parent.Style&yaml.FlowStyle != 0 && isNull(value) && value.Value == ""
}

// showKey quotes a key, unless it may be a value that YAML misread, as in {password:x}.
func showKey(parent, key, value *yaml.Node, prefix string) string {
	if splitOff(parent, value) || !fieldName.MatchString(key.Value) {
		return fmt.Sprintf("in column %d", key.Column)
	}
	return fmt.Sprintf("%.80q", prefix+key.Value)
}

// checkSecretEntries refuses passwords that YAML has misread. A part of one would become a key,
// which messages do print, or would be lost.
func (r *reader) checkSecretEntries(n *yaml.Node) error {
	for field, entries := range pairs(n) {
		if !r.secret || !slices.Contains(secretFields, field.Value) {
			continue
		}
		for key, value := range pairs(entries) {
			switch {
			case !secretKey.MatchString(key.Value):
				return r.errorf(key, "%s: the key in column %d may hold only letters, digits, '-', '_' and '.'; "+
					"put a space after the colon, and the value in quotes", field.Value, key.Column)
			case value.Anchor != "" && isNull(value):
				return r.errorf(key, "%s: YAML reads a word that starts with & as an anchor and would drop it; put the value in quotes", field.Value)
			case splitOff(entries, value):
				return r.errorf(key, `%s: the key in column %d has no value; put a value that holds a comma in quotes, and write "" for an empty one`,
					field.Value, key.Column)
			}
		}
	}
	return nil
}

// hideSecrets returns a manifest that is safe to print.
func hideSecrets(t manifest.Template) map[string]any {
	if t.GVK.Kind != manifest.Secret.Kind {
		return t.Source.Object
	}
	secret := t.Source.DeepCopy()
	for _, field := range secretFields {
		entries, _ := secret.Object[field].(map[string]any)
		for key := range entries {
			entries[key] = hidden
		}
	}
	// Deployment tools keep a copy of the whole object in an annotation.
	annotations := secret.GetAnnotations()
	for key, value := range annotations {
		if strings.Contains(value, `"data"`) || strings.Contains(value, `"stringData"`) {
			annotations[key] = hidden
		}
	}
	secret.SetAnnotations(annotations)
	return secret.Object
}
