package rights_test

import (
	"strings"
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
	assert.Empty(t, rights.ForRetired(c, nil, nil, nil))
	assert.Equal(t, []string{
		"get, update configmaps named x-provisioned-kinds in namespace default, to record the kinds in use",
		"create configmaps in namespace default, to record the kinds in use",
		"get, list, watch, patch, delete secrets cluster-wide, to prune or release the Secret objects of an earlier config",
	}, lines(rights.ForRetired(c, []schema.GroupVersionKind{{Version: "v1", Kind: "Secret"}}, nil, nil)))
}

// beyondTheBasics returns the needs that the objects add to those of any provisioning.
func beyondTheBasics(t *testing.T, objects string) []string {
	c, err := config.Parse("c.yaml", []byte("name: x\nselector: a\nconditions: false\nprovision:\n  objects:"+objects))
	require.NoError(t, err)
	return lines(rights.For(c, nil))[4:]
}

func TestPatchNeedsNeitherCreateNorDelete(t *testing.T) {
	assert.Equal(t, []string{
		"list, watch serviceaccounts cluster-wide, to follow the ServiceAccount objects that are patched",
		`get, patch serviceaccounts named default cluster-wide, to patch ServiceAccount "default"`,
		`get, patch namespaces cluster-wide, to patch Namespace "$(NAMESPACE)"`,
	}, beyondTheBasics(t, `
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, annotations: {tenantry.io/mode: patch}}}
  - {apiVersion: v1, kind: Namespace, metadata: {labels: {b: c}, annotations: {tenantry.io/mode: patch}}}`))
}

func TestTheRightsOnItsKindCoverTheSourceOfACopy(t *testing.T) {
	assert.Equal(t, []string{"get, list, watch, create, patch, delete secrets cluster-wide, to provision Secret objects"}, beyondTheBasics(t, `
  - {apiVersion: v1, kind: Secret, metadata: {name: a, annotations: {tenantry.io/copy-from: platform/regcred}}}`))
}

func TestOnlyVariablesWidenARight(t *testing.T) {
	const rbac = "\n  - {apiVersion: rbac.authorization.k8s.io/v1, "
	for object, want := range map[string]string{
		`kind: RoleBinding, metadata: {name: a}, roleRef: {kind: Role, name: $(label:r)}}`:                                           "bind roles.rbac.authorization.k8s.io cluster-wide",
		`kind: RoleBinding, metadata: {name: a, annotations: {tenantry.io/expand: false}}, roleRef: {kind: Role, name: $(label:r)}}`: "bind roles.rbac.authorization.k8s.io named $(label:r) cluster-wide",
		`kind: RoleBinding, metadata: {name: a, annotations: {tenantry.io/mode: patch}}}`:                                            "unless its manifest gives the roleRef",
		`kind: Role, metadata: {name: a}, rules: [{apiGroups: [""], resources: [pods], verbs: [$(annotation:v)]}]}`:                  "escalate roles.rbac.authorization.k8s.io named a",
		`kind: Role, metadata: {name: a, annotations: {tenantry.io/copy-from: b/c}}}`:                                                "escalate roles.rbac.authorization.k8s.io named a",
	} {
		assert.Contains(t, strings.Join(beyondTheBasics(t, rbac+object), "\n"), want)
	}
}

func TestRetiredPatchesAndUninstall(t *testing.T) {
	c, err := config.Parse("c.yaml", []byte("{name: x, namespaces: a}"))
	require.NoError(t, err)
	assert.Contains(t, lines(rights.ForRetired(c, nil, []schema.GroupVersionKind{{Version: "v1", Kind: "Service"}}, nil)),
		"get, list, watch, patch services cluster-wide, to release the Service objects that an earlier config patched")
	assert.Equal(t, []string{`delete configmaps named x-provisioned-kinds in namespace default, for "tenantry uninstall" to remove the record`},
		lines(rights.ForUninstall(c)))
}
