package config_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

func setFissionEnv(t *testing.T, resources, function string) {
	t.Setenv("FISSION_DEFAULT_NAMESPACE", "")
	t.Setenv("FISSION_BUILDER_NAMESPACE", "")
	t.Setenv("FISSION_RESOURCE_NAMESPACES", resources)
	t.Setenv("FISSION_FUNCTION_NAMESPACE", function)
}

func TestPresetNeedsNoFileAndPrintsAsAPlainOne(t *testing.T) {
	setFissionEnv(t, "a,b", "pods")
	c, err := config.Load("", config.Override{Flag: "--preset", Key: "preset", Value: "fission"})
	require.NoError(t, err)
	assert.Equal(t, "fission", c.Name)
	assert.Equal(t, "fission.io/managed=true", c.Selector)
	assert.Equal(t, []string{"a", "b", "pods"}, c.Namespaces)
	assert.True(t, c.Conditions)
	assert.Len(t, c.Provision.Objects, 6)

	var printed bytes.Buffer
	require.NoError(t, c.Print(&printed))
	c.Provision.Origins = nil
	assert.Equal(t, c, parse(t, printed.String()))
}

func TestTheFileWinsOverThePreset(t *testing.T) {
	setFissionEnv(t, "a,b", "pods")
	c := parse(t, `
preset: fission
name: mine
selector: ""
namespaces: [c]
controlPlaneNamespace: fission
provision:
  objects:
    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: fission-fetcher}, imagePullSecrets: [{name: pull}]}
`)
	assert.Equal(t, "mine", c.Name)
	assert.Empty(t, c.Selector)
	assert.Equal(t, []string{"c", "pods"}, c.Namespaces)
	require.Len(t, c.Provision.Objects, 12)
	assert.Contains(t, c.Provision.Objects[11].Object.Object, "imagePullSecrets")
}

func TestPresetFaultsNameTheirSource(t *testing.T) {
	setFissionEnv(t, "a b", "")
	for text, want := range map[string]string{
		"name: a\npreset: fision":                     `c.yaml:2: preset: there is no preset "fision"`,
		"selector: a\ncontrolPlaneNamespace: fission": "c.yaml:2: controlPlaneNamespace belongs to a preset",
		"preset: fission":                             `FISSION_RESOURCE_NAMESPACES: "a b" is not`,
	} {
		_, err := config.Parse("c.yaml", []byte(text))
		assert.ErrorContains(t, err, want)
	}
}
