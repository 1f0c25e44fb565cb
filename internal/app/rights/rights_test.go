package rights_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
)

func lines(needs rights.Needs) []string {
	var all []string
	for _, need := range needs {
		all = append(all, need.String())
	}
	return all
}

func TestSampleNeedsExactlyThese(t *testing.T) {
	c, err := config.Load("../../../examples/tenantry.yaml")
	require.NoError(t, err)
	assert.Equal(t, []string{
		"list, watch namespaces cluster-wide, to find tenants",
		"patch namespaces/status cluster-wide, to keep the Namespace condition",
		"create events in namespace default, to report failures as Events",
		"get, list, watch, create, update, delete leases.coordination.k8s.io in namespace tenantry-system, to share the shards between replicas",
		"get namespaces cluster-wide, to confirm that a namespace has left before sweeping it",
		"get, update configmaps named tenantry-provisioned-kinds in namespace tenantry-system, to record the kinds in use",
		"create configmaps in namespace tenantry-system, to record the kinds in use",
		"get, list, watch, create, patch, delete serviceaccounts cluster-wide, to provision ServiceAccount objects",
		"get, list, watch, create, patch, delete rolebindings.rbac.authorization.k8s.io cluster-wide, to provision RoleBinding objects",
		`bind clusterroles.rbac.authorization.k8s.io named view cluster-wide, to write RoleBinding "runner"`,
	}, lines(rights.For(c, nil)))
}

func TestStaticListAloneNeedsNothing(t *testing.T) {
	c, err := config.Parse("c.yaml", []byte("namespaces: a"))
	require.NoError(t, err)
	assert.Empty(t, rights.For(c, nil))
}

func TestOwnRoleNeedsItsRulesAndNeitherEscalateNorBind(t *testing.T) {
	c, err := config.Parse("c.yaml", []byte(`
name: x
namespaces: a
provision:
  objects:
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [{apiGroups: [""], resources: [secrets], resourceNames: [$(NAMESPACE)], verbs: [get]}]}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {kind: Role, name: r}}`))
	require.NoError(t, err)
	needs := rights.For(c, nil)
	assert.Contains(t, lines(needs), `get secrets cluster-wide, to write Role "r", which grants this`)
	rules := needs.ByNamespace()[""]
	assert.Len(t, rules, 3)
	for _, rule := range rules {
		assert.NotContains(t, rule.Verbs, "escalate")
		assert.NotContains(t, rule.Verbs, "bind")
	}
}

func TestKindsThatHoldDataNeedNoDelete(t *testing.T) {
	c, err := config.Parse("c.yaml", []byte(`
name: x
namespaces: a
provision:
  objects:
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}}
  - {apiVersion: v1, kind: PersistentVolume, metadata: {name: $(NAMESPACE)}}
  - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$(NAMESPACE).example.com}}`))
	require.NoError(t, err)
	rules := rights.For(c, nil).ByNamespace()[""]
	assert.Len(t, rules, 3)
	for _, rule := range rules {
		assert.NotContains(t, rule.Verbs, "delete", rule.Resources)
	}
}

func TestRetiredKindsOfAnEmptyConfigNeedTheRecordToo(t *testing.T) {
	c, err := config.Parse("c.yaml", []byte("{name: x, namespaces: a}"))
	require.NoError(t, err)
	assert.Empty(t, rights.ForRetired(c, nil, nil))
	assert.Equal(t, []string{
		"get, update configmaps named x-provisioned-kinds in namespace default, to record the kinds in use",
		"create configmaps in namespace default, to record the kinds in use",
		"get, list, watch, patch, delete secrets cluster-wide, to prune or release the Secret objects of an earlier config",
	}, lines(rights.ForRetired(c, []schema.GroupVersionKind{{Version: "v1", Kind: "Secret"}}, nil)))
}
