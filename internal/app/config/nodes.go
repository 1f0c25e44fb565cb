package config

import (
	"fmt"
	"iter"
	"strconv"

	"go.yaml.in/yaml/v3"
)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// isBlank is narrower than isNull: where text is wanted, the word null is a name like any other.
func isBlank(n *yaml.Node) bool { return isNull(n) && (n.Value == "" || n.Value == "~") }

// pairs yields the keys and values of a mapping, and nothing for any other node.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// child returns the value under a key or list index, or nil.
func child(n *yaml.Node, name string) *yaml.Node {
	if i, err := strconv.Atoi(name); err == nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
		return n.Content[i]
	}
	for key, value := range pairs(n) {
		if key.Value == name {
			return value
		}
	}
	return nil
}

// nearest follows path as far as it exists, so that a missing field is reported at its parent.
func nearest(n *yaml.Node, path ...string) *yaml.Node {
	for _, name := range path {
		next := child(n, name)
		if next == nil {
			break
		}
		n = next
	}
	return n
}

func textOf(n *yaml.Node, key string) string {
	if value := child(n, key); value != nil {
		return value.Value
	}
	return ""
}

// form says what a node is without its text. It is for a node in the wrong place, which may be a stray password.
func form(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}

// describe quotes a node that is known not to be a Secret's data.
func describe(n *yaml.Node) string {
	if n.Kind != yaml.ScalarNode {
		return form(n)
	}
	return fmt.Sprintf("%.60q", n.Value)
}
