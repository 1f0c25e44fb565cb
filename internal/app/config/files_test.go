package config_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

// tree maps paths to texts. A text that starts with "-> " makes a link.
type tree map[string]string

func account(name string) string {
	return "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: " + name + "}\n"
}

// load reads a config whose provision.files, on line 4, is paths. It names files relative to the config.
func (files tree) load(t *testing.T, paths string) (*config.Config, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("c.yaml", []byte("name: x\nselector: a=b\nprovision:\n  files: "+paths+"\n"), 0o600))
	for path, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			require.NoError(t, os.Symlink(target, path))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	return config.Load("c.yaml")
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	c, err := tree{
		"z":             account("z"),
		"m/a.yaml":      "---\n# none\n---\n" + account("a") + "---\n---\n" + account("b") + "---\n",
		"m/a/b.YML":     "\ufeff" + strings.ReplaceAll(account("c"), "\n", "\r\n"),
		"m/b.Json":      `{"kind": "List", "items": [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "d"}}]}`,
		"m/c.yml":       inUTF16("\ufeff"+account("e"), binary.LittleEndian),
		"m/d.yaml.txt":  account("f"),
		"m/README.md":   "{",
		"m/a.yaml~":     "{",
		"m/#a.yaml":     "{",
		"m/.#a.yaml":    "-> nowhere",
		"m/.git/a.json": "{",
	}.load(t, "[z, m/, m/c.yml]\n  objects: [{apiVersion: v1, kind: Secret, metadata: {name: a}}]")
	require.NoError(t, err)
	assert.Equal(t, []string{"c.yaml:5", "z:1", "m/a.yaml:4", "m/a.yaml:9", "m/a/b.YML:1", "m/b.Json:1", "m/c.yml:1"}, c.Provision.Origins)
	assert.Len(t, c.Provision.Objects, 7)
	assert.Equal(t, []string{"m/d.yaml.txt: the file is not read; if it holds manifests, take .txt off its name"}, c.Warnings)
}

func TestJSONAsProgramsWriteIt(t *testing.T) {
	const head = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a", "annotations": {"a": `
	plain, err := tree{"a.json": head + `"😀 \\ud83d\\ude00 /"}}, "spec": {"ports": [{"port": 80}]}}`}.load(t, "a.json")
	require.NoError(t, err)
	escaped, err := tree{"a.json": head + `"\ud83d\ude00 \\ud83d\\ude00 \/"}}, "spec": {"ports": [{"port": 80.0}]}}`}.load(t, "a.json")
	require.NoError(t, err)
	assert.Equal(t, plain, escaped)
}

func TestMountedConfigMapGivesEachManifestOnce(t *testing.T) {
	_, err := tree{
		"m/..2026/c.yaml":     "{name: x, selector: a, provision: {files: .}}",
		"m/..2026/a.yaml":     account("a"),
		"m/..2026/sub/b.yaml": account("b"),
		"m/..data":            "-> ..2026",
		"m/c.yaml":            "-> ..data/c.yaml",
		"m/a.yaml":            "-> ..data/a.yaml",
		"m/sub":               "-> ..data/sub",
	}.load(t, "[]")
	require.NoError(t, err)
	c, err := config.Load("m/c.yaml")
	require.NoError(t, err)
	assert.Equal(t, []string{"m/a.yaml:1", "m/sub/b.yaml:1"}, c.Provision.Origins)
}

func TestFaultsInFilesNameTheFileAndLine(t *testing.T) {
	// Links that fan out make 2^30 paths without a loop.
	fan := tree{"m/a": "-> ../0", "30/a.yaml": account("a")}
	for i := range 30 {
		fan[fmt.Sprint(i, "/a")], fan[fmt.Sprint(i, "/b")] = fmt.Sprint("-> ../", i+1), fmt.Sprint("-> ../", i+1)
	}
	large := tree{}
	for i := range 5 {
		large[fmt.Sprint("m/", i, ".yaml")] = strings.Repeat("#", 4<<20)
	}
	for want, files := range map[string]tree{
		"c.yaml:4: provision.files: m does not exist":                     {},
		"c.yaml:4: provision.files: m holds no manifest":                  {"m/README.md": "a"},
		"m/b.yaml:1: the file holds no manifest":                          {"m/a.yaml": account("a"), "m/b.yaml": "# a\n---\n"},
		"m/c.yaml:1: the file holds no manifest":                          {"m/c.yaml": "{kind: List, items: []}"},
		"cannot read m/b.yaml":                                            {"m/a.yaml": account("a"), "m/b.yaml": "-> gone"},
		"cannot read m/self":                                              {"m/self": "-> self"},
		"m/a/up leads back to a folder that holds it":                     {"m/a/up": "-> .."},
		"past the limit of 10000":                                         fan,
		"put several JSON objects in a list":                              {"m/a.json": "{}\n{}"},
		"a comment starts with #":                                         {"m/a.json": "// a\n{\n \"a\": 1,\n \"b\": 2\n}"},
		"past the limit of 16 MiB":                                        large,
		"m/a.yaml: the file is larger than the limit":                     {"m/a.yaml": strings.Repeat("#", 4<<20+1)},
		`m/a.yaml:8: unknown field "secret"`:                              {"m/a.yaml": account("a") + "---\n" + account("b") + "secret: []"},
		"m/a.yaml:1: this is for Kustomize":                               {"m/a.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization"},
		`m/b.yaml:1: ServiceAccount "a" is already defined at m/a.yaml:1`: {"m/a.yaml": account("a"), "m/b.yaml": account("a")},
	} {
		_, err := files.load(t, "m")
		assert.ErrorContains(t, err, want)
	}
	for paths, want := range map[string]string{`[""]`: "has an empty path", "[{kind: A}]": "must list paths", "m/*.yaml": "patterns are not expanded"} {
		_, err := tree{}.load(t, paths)
		assert.ErrorContains(t, err, want)
	}
}
