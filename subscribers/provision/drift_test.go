package provision_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const readPods = `{apiGroups: [""], resources: [pods], verbs: [get]}`

// rbac is a role or a binding. fields continues the manifest.
func rbac(kind, name, fields string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %s}, %s}`, kind, name, fields)
}

func pullingAccount(pullSecrets string) string {
	return `{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}, imagePullSecrets: [` + pullSecrets + `]}`
}

// content is an object without its metadata and status, and without the empty lists that mean the same as none.
func content(obj *unstructured.Unstructured) map[string]any {
	fields := maps.Clone(obj.Object)
	maps.DeleteFunc(fields, func(name string, value any) bool {
		list, isList := value.([]any)
		return name == "metadata" || name == "status" || value == nil || isList && len(list) == 0
	})
	return fields
}

// A drift is a merge patch that someone else sends to a manifest's object.
type drift struct{ object, patch string }

// assertUndone makes the edits while a process runs, and again while none does.
func (in *install) assertUndone(drifts ...drift) {
	t := in.t
	t.Helper()
	ns := in.tenants.Create(t, 1)[0]
	var objects []string
	for _, d := range drifts {
		objects = append(objects, d.object)
	}
	p := in.start(objects...).waitHealthy(ns)
	uids := in.uids(ns, objects...)
	wanted := map[drift]map[string]any{}
	for _, d := range drifts {
		wanted[d] = content(in.live(ns, d.object))
	}
	editAll := func() {
		for _, d := range drifts {
			require.NotEqual(t, wanted[d], content(in.edit(ns, d.object, d.patch)), "%s changes nothing", d.patch)
		}
	}
	waitUndone := func() {
		for _, d := range drifts {
			clustertest.EventuallyEqual(t, wanted[d], func() map[string]any { return content(in.live(ns, d.object)) })
		}
	}

	editAll()
	waitUndone()
	p.waitHealthy(ns).stop()

	editAll()
	p = in.start(objects...)
	waitUndone()
	p.waitHealthy(ns).stop()
	assert.Equal(t, uids, in.uids(ns, objects...))

	p = in.start(objects...).waitHealthy(ns)
	p.stop()
	assert.Empty(t, p.writes(), "a repaired object is settled")
}

func TestAdditionInsideAnAtomicFieldIsUndone(t *testing.T) {
	in := newInstall(t)
	in.defineWidgets(crdVersion("v1", `allow: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}},
		peers: {type: array, items: {type: object, additionalProperties: {type: string}}}`))
	in.assertUndone(
		drift{networkPolicy("pods", `{podSelector: {}}`), `{spec: {podSelector: {matchLabels: {app: none}}}}`},
		drift{
			networkPolicy("labels", `{podSelector: {matchLabels: {app: w}}}`),
			`{spec: {podSelector: {matchExpressions: [{key: none, operator: Exists}]}}}`,
		},
		drift{
			networkPolicy("peers", `{podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}`),
			`{spec: {ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}]}}`,
		},
		drift{networkPolicy("rules", `{podSelector: {}, ingress: []}`), `{spec: {ingress: [{}]}}`},
		drift{service("s", ""), `{spec: {selector: {more: x}}}`},
		drift{
			rbac("Role", "reader", "rules: ["+readPods+"]"),
			`{rules: [{apiGroups: [""], resources: [pods], verbs: [get], resourceNames: [one]}]}`,
		},
		drift{
			binding("RoleBinding", "runner", "view"),
			`{subjects: [{kind: ServiceAccount, name: runner, namespace: $(NAMESPACE)}, {kind: User, name: guest}]}`,
		},
		drift{
			`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: 1, selector: {matchLabels: {app: w}}}}`,
			`{spec: {selector: {matchLabels: {more: x}}}}`,
		},
		drift{
			`{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Pod, max: {cpu: "1"}}]}}`,
			`{spec: {limits: [{type: Pod, max: {cpu: "1", memory: 1Mi}}]}}`,
		},
		drift{
			replacing(worker, "hostNetwork: false", "nodeSelector: {pool: a}").after,
			`{spec: {template: {spec: {nodeSelector: {more: x}}}}}`,
		},
		drift{in.widget("v1", `{allow: {a: x}}`), `{spec: {allow: {more: x}}}`},
		drift{
			replacing(in.widget("v1", `{peers: [{a: x}]}`), "name: w", "name: list").after,
			`{spec: {peers: [{a: x, more: x}]}}`,
		},
	)
}

func TestOmittedFieldThatDeniesCountsAsEmpty(t *testing.T) {
	const view, guest = `roleRef: {kind: ClusterRole, name: view}`, `{subjects: [{kind: User, name: guest}]}`
	newInstall(t).assertUndone(
		drift{networkPolicy("ingress", `{podSelector: {}, policyTypes: [Ingress]}`), `{spec: {ingress: [{}]}}`},
		drift{networkPolicy("egress", `{podSelector: {}, policyTypes: [Egress]}`), `{spec: {egress: [{}]}}`},
		drift{networkPolicy("pods", `{policyTypes: [Ingress]}`), `{spec: {podSelector: {matchLabels: {app: none}}}}`},
		drift{networkPolicy("types", `{podSelector: {}}`), `{spec: {policyTypes: [Egress]}}`},
		drift{rbac("Role", "nothing", ""), "{rules: [" + readPods + "]}"},
		drift{rbac("ClusterRole", "$(NAMESPACE)", ""), "{rules: [" + readPods + "]}"},
		drift{rbac("RoleBinding", "nobody", view), guest},
		drift{rbac("ClusterRoleBinding", "$(NAMESPACE)", view), guest},
		drift{
			`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: "1"}}}`,
			`{spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [none]}]}}}`,
		},
	)
}

func TestAddedAggregationRuleIsUndone(t *testing.T) {
	in := newInstall(t)
	// The server asks this of whoever writes a role that has, or had, an aggregation rule.
	in.user.Grant(t, "", clustertest.Rule("rbac.authorization.k8s.io", "clusterroles", "escalate"))
	in.assertUndone(drift{
		rbac("ClusterRole", "$(NAMESPACE)", "rules: ["+readPods+"]"),
		`{aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`,
	})
}

func TestAggregatedRoleSettlesWithItsRules(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	aggregation := fmt.Sprintf(`aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: %s}}]}`, in.name)
	roles := []string{rbac("ClusterRole", "$(NAMESPACE)-empty", aggregation+", rules: []"), rbac("ClusterRole", "$(NAMESPACE)-omitted", aggregation)}
	first := in.start(roles...).waitHealthy(ns)
	for i, resource := range []string{"pods", "services"} {
		in.create("", fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s-%[2]s, labels: {part-of: %[1]s}},
			rules: [{apiGroups: [""], resources: [%[2]s], verbs: [get]}]}`, in.name, resource))
		for _, role := range roles {
			clustertest.EventuallyEqual(t, i+1, func() int {
				rules, _ := in.live(ns, role).Object["rules"].([]any)
				return len(rules)
			})
		}
	}
	first.stop()
	assert.Len(t, first.writes(), len(roles))

	second := in.start(roles...).waitHealthy(ns)
	second.stop()
	assert.Empty(t, second.writes())
}

func TestPullSecretsMergeWithThoseOfOthers(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	pullSecrets := func() (names []string) {
		live, err := in.env.Admin.CoreV1().ServiceAccounts(ns).Get(t.Context(), "runner", metav1.GetOptions{})
		require.NoError(t, err)
		for _, reference := range live.ImagePullSecrets {
			names = append(names, reference.Name)
		}
		return names
	}
	both := pullingAccount("{name: a}, {name: b}")
	in.start(both).waitHealthy(ns).stop()
	in.edit(ns, account, `{imagePullSecrets: [{name: a}, {name: b}, {name: platform}]}`)
	p := in.start(both).waitHealthy(ns)
	assert.Empty(t, p.writes())

	in.edit(ns, account, `{imagePullSecrets: [{name: b}, {name: platform}]}`)
	clustertest.Eventually(t, "ours is back", func() bool { return len(pullSecrets()) == 3 })
	assert.ElementsMatch(t, []string{"a", "b", "platform"}, pullSecrets())
	p.stop()

	in.start(pullingAccount("{name: a}")).waitHealthy(ns).stop()
	assert.ElementsMatch(t, []string{"a", "platform"}, pullSecrets())
	in.start(account).waitHealthy(ns).stop()
	assert.Equal(t, []string{"platform"}, pullSecrets())
}
