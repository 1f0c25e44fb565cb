package config

import (
	"io"
	"time"

	"go.yaml.in/yaml/v3"
)

// Print writes the settings as a clean file. It hides the values of Secrets, since it may end up in a log.
func (c *Config) Print(w io.Writer) error {
	type coordination struct {
		Namespace     string        `yaml:"namespace"`
		Identity      string        `yaml:"identity,omitempty"`
		LeaseDuration time.Duration `yaml:"leaseDuration,omitempty"`
	}
	type provision struct {
		OnLeave    string           `yaml:"onLeave"`
		Namespace  string           `yaml:"namespace,omitempty"`
		MaxDeletes *int             `yaml:"maxDeletes,omitempty"`
		Objects    []map[string]any `yaml:"objects"`
	}
	p := provision{OnLeave: "delete", Namespace: c.Provision.Namespace, MaxDeletes: c.Provision.MaxDeletes}
	if c.Provision.KeepOnLeave {
		p.OnLeave = "keep"
	}
	for _, t := range c.Provision.Objects {
		p.Objects = append(p.Objects, hideSecrets(t))
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	err := encoder.Encode(struct {
		Name         string        `yaml:"name,omitempty"`
		Selector     string        `yaml:"selector,omitempty"`
		Namespaces   []string      `yaml:"namespaces,omitempty,flow"`
		Shards       int           `yaml:"shards,omitempty"`
		Workers      int           `yaml:"workers,omitempty"`
		MaxLoads     int           `yaml:"maxLoads,omitempty"`
		Resync       time.Duration `yaml:"resync,omitempty"`
		DrainTimeout time.Duration `yaml:"drainTimeout,omitempty"`
		Conditions   bool          `yaml:"conditions"`
		Requires     []string      `yaml:"requires,omitempty,flow"`
		Coordination *coordination `yaml:"coordination,omitempty"`
		Provision    provision     `yaml:"provision"`
	}{
		c.Name, c.Selector, c.Namespaces, c.Shards, c.Workers, c.MaxLoads, c.Resync, c.DrainTimeout,
		c.Conditions, c.Requires, (*coordination)(c.Coordination), p,
	})
	if err != nil {
		return err
	}
	return encoder.Close()
}
