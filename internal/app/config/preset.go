package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
)

const fissionPreset = "fission"

func (r *reader) presetName(key string, n *yaml.Node) (string, error) {
	s, err := r.scalar(key, n)
	if err == nil && s != "" && s != fissionPreset {
		return "", r.errorf(n, "%s: there is no preset %.60q; the only one is %q", key, s, fissionPreset)
	}
	return s, err
}

// applyPreset supplies what neither the file nor a flag has set.
func (r *reader) applyPreset(c *Config) error {
	if r.preset == "" {
		if r.controlPlane != "" {
			return fmt.Errorf(`%s: controlPlaneNamespace belongs to a preset; add "preset: fission" or --preset fission`, r.origin["controlPlaneNamespace"])
		}
		return nil
	}
	namespaces, err := preset.FromEnv(os.Getenv)
	if err != nil {
		return err
	}
	if r.origin["namespaces"] != "" {
		namespaces.Static = c.Namespaces
	}
	c.Namespaces = namespaces.Tenants()
	if r.origin["selector"] == "" {
		c.Selector = preset.Selector
	}
	// Not "tenantry": this install would prune the objects of a plain one beside it.
	c.Name = cmp.Or(c.Name, fissionPreset)

	objects, err := preset.Objects(r.controlPlane)
	if err != nil {
		return err
	}
	var supplied []located
	for _, obj := range objects {
		t, err := manifest.New(obj)
		if err != nil {
			return fmt.Errorf("%s: %w", r.origin["preset"], err)
		}
		// The tenants that a conditional manifest does not match still need the preset's.
		if !slices.ContainsFunc(r.found, func(o located) bool { return o.When == nil && o.Same(t) }) {
			supplied = append(supplied, located{t, "the preset", &yaml.Node{}})
		}
	}
	r.found = append(supplied, r.found...)
	return nil
}
