package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

func TestConflictsAreJudgedByTheFinalSelector(t *testing.T) {
	text := []byte(objects(`
- apiVersion: v1
  kind: Namespace
  metadata:
    annotations: {tenantry.io/mode: patch}
    labels: {team: a}`))
	_, err := config.Parse("c.yaml", text)
	require.NoError(t, err)
	_, err = config.Parse("c.yaml", text, config.Override{Flag: "--selector", Key: "selector", Value: "team"})
	assert.ErrorContains(t, err, `c.yaml:9: metadata.labels.team: the selector reads the label "team"`)
}

func TestConditionalObjectLeavesThePresetsAsItsBase(t *testing.T) {
	setFissionEnv(t, "", "")
	c, err := config.Parse("c.yaml", []byte("preset: fission\n"+objects(
		"- {apiVersion: v1, kind: ServiceAccount, metadata: {name: fission-fetcher, annotations: {tenantry.io/when: tier=large}}}")))
	require.NoError(t, err)
	require.Len(t, c.Provision.Objects, 7)
	assert.Equal(t, []string{"the preset", "c.yaml:6"}, c.Provision.Origins[5:])

	_, err = config.Parse("c.yaml", []byte("preset: fission\n"+objects("- {apiVersion: rbac.authorization.k8s.io/v1beta1, kind: Role, metadata: {name: a}}")))
	assert.ErrorContains(t, err, `c.yaml:6: Role "a" is v1beta1, but the one in the preset is v1`)
}

func TestAVariableFitsAQuantityButNoNumberOrBoolean(t *testing.T) {
	c := parse(t, objects("- {apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {pods: $(annotation:quota:-10)}}}"))
	assert.Equal(t, map[string]any{"hard": map[string]any{"pods": "10"}}, render(t, c.Provision.Objects[0], "n")["spec"])

	for _, field := range []string{"replicas", "paused"} {
		_, err := config.Parse("c.yaml", []byte(objects("- {apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {"+field+": $(label:a)}}")))
		assert.ErrorContains(t, err, "a variable is always text")
	}
}
