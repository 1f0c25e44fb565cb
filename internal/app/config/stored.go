package config

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Stored is the content of a ConfigMap or Secret that holds a config.
type Stored struct {
	Ref
	Data map[string][]byte
}

// Parse reads the config and its files, and applies the overrides.
func (s Stored) Parse(overrides ...Override) (*Config, error) {
	data, ok := s.Data[Key]
	if !ok {
		return nil, fmt.Errorf("%s has no key %s, which must hold the config; its keys are %.300s", s.Ref, Key, fmt.Sprint(slices.Sorted(maps.Keys(s.Data))))
	}
	c, err := parse(s.source(Key), data, s.readFiles, overrides)
	if err != nil {
		return nil, err
	}
	// Whoever reads this object must find the same record, whatever the namespace of their context.
	c.From, c.Provision.Namespace = &s.Ref, cmp.Or(c.Provision.Namespace, s.Namespace)
	return c, nil
}

// source is what messages call a key.
func (s Stored) source(key string) string { return s.String() + "/" + key }

// readFiles adds the manifests of provision.files from the keys.
func (s Stored) readFiles(r *reader) error {
	keys, err := s.listed(r)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if err := r.readManifests(s.source(key), s.Data[key]); err != nil {
			return err
		}
	}
	for _, key := range s.manifestKeys() {
		if !slices.Contains(keys, key) {
			r.warnings = append(r.warnings, fmt.Sprintf("%s: the key is not read; if it holds manifests, list it in %s", s.source(key), filesKey))
		}
	}
	return nil
}

func (s Stored) manifestKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Data)), func(key string) bool {
		return key == Key || !hasManifestExtension(key) || isHidden(key)
	})
}

// listed returns the keys that provision.files stands for, in order. kubectl and Kustomize store a file
// under the last part of its path, so that finds a file, and a folder is the keys that are not from elsewhere.
func (s Stored) listed(r *reader) ([]string, error) {
	files, folder, err := s.classify(r)
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, item := range r.paths {
		found := []string{path.Base(cleanPath(item))}
		if cleanPath(item) == folder {
			found = slices.DeleteFunc(s.manifestKeys(), func(key string) bool {
				file, named := files[key]
				return named && folder != "." && !strings.HasPrefix(file, folder+"/")
			})
		}
		if len(found) == 0 {
			return nil, r.errorf(item, "%s: %s has no .yaml, .yml or .json key for the folder %s; add its files, or if its objects are meant to go, remove the path from the list",
				filesKey, s.Ref, describe(item))
		}
		for _, key := range found {
			if key != Key && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}

// classify returns the paths that are files, by key, and the one that is a folder, if any.
func (s Stored) classify(r *reader) (files map[string]string, folder string, err error) {
	files = map[string]string{}
	for _, item := range r.paths {
		file := cleanPath(item)
		key := path.Base(file)
		_, exists := s.Data[key]
		switch isFile := (exists || hasManifestExtension(key)) && !strings.HasSuffix(strings.TrimSpace(item.Value), "/"); {
		case strings.ContainsAny(file, "*?"):
			return nil, "", r.errorf(item, "%s: patterns such as %s are not expanded, so name the folder", filesKey, describe(item))
		case isFile && !exists:
			return nil, "", r.errorf(item, "%s: %s has no key %.80q; add the file to it, or remove the path from the list", filesKey, s.Ref, key)
		case isFile && cmp.Or(files[key], file) != file:
			return nil, "", r.errorf(item, "%s: %.80q and %.80q would both be the key %.80q; rename one", filesKey, files[key], file, key)
		case isFile:
			files[key] = file
		case cmp.Or(folder, file) != file:
			return nil, "", r.errorf(item, "%s: neither %.80q nor %.80q is a key of %s, and keys do not say which folder they are from; list one folder, and name the other files",
				filesKey, folder, file, s.Ref)
		default:
			folder = file
		}
	}
	return files, folder, nil
}

func cleanPath(item *yaml.Node) string { return path.Clean(strings.TrimSpace(item.Value)) }
