// Package config reads the daemon's config, from a file or from the keys of a ConfigMap or Secret.
// Every fault names its file, line and cause.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// Limits, set well above real use.
const (
	maxFileSize = 4 << 20
	maxRendered = 32 << 20 // the objects among which a config is looked for
	maxDepth    = 64
	maxNodes    = 500_000 // keys and values, after aliases are expanded
	maxText     = 4 * maxFileSize
	maxObjects  = 256
	maxEntries  = 10_000 // files and folders looked at under provision.files
	maxShards   = 1024
	maxParallel = 1024 // workers and maxLoads
	maxDeletes  = 1_000_000_000
)

// Config is the daemon's settings. A zero number or duration leaves the choice to the library.
type Config struct {
	Name         string
	Selector     string
	Namespaces   []string
	Shards       int
	Workers      int
	MaxLoads     int
	Resync       time.Duration
	DrainTimeout time.Duration
	Conditions   bool
	Requires     []string
	Coordination *Coordination
	Provision    Provision

	// From is the object in the cluster that the config was read from, or nil.
	From *Ref
	// Warnings are about things that are valid but seldom meant.
	Warnings []string
}

// Coordination spreads the shards over replicas.
type Coordination struct {
	Namespace     string
	Identity      string
	LeaseDuration time.Duration
}

// Provision is what every tenant gets.
type Provision struct {
	KeepOnLeave bool
	Namespace   string // holds the record
	MaxDeletes  *int   // in an hour; nil is no limit, and 0 holds every delete
	// Objects are the preset's, then those of provision.objects, then those of provision.files.
	Objects []manifest.Template
	// Origins says where each of Objects was read: "file:line", or "the preset".
	Origins []string
}

// Unstructured returns the objects as the provision subscriber takes them.
func (p Provision) Unstructured() []*unstructured.Unstructured {
	objects := make([]*unstructured.Unstructured, len(p.Objects))
	for i, t := range p.Objects {
		objects[i] = t.Source
	}
	return objects
}

// Override replaces a top-level key of the file with the value of a flag.
type Override struct {
	Flag, Key, Value string
}

// Load reads the file at path, if path is not empty, and applies the overrides. The path "-" is
// standard input. The file is a config, or Kubernetes objects of which one holds a config.
func Load(path string, overrides ...Override) (*Config, error) {
	if path == "" {
		return Parse("", nil, overrides...)
	}
	source, data, err := readInput(path)
	if err != nil {
		return nil, err
	}
	rendered, err := findRendered(source, data)
	if err != nil {
		return nil, err
	} else if rendered == nil {
		return Parse(source, data, overrides...)
	}
	c, err := rendered.Parse(overrides...)
	if err != nil {
		return nil, err
	}
	c.From = nil // what the cluster has under that name may be another config
	return c, nil
}

// readInput also returns what messages call the input.
func readInput(path string) (source string, data []byte, err error) {
	if path != "-" {
		if data, err = readFile(path, maxRendered); err != nil {
			return "", nil, fmt.Errorf("%s: cannot read the config file: %w; check the path given to --config", path, withoutPath(err))
		}
		return path, data, nil
	}
	data, err = io.ReadAll(io.LimitReader(os.Stdin, maxRendered+1))
	if err != nil {
		return "", nil, fmt.Errorf("cannot read the config from standard input: %w", withoutPath(err))
	} else if len(bytes.TrimSpace(data)) == 0 {
		return "", nil, errors.New("standard input is empty, so there is no config; check the command that feeds it")
	}
	return "standard input", data, nil
}

// withoutPath is for messages that name the path themselves.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// readFile stops one byte past limit.
func readFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit+1))
}

// Parse reads data, which messages call file, and applies the overrides.
// The paths in provision.files are relative to file's folder.
func Parse(file string, data []byte, overrides ...Override) (*Config, error) {
	return parse(file, data, (*reader).readFiles, overrides)
}

func parse(file string, data []byte, readFiles func(*reader) error, overrides []Override) (*Config, error) {
	r := &reader{source: file, origin: map[string]string{}}
	root, err := r.document(data)
	if err != nil {
		return nil, err
	}
	c := &Config{}
	keys := r.topLevel(c)
	if err := r.section(root, "", keys); err != nil {
		return nil, err
	}
	for _, o := range overrides {
		r.source = o.Flag
		pair := []*yaml.Node{{Kind: yaml.ScalarNode, Value: o.Key}, {Kind: yaml.ScalarNode, Tag: "!!str", Value: o.Value}}
		if err := r.section(&yaml.Node{Kind: yaml.MappingNode, Content: pair}, "", keys); err != nil {
			return nil, err
		}
	}
	r.source = file
	if err := readFiles(r); err != nil {
		return nil, err
	}
	if err := r.applyPreset(c); err != nil {
		return nil, err
	}
	for _, o := range r.found {
		c.Provision.Objects = append(c.Provision.Objects, o.Template)
		c.Provision.Origins = append(c.Provision.Origins, o.position())
	}
	if err := r.finish(c); err != nil {
		return nil, err
	}
	if err := r.checkSet(c); err != nil {
		return nil, err
	}
	return c, nil
}

// finish fills the defaults that depend on other keys, and checks the keys against each other.
func (r *reader) finish(c *Config) error {
	if r.origin["conditions"] == "" {
		c.Conditions = c.Selector != ""
	}
	if c.Provision.Namespace == "" && c.Coordination != nil {
		c.Provision.Namespace = c.Coordination.Namespace
	}
	c.Warnings = r.warnings

	const needsSelector = "%s: %s needs Namespace objects, which are not read with only a list of namespaces; add a selector or remove it"
	switch {
	case c.Selector == "" && len(c.Namespaces) == 0 && r.source == "":
		return errors.New("no tenants are chosen; give --config, --config-from, --preset, --selector or --namespaces")
	case c.Selector == "" && len(c.Namespaces) == 0:
		return fmt.Errorf("%s:1: no tenants are chosen; set selector, namespaces or both", r.source)
	case c.Selector == "" && c.Conditions:
		return fmt.Errorf(needsSelector, r.origin["conditions"], `"conditions"`)
	case c.Selector == "" && len(c.Requires) > 0:
		return fmt.Errorf(needsSelector, r.origin["requires"], `"requires"`)
	case c.Name == "" && len(c.Provision.Objects) > 0:
		return fmt.Errorf(`%s: provisioning needs a name, which marks the objects of this install; add a line such as "name: tenantry"`, cmp.Or(r.origin["provision.files"], r.origin["provision.objects"]))
	}
	for _, other := range c.Requires {
		if other == c.Name {
			return fmt.Errorf("%s: %q would wait for itself; list only other components", r.origin["requires"], other)
		}
	}
	return nil
}
