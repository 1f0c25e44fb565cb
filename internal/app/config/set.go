package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// located is a manifest and where it was read. The node of one from the preset has no line.
type located struct {
	manifest.Template
	source string
	node   *yaml.Node
}

// position names the line of the field at path, or of the whole manifest.
func (l located) position(path ...string) string {
	return position(l.source, nearest(l.node, path...).Line)
}

// checkSet finds the faults between manifests. It runs last, since a flag or the preset may set the selector.
func (r *reader) checkSet(c *Config) error {
	conflict := manifest.CheckSet(c.Provision.Objects, c.Selector)
	if conflict == nil {
		return nil
	}
	at := r.found[conflict.Index]
	cause := conflict.Describe(func(index int) string {
		switch other := r.found[index]; {
		case other.node.Line == 0:
			return "in " + other.source
		case other.source == at.source:
			return fmt.Sprint("on line ", other.node.Line)
		default:
			return "at " + other.position()
		}
	})
	if len(conflict.Path) > 0 {
		cause = strings.Join(conflict.Path, ".") + ": " + cause
	}
	return fmt.Errorf("%s: %s", at.position(conflict.Path...), cause)
}
