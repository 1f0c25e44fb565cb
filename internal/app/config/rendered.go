package config

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// findRendered returns the config among Kubernetes objects, as "helm template" and "kustomize build"
// print them. It returns nil if data is not that, and so should be a config itself.
func findRendered(source string, data []byte) (*Stored, error) {
	r := &reader{source: source}
	objects, err := r.rendered(data)
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	var found []*Stored
	var places []string
	for _, object := range objects {
		if !holdsConfig(object) || isHook(object) {
			continue
		}
		s, err := r.stored(object)
		if err != nil {
			return nil, err
		}
		found, places = append(found, s), append(places, fmt.Sprintf("%s on line %d", s.Ref, object.Line))
	}
	switch len(found) {
	case 0:
		return nil, r.errorf(objects[0], `this holds Kubernetes objects, but no ConfigMap or Secret with the key %s; `+
			`render the one that has the config, or if this is meant as a config: a manifest goes in the list under provision.objects, after "- "`, Key)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%s: %d objects have the key %s: %.600s; render only one install", source, len(found), Key, strings.Join(places, ", "))
}

// rendered returns the objects in data. They are not ours to judge, so only their syntax must be right.
func (r *reader) rendered(data []byte) (objects []*yaml.Node, err error) {
	tooLarge := len(data) > maxRendered
	if data, err = r.toUTF8(data); err != nil {
		return nil, nil //nolint:nilerr // reading it as a config gives the error
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(resolveJSONEscapes(data))); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case tooLarge && len(objects) > 0:
			return nil, fmt.Errorf("%s: the objects are larger than the limit of %d MiB; render only Tenantry's", r.source, maxRendered>>20)
		case errors.Is(err, io.EOF), err != nil && len(objects) == 0:
			return objects, nil
		case err != nil:
			return nil, r.syntaxError(err, data)
		case len(doc.Content) == 0:
		case len(objects) == 0 && r.hasConfigKey(doc.Content[0]):
			return nil, nil
		default:
			objects = append(objects, objectsIn(doc.Content[0])...)
		}
	}
}

func (r *reader) hasConfigKey(n *yaml.Node) bool {
	for key := range r.topLevel(&Config{}) {
		if child(n, key) != nil {
			return true
		}
	}
	return false
}

// objectsIn opens the `kind: List` that kubectl prints.
func objectsIn(n *yaml.Node) (objects []*yaml.Node) {
	items := child(n, "items")
	switch {
	case textOf(n, "apiVersion") == "" || textOf(n, "kind") == "":
		return nil
	case items == nil || len(items.Content) == 0 || !strings.HasSuffix(textOf(n, "kind"), "List"):
		return []*yaml.Node{n}
	}
	for _, item := range items.Content {
		objects = append(objects, objectsIn(item)...)
	}
	return objects
}

// A dataField holds keys.
type dataField struct {
	name    string
	encoded bool
}

// dataFields are by kind. A later one wins, as on the server.
var dataFields = map[string][]dataField{
	"ConfigMap": {{"binaryData", true}, {"data", false}},
	"Secret":    {{"data", true}, {"stringData", false}},
}

func holdsConfig(object *yaml.Node) bool {
	for _, field := range dataFields[textOf(object, "kind")] {
		if entries := child(object, field.name); entries != nil && child(entries, Key) != nil {
			return textOf(object, "apiVersion") == "v1"
		}
	}
	return false
}

// isHook tells the copy that the chart's check reads, which Helm does not install.
func isHook(object *yaml.Node) bool {
	return textOf(nearest(object, "metadata", "annotations"), "helm.sh/hook") != ""
}

func (r *reader) stored(object *yaml.Node) (*Stored, error) {
	object, err := r.flatten(object, 0)
	if err != nil {
		return nil, err
	}
	kind, metadata := textOf(object, "kind"), nearest(object, "metadata")
	s := &Stored{Ref{kind == "Secret", textOf(metadata, "namespace"), textOf(metadata, "name")}, map[string][]byte{}}
	for _, field := range dataFields[kind] {
		entries := child(object, field.name)
		if entries == nil {
			continue
		}
		for key, value := range pairs(entries) {
			data := []byte(value.Value)
			if field.encoded {
				data, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(value.Value), ""))
			}
			switch {
			case key.Value == "":
				return nil, r.errorf(key, "%s: a key of %s is empty; give it a file's name", s.Ref, field.name)
			case value.Kind != yaml.ScalarNode:
				return nil, r.errorf(key, "%s: %s must be text, but it is %s; write | after the key", s.Ref, showKey(entries, key, value, field.name+"."), form(value))
			case err != nil:
				return nil, r.errorf(key, "%s: %s must be base64", s.Ref, showKey(entries, key, value, field.name+"."))
			}
			s.Data[key.Value] = data
		}
	}
	return s, nil
}
