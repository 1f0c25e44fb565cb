package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A finder turns the paths of provision.files into manifest files.
type finder struct {
	config   string          // the config file, which may lie among the manifests
	taken    map[string]bool // files already returned
	entries  int
	size     int64
	warnings []string
}

// A candidate is a file by the path that messages use, and by the one without links that identifies it.
type candidate struct {
	path, resolved string
	size           int64
}

func newFinder(configFile string) *finder {
	resolved, _ := resolve(configFile) // a config need not come from a file
	return &finder{config: resolved, taken: map[string]bool{}}
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// find returns the files at or under path, sorted, less those that it has returned before.
func (f *finder) find(path string) ([]string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		hint := "a path is relative to the config file"
		if strings.ContainsAny(path, "*?") {
			hint = "patterns are not expanded, so name the folder"
		}
		return nil, fmt.Errorf("%s does not exist; %s", path, hint)
	}
	candidates, err := f.walk(path, nil)
	if err != nil {
		return nil, err
	}
	if len(candidates) == 0 {
		return nil, fmt.Errorf("%s holds no manifest in a .yaml, .yml or .json file; if its objects are meant to go, remove the path from the list", path)
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return strings.Compare(filepath.ToSlash(a.path), filepath.ToSlash(b.path)) })
	var files []string
	for _, c := range candidates {
		if !f.taken[c.resolved] {
			f.taken[c.resolved] = true
			f.size += min(c.size, maxFileSize) // a larger file has a message of its own
			files = append(files, c.path)
		}
	}
	if f.size > maxText {
		return nil, fmt.Errorf("%s brings the files past the limit of %d MiB; check that it holds only manifests", path, maxText>>20)
	}
	return files, nil
}

// walk follows links. parents are the resolved folders above path, and none if the config names it.
func (f *finder) walk(path string, parents []string) ([]candidate, error) {
	short := path // a chain of links is slow to follow again at each level
	if len(parents) > 0 {
		short = filepath.Join(parents[len(parents)-1], filepath.Base(path))
	}
	info, err := os.Stat(short)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; if it is a link, repair or remove it", path, withoutPath(err))
	}
	if !info.IsDir() && len(parents) > 0 && !hasManifestExtension(path) {
		if stem, ok := strings.CutSuffix(strings.ToLower(path), ".txt"); ok && hasManifestExtension(stem) {
			f.warnings = append(f.warnings, path+": the file is not read; if it holds manifests, take .txt off its name")
		}
		return nil, nil
	}
	resolved, err := resolve(short)
	switch {
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither a plain file nor a folder; save the manifests in a file", path)
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", path, withoutPath(err))
	case resolved == f.config:
		return nil, nil
	case !info.IsDir():
		return []candidate{{path, resolved, info.Size()}}, nil
	case slices.Contains(parents, resolved):
		return nil, fmt.Errorf("%s leads back to a folder that holds it; remove the link", path)
	}
	names, err := f.list(path)
	if err != nil {
		return nil, err
	}
	var all []candidate
	for _, name := range slices.DeleteFunc(names, isHidden) {
		found, err := f.walk(filepath.Join(path, name), append(slices.Clip(parents), resolved))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// list stops at the limit, where os.ReadDir would read a huge folder to its end.
func (f *finder) list(folder string) (names []string, err error) {
	dir, err := os.Open(folder)
	if err == nil {
		defer dir.Close()
		names, err = dir.Readdirnames(maxEntries + 1)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot read %s: %w", folder, withoutPath(err))
	}
	f.entries += len(names)
	if f.entries > maxEntries {
		return nil, fmt.Errorf("%s brings the files and folders past the limit of %d; name a folder that holds only manifests", folder, maxEntries)
	}
	slices.Sort(names)
	return names, nil
}

// isHidden also covers editors' lock files, and the ..data folders of a mounted ConfigMap,
// whose files are read through the links beside them.
func isHidden(name string) bool { return strings.ContainsAny(name[:1], ".#~") }

func hasManifestExtension(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}
