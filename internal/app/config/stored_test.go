package config_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

// storedWith has a config whose provision.files, on line 4, is paths, and a manifest under each key.
func storedWith(paths string, keys ...string) config.Stored {
	s := config.Stored{Ref: config.Ref{Namespace: "ops", Name: "c"}, Data: map[string][]byte{
		config.Key: []byte("name: x\nselector: a=b\nprovision:\n  files: " + paths + "\n"),
	}}
	for _, key := range keys {
		s.Data[key] = []byte(account(key[:1]))
	}
	return s
}

func TestKeysServePathsInTheOrderThatFilesWould(t *testing.T) {
	for paths, files := range map[string][]string{
		"[m/]":                   {"m/b.yaml", "m/a.json"},
		"m":                      {"m/b.yaml", "m/a.json"},
		"[b.yaml, ./a.yml, z]":   {"a.yml", "b.yaml", "z"},
		"[m/, extra/a.yaml]":     {"m/b.yaml", "extra/a.yaml"},
		"[m/, m/a.yaml]":         {"m/b.yaml", "m/a.yaml"},
		"[m/b.yaml, ./m, m/, z]": {"m/b.yaml", "m/a.yaml", "z"},
		"[., a.yaml]":            {"b.yaml", "a.yaml"},
	} {
		onDisk, keys := tree{}, []string{}
		for _, file := range files {
			key := file[strings.LastIndex(file, "/")+1:]
			onDisk[file], keys = account(key[:1]), append(keys, key)
		}
		want, err := onDisk.load(t, paths)
		require.NoError(t, err, paths)
		got, err := storedWith(paths, append(keys, "README.md")...).Parse()
		require.NoError(t, err, paths)
		assert.Equal(t, want.Provision.Objects, got.Provision.Objects, paths)
		assert.Empty(t, got.Warnings, paths)
	}
}

func TestStoredConfigKnowsItsPlace(t *testing.T) {
	c, err := storedWith("a.yaml", "a.yaml", "b.yaml").Parse(config.Override{Flag: "--shards", Key: "shards", Value: "3"})
	require.NoError(t, err)
	assert.Equal(t, "configmap/ops/c", c.From.String())
	assert.Equal(t, "ops", c.Provision.Namespace)
	assert.Equal(t, 3, c.Shards)
	assert.Equal(t, []string{"configmap/ops/c/a.yaml:1"}, c.Provision.Origins)
	assert.Equal(t, []string{"configmap/ops/c/b.yaml: the key is not read; if it holds manifests, list it in provision.files"}, c.Warnings)
}

func TestPathsThatKeysCannotServeAreRefused(t *testing.T) {
	for want, s := range map[string]config.Stored{
		`configmap/ops/c/tenantry.yaml:4: provision.files: configmap/ops/c has no key "a.yml"`: storedWith("m/a.yml", "a.yaml"),

		`no .yaml, .yml or .json key for the folder "m/"`: storedWith("[m/, a.yaml]", "a.yaml"),
		"list one folder, and name the other files":       storedWith("[m/, n/]", "a.yaml"),
		`"m/a.yaml" and "n/a.yaml" would both be the key`: storedWith("[m/a.yaml, n/a.yaml]", "a.yaml"),
		"are not expanded": storedWith("m/*", "a.yaml"),
		"already defined at configmap/ops/c/a.yaml:1":       storedWith("m", "a.yaml", "a.yml"),
		"must hold the config; its keys are [tenantry.yml]": {Data: map[string][]byte{"tenantry.yml": nil}},
	} {
		_, err := s.Parse()
		assert.ErrorContains(t, err, want)
	}
}

func TestRefs(t *testing.T) {
	for text, want := range map[string]string{"ConfigMap/a/b.c": "configmap/a/b.c", "cm/a/b": "configmap/a/b", "secrets/a/b": "secret/a/b"} {
		ref, err := config.ParseRef(text)
		require.NoError(t, err)
		assert.Equal(t, want, ref.String())
	}
	for text, want := range map[string]string{
		"": "does not name", "configmap/b": "does not name", "pod/a/b": `stored in a "pod"`, "secret//b": "not the name of a namespace", "secret/a/B": "not the name of an object",
	} {
		_, err := config.ParseRef(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestConfigIsFoundAmongRenderedObjects(t *testing.T) {
	const text = "name: x\nselector: a=b\nprovision: {files: [manifests/]}\n"
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	object := func(kind, keys string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: c, namespace: ops}, %s}\n", kind, keys)
	}
	configMap := object("ConfigMap", fmt.Sprintf("data: {tenantry.yaml: %q, a.yaml: %q}", text, account("a")))
	load := func(rendered string) (*config.Config, error) {
		t.Chdir(t.TempDir())
		require.NoError(t, os.WriteFile("out.yaml", []byte(rendered), 0o600))
		return config.Load("out.yaml")
	}
	for _, rendered := range []string{
		"Pulled: example.com/chart\n---\n# Source: empty\n---\n" + object("ConfigMap", "data: {a: !tag b, a: c}") + "---\n" + configMap + "---\n",
		"{apiVersion: v1, kind: List, items: [" + configMap + "]}",
		object("ConfigMap", fmt.Sprintf("data: {tenantry.yaml: %q}, binaryData: {a.yaml: %s}", text, encode(account("a")))),
		object("Secret", fmt.Sprintf("stringData: {tenantry.yaml: %q}, data: {a.yaml: %q}", text, encode(account("a"))[:8]+"\n"+encode(account("a"))[8:])),
	} {
		c, err := load(rendered)
		require.NoError(t, err, rendered)
		assert.Equal(t, `[ServiceAccount "a"]`, fmt.Sprint(c.Provision.Objects))
		assert.Equal(t, "ops", c.Provision.Namespace)
		assert.Nil(t, c.From)
	}
	for want, rendered := range map[string]string{
		"out.yaml:1: this holds Kubernetes objects, but no ConfigMap or Secret with the key tenantry.yaml": account("a") + "---\n" + account("b"),
		"2 objects have the key tenantry.yaml: configmap/ops/c on line 1, configmap/ops/c on line 3":       configMap + "---\n" + configMap,

		"not valid YAML":                      configMap + "---\n{a: [271828",
		`"data.tenantry.yaml" must be base64`: object("Secret", "data: {tenantry.yaml: 271828!}"),
		`"data.tenantry.yaml" must be text`:   object("ConfigMap", "data: {tenantry.yaml: {name: x}}"),
		"a second document follows":           text + "---\n" + configMap,
	} {
		_, err := load(rendered)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "271828")
	}
}
