package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

const filesKey = "provision.files"

// pathList reads a list of paths, or a single one.
func (r *reader) pathList(key string, n *yaml.Node) ([]*yaml.Node, error) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	for _, item := range items {
		switch path := strings.TrimSpace(item.Value); {
		case item.Kind != yaml.ScalarNode, strings.Contains(path, "\n"), strings.Contains(path, ": "), strings.Contains(path, `":`):
			return nil, r.errorf(item, "%s must list paths, as in [manifests/]; a manifest itself goes under provision.objects", key)
		case path == "" || isBlank(item):
			return nil, r.errorf(item, "%s has an empty path; name a file or a folder, or remove it", key)
		}
	}
	return items, nil
}

// readFiles adds the manifests of provision.files. Whatever would leave some out is an
// error, since the objects of a manifest that is left out get deleted.
func (r *reader) readFiles() error {
	configFile := r.source
	finder := newFinder(configFile)
	var files []string
	for _, item := range r.paths {
		path := filepath.FromSlash(strings.TrimSpace(item.Value))
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(configFile), path)
		}
		found, err := finder.find(path)
		if err != nil {
			return r.errorf(item, "%s: %v", filesKey, err)
		}
		files = append(files, found...)
	}
	r.warnings = append(r.warnings, finder.warnings...)
	for _, file := range files {
		data, err := readFile(file, maxFileSize)
		if err != nil {
			return fmt.Errorf("%s: cannot read the file: %w", file, withoutPath(err))
		}
		if err := r.readManifests(file, data); err != nil {
			return err
		}
	}
	return nil
}

// readManifests adds the manifests of one file.
func (r *reader) readManifests(file string, data []byte) error {
	configFile := r.source
	defer func() { r.source = configFile }()
	r.source = file
	if len(data) > maxFileSize {
		return fmt.Errorf("%s: the file is larger than the limit of %d MiB; check that it holds manifests", r.source, maxFileSize>>20)
	}
	documents, err := r.documents(data)
	if err != nil {
		return err
	}
	before := len(r.found)
	for _, document := range documents {
		if err := r.objects(filesKey, document); err != nil {
			return err
		}
	}
	if len(r.found) == before {
		return fmt.Errorf("%s:1: the file holds no manifest; if its objects are meant to go, remove the file", r.source)
	}
	return nil
}
