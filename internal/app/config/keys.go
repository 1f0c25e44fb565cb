package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantry/tenantry/internal/spelling"
)

// setter stores the value of one key.
type setter func(key string, n *yaml.Node) error

func (r *reader) topLevel(c *Config) map[string]setter {
	return map[string]setter{
		"name":         into(&c.Name, r.name),
		"selector":     into(&c.Selector, r.selector),
		"namespaces":   into(&c.Namespaces, r.names),
		"shards":       into(&c.Shards, r.count(1, maxShards)),
		"workers":      into(&c.Workers, r.count(1, maxParallel)),
		"maxLoads":     into(&c.MaxLoads, r.count(1, maxParallel)),
		"resync":       into(&c.Resync, r.duration),
		"drainTimeout": into(&c.DrainTimeout, r.duration),
		"conditions":   into(&c.Conditions, r.boolean),
		"requires":     into(&c.Requires, r.names),
		"coordination": into(&c.Coordination, r.coordination),
		"provision":    into(&c.Provision, r.provision),

		"preset":                into(&r.preset, r.presetName),
		"controlPlaneNamespace": into(&r.controlPlane, r.name),
	}
}

func (r *reader) coordination(key string, n *yaml.Node) (*Coordination, error) {
	var c Coordination
	err := r.section(n, key+".", map[string]setter{
		"namespace":     into(&c.Namespace, r.name),
		"identity":      into(&c.Identity, r.scalar),
		"leaseDuration": into(&c.LeaseDuration, r.duration),
	})
	switch {
	case err != nil || c == Coordination{}:
		return nil, err
	case c.Namespace == "":
		return nil, r.errorf(n, "coordination.namespace is missing; name the namespace that holds the Leases")
	}
	return &c, nil
}

func (r *reader) provision(key string, n *yaml.Node) (Provision, error) {
	var p Provision
	err := r.section(n, key+".", map[string]setter{
		"onLeave":    into(&p.KeepOnLeave, r.onLeave),
		"namespace":  into(&p.Namespace, r.name),
		"maxDeletes": into(&p.MaxDeletes, r.maxDeletes),
		"objects":    r.objects,
		"files":      into(&r.paths, r.pathList),
	})
	return p, err
}

func into[T any](target *T, parse func(key string, n *yaml.Node) (T, error)) setter {
	return func(key string, n *yaml.Node) (err error) {
		*target, err = parse(key, n)
		return err
	}
}

// section reads a mapping. A key without a value counts as absent, and "x-" keys are a home for anchors.
func (r *reader) section(n *yaml.Node, prefix string, setters map[string]setter) error {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		what := strings.TrimSuffix(prefix, ".")
		if what == "" {
			what = "the file"
		}
		return r.errorf(n, `%s must hold "key: value" lines, but it is %s`, what, form(n))
	}
	for key, value := range pairs(n) {
		set, known := setters[key.Value]
		switch {
		case strings.HasPrefix(key.Value, "x-"), known && isNull(value):
		case !known:
			return r.errorf(key, "unknown field %s; %s", showKey(n, key, value, ""), misplaced(prefix, key.Value, setters))
		default:
			r.origin[prefix+key.Value] = r.position(key.Line)
			if err := set(prefix+key.Value, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// misplaced tells a slip of indentation from one of spelling.
func misplaced(prefix, key string, setters map[string]setter) string {
	switch {
	case prefix == "" && (key == "objects" || key == "files" || key == "onLeave" || key == "maxDeletes"):
		return `indent it under "provision:"`
	case prefix == "" && (key == "identity" || key == "leaseDuration"):
		return `indent it under "coordination:"`
	case key == "apiVersion" || key == "kind":
		return `a manifest goes in the list under provision.objects, after "- "`
	}
	return spelling.Suggest(key, slices.Collect(maps.Keys(setters)))
}

// scalar returns a value as it was typed, whatever type YAML would give it.
func (r *reader) scalar(key string, n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", r.errorf(n, "%s must be a single value, but it is %s", key, describe(n))
	}
	return strings.TrimSpace(n.Value), nil
}

func (r *reader) name(key string, n *yaml.Node) (string, error) {
	s, err := r.scalar(key, n)
	if err != nil || s == "" {
		return "", err
	}
	return s, r.checkName(key, s, n)
}

func (r *reader) checkName(key, name string, n *yaml.Node) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return r.errorf(n, "%s: %.80q is not a valid name; use at most 63 lower-case letters, digits and '-', with a letter or digit at each end", key, name)
	}
	return nil
}

// names reads a list, or one string of names set apart by commas or lines.
func (r *reader) names(key string, n *yaml.Node) ([]string, error) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	var names []string
	seen := map[string]bool{}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, r.errorf(item, "%s must list names, as in [a, b], but it holds %s", key, describe(item))
		}
		if isBlank(item) {
			continue
		}
		for name := range strings.FieldsFuncSeq(item.Value, func(c rune) bool { return c == ',' || c == '\n' }) {
			if name = strings.TrimSpace(name); name == "" || seen[name] {
				continue
			}
			if strings.ContainsFunc(name, unicode.IsSpace) {
				return nil, r.errorf(item, "%s: %.80q is not a valid name; put commas between names", key, name)
			}
			if err := r.checkName(key, name, item); err != nil {
				return nil, err
			}
			seen[name] = true
			names = append(names, name)
		}
	}
	return names, nil
}

func (r *reader) selector(key string, n *yaml.Node) (string, error) {
	const example = `write it as for kubectl -l, such as "team=a,tier in (gold,silver)"`
	if n.Kind != yaml.ScalarNode {
		return "", r.errorf(n, "%s is %s; %s", key, describe(n), example)
	}
	s := strings.TrimSpace(n.Value)
	if _, err := labels.Parse(s); err != nil {
		return "", r.errorf(n, "%s: %s is not a label selector: %.200v; %s", key, describe(n), err, example)
	}
	return s, nil
}

func (r *reader) count(least, most int) func(string, *yaml.Node) (int, error) {
	return func(key string, n *yaml.Node) (int, error) {
		v, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(n.Value), ".0"))
		if err != nil || v < least || v > most {
			return 0, r.errorf(n, "%s must be a whole number from %d to %d, but it is %s", key, least, most, describe(n))
		}
		return v, nil
	}
}

func (r *reader) maxDeletes(key string, n *yaml.Node) (*int, error) {
	v, err := r.count(0, maxDeletes)(key, n)
	if err != nil {
		return nil, fmt.Errorf("%w; leave it out for no limit", err)
	}
	return &v, nil
}

func (r *reader) duration(key string, n *yaml.Node) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(n.Value))
	switch {
	case err != nil:
		return 0, r.errorf(n, "%s: %s is not a duration; give a number and a unit (s, m or h), such as 90s or 30m", key, describe(n))
	case d < time.Second:
		return 0, r.errorf(n, "%s must be at least 1s, but it is %s; leave it out for the default", key, describe(n))
	}
	return d, nil
}

// boolean also takes YAML 1.1's words, as kubectl does.
func (r *reader) boolean(key string, n *yaml.Node) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(n.Value)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, r.mismatch(n, key, "true or false")
}

func (r *reader) onLeave(key string, n *yaml.Node) (keep bool, err error) {
	switch strings.ToLower(strings.TrimSpace(n.Value)) {
	case "keep":
		return true, nil
	case "delete":
		return false, nil
	}
	return false, r.errorf(n, "%s must be delete or keep, but it is %s", key, describe(n))
}
