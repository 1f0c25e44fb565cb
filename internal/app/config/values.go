package config

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/spelling"
)

var (
	anyShape      = reflect.TypeFor[any]()
	bytesShape    = reflect.TypeFor[[]byte]()
	quantityShape = reflect.TypeFor[resource.Quantity]()
	portShape     = reflect.TypeFor[intstr.IntOrString]()
	unmarshaler   = reflect.TypeFor[json.Unmarshaler]()
)

// value converts a node of a manifest to JSON data. The field's Go type, not YAML's
// guess, decides what an unquoted scalar is, so the label value 007 stays "007".
func (r *reader) value(n *yaml.Node, shape reflect.Type, path string) (any, error) {
	for shape.Kind() == reflect.Pointer {
		shape = shape.Elem()
	}
	switch {
	case shape == quantityShape:
		if _, err := manifest.ParseQuantity(n.Value); err != nil && !manifest.HasVariable(n.Value) {
			return nil, r.mismatch(n, path, "a quantity such as 500m or 2Gi")
		}
		return n.Value, nil
	case shape == bytesShape:
		text := strings.Join(strings.Fields(n.Value), "")
		if _, err := base64.StdEncoding.DecodeString(text); err != nil || n.Kind != yaml.ScalarNode {
			return nil, r.errorf(n, "%s must be base64; a Secret takes plain text under stringData", path)
		}
		return text, nil
	case shape == portShape && n.Tag != "!!int":
		shape = reflect.TypeFor[string]()
	case shape == anyShape, reflect.PointerTo(shape).Implements(unmarshaler):
		return r.untyped(n, path)
	}

	switch shape.Kind() {
	case reflect.Struct, reflect.Map:
		return r.mapping(n, shape, path+".")
	case reflect.Slice:
		return r.list(n, shape.Elem(), path)
	case reflect.Bool:
		if manifest.HasVariable(n.Value) {
			return nil, r.notText(n, path, "true or false")
		}
		return r.boolean(path, n)
	case reflect.String:
		if n.Kind != yaml.ScalarNode {
			return nil, r.mismatch(n, path, "text")
		}
		if isBlank(n) {
			return "", nil
		}
		return n.Value, nil
	case reflect.Int, reflect.Int32, reflect.Int64:
		if manifest.HasVariable(n.Value) {
			return nil, r.notText(n, path, "a whole number")
		}
		v, err := strconv.ParseInt(strings.TrimSuffix(n.Value, ".0"), 0, shape.Bits()) // base 0, since file modes are written in octal
		if err != nil {
			return nil, r.mismatch(n, path, "a whole number")
		}
		return v, nil
	default:
		return r.untyped(n, path)
	}
}

func (r *reader) mismatch(n *yaml.Node, path, want string) error {
	got := describe(n)
	if r.secret {
		got = form(n)
	}
	return r.errorf(n, "%s must be %s, but it is %s", strings.TrimSuffix(path, "."), want, got)
}

func (r *reader) notText(n *yaml.Node, path, want string) error {
	return r.errorf(n, "%s must be %s, and a variable is always text; write one manifest for each value, and choose between them with %s",
		path, want, manifest.WhenAnnotation)
}

// untyped converts a node by YAML 1.2's own rules.
func (r *reader) untyped(n *yaml.Node, path string) (any, error) {
	switch {
	case n.Kind == yaml.MappingNode:
		return r.mapping(n, reflect.TypeFor[map[string]any](), path+".")
	case n.Kind == yaml.SequenceNode:
		return r.list(n, anyShape, path)
	case n.Tag == "!!null":
		return nil, nil
	case n.Tag == "!!bool":
		return r.boolean(path, n)
	case n.Tag == "!!int":
		return r.value(n, reflect.TypeFor[int64](), path)
	case n.Tag == "!!float":
		var v float64
		if err := n.Decode(&v); err != nil || math.IsInf(v, 0) || math.IsNaN(v) {
			return nil, r.mismatch(n, path, "a finite number, or text in quotes")
		}
		return v, nil
	}
	return n.Value, nil
}

func (r *reader) list(n *yaml.Node, shape reflect.Type, path string) ([]any, error) {
	if n.Kind != yaml.SequenceNode {
		return nil, r.mismatch(n, path, "a list")
	}
	items := make([]any, 0, len(n.Content))
	for i, node := range n.Content {
		if isNull(node) && shape.Kind() == reflect.Struct {
			continue
		}
		item, err := r.value(node, shape, fmt.Sprintf("%s[%d]", path, i))
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (r *reader) mapping(n *yaml.Node, shape reflect.Type, prefix string) (map[string]any, error) {
	if n.Kind != yaml.MappingNode {
		return nil, r.mismatch(n, prefix, "a mapping")
	}
	fields := fieldsOf(shape)
	out := map[string]any{}
	for key, node := range pairs(n) {
		field, known := fields[key.Value]
		switch {
		case prefix == "" && key.Value == "status", prefix == "metadata." && key.Value == "managedFields":
			continue
		case shape.Kind() == reflect.Map:
			field = shape.Elem()
		case !known && shape == customResource:
			field = anyShape
		case !known:
			return nil, r.errorf(key, "unknown field %s; %s", showKey(n, key, node, prefix), spelling.Suggest(key.Value, slices.Collect(maps.Keys(fields))))
		}
		// A null field is absent, but a label or a data key without a value is still there.
		if entry := shape.Kind() == reflect.Map && field.Kind() == reflect.String; isNull(node) && !entry {
			continue
		}
		value, err := r.value(node, field, prefix+key.Value)
		if err != nil {
			return nil, err
		}
		out[key.Value] = value
	}
	return out, nil
}

// fieldsOf returns a struct's fields by their JSON names.
func fieldsOf(shape reflect.Type) map[string]reflect.Type {
	if shape.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range shape.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			maps.Copy(fields, fieldsOf(field.Type))
		case name != "" && name != "-":
			fields[name] = field.Type
		}
	}
	return fields
}
