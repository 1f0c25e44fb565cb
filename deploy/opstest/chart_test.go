package opstest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
)

const (
	account = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}`
	quota   = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: limits}, spec: {hard: {pods: "10"}}}`
)

func role(rules string) string {
	return `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [` + rules + `]}`
}

func binding(kind, role string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: runner},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %s, name: %q}, subjects: [{kind: ServiceAccount, name: runner, namespace: "$(NAMESPACE)"}]}`, kind, role)
}

func provisioning(objects ...string) string {
	return "config: {provision: {objects: [" + strings.Join(objects, ", ") + "]}}\n"
}

// rendered has the fields of any of the chart's objects that the tests look at.
type rendered struct {
	metav1.PartialObjectMetadata `json:",inline"`
	Rules                        []rbacv1.PolicyRule `json:"rules"`
	Data                         map[string]string   `json:"data"`
	StringData                   map[string]string   `json:"stringData"`
}

func template(t *testing.T, values string) (text string, err error) {
	cmd := tool(t, "helm", "template", "shop", chart, "--namespace", "ops", "--values", "-")
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func render(t *testing.T, values string) (objects []rendered) {
	text, err := template(t, values)
	require.NoError(t, err, text)
	for document := range strings.SplitSeq(text, "\n---\n") {
		var object rendered
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		objects = append(objects, object)
	}
	return objects
}

// permissions spells rules out one permission a line, so that their grouping does not count.
func permissions(byNamespace map[string][]rbacv1.PolicyRule) []string {
	all := sets.New[string]()
	for namespace, rules := range byNamespace {
		for _, r := range rules {
			for _, verb := range r.Verbs {
				for _, resource := range r.Resources {
					all.Insert(fmt.Sprint(cmp.Or(namespace, "everywhere"), ": ", verb, " ", resource, r.APIGroups, r.ResourceNames))
				}
			}
		}
	}
	return sets.List(all)
}

func TestChartGrantsExactlyWhatItsConfigNeeds(t *testing.T) {
	for name, values := range map[string]string{
		"defaults":          "",
		"an existing role":  provisioning(account, binding("ClusterRole", "view"), quota),
		"a role of its own": provisioning(role(`{apiGroups: [""], resources: [secrets], resourceNames: ["$(NAMESPACE)-key"], verbs: [get]}`), binding("Role", "reader")),
		"odd plurals, storage and a list": provisioning(
			`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}}`, `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}}`,
			`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: a}}`,
			`{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}}]}`),
		"a volume and a CRD": provisioning(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: "$(NAMESPACE)"}}`,
			`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: "widgets.$(NAMESPACE).example.com"}}`),
		"empty sections":       "config:\nrbac: {create: }\nimage:\npodLabels:\npodAnnotations:\nserviceMonitor:\nprometheusRule:\ndashboards:\nreplicas:",
		"a secret":             provisioning(`{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: value}}`),
		"a static list":        "config: {namespaces: [a, b], provision: {objects: [" + account + "]}}",
		"no conditions":        "config: {selector: tenant, conditions: false, shards: 64, coordination: {namespace: leases}}",
		"preset":               "config: {preset: fission}",
		"preset and its plane": "config: {preset: fission, controlPlaneNamespace: fission}",
	} {
		t.Run(name, func(t *testing.T) {
			var file string
			granted := map[string][]rbacv1.PolicyRule{}
			for _, o := range render(t, values) {
				granted[o.Namespace] = append(granted[o.Namespace], o.Rules...)
				if text := o.Data["tenantry.yaml"] + o.StringData["tenantry.yaml"]; text != "" {
					file = text
					assert.Equal(t, name == "a secret", o.Kind == "Secret")
				}
			}
			c, err := config.Parse("the chart's config", []byte(file))
			require.NoError(t, err)
			assert.Equal(t, "shop", c.Name)
			needed := rights.For(c, nil).ByNamespace()
			// Without objects the daemon runs without this, but cannot report those of an earlier config.
			record := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"shop-provisioned-kinds"}, Verbs: []string{"get"}}
			needed[c.Provision.Namespace] = append(needed[c.Provision.Namespace], record)
			assert.Equal(t, permissions(needed), permissions(granted))
			assert.NotContains(t, fmt.Sprint(granted), "*")
		})
	}
}

// renderRights returns the config that the chart gives the daemon, and the rights.
func renderRights(t *testing.T, values string) (c *config.Config, granted map[string][]rbacv1.PolicyRule) {
	granted = map[string][]rbacv1.PolicyRule{}
	for _, o := range render(t, values) {
		granted[o.Namespace] = append(granted[o.Namespace], o.Rules...)
		if text := o.Data["tenantry.yaml"]; text != "" {
			var err error
			c, err = config.Parse("the chart's config", []byte(text))
			require.NoError(t, err)
		}
	}
	require.NotNil(t, c)
	return c, granted
}

func TestChartGrantsExactlyWhatRetiredKindsNeed(t *testing.T) {
	const retired = "rbac: {retiredKinds: [{apiVersion: v1, kind: ResourceQuota}, {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}]}"
	kinds := []schema.GroupVersionKind{{Version: "v1", Kind: "ResourceQuota"}, {Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}}
	for _, values := range []string{provisioning(), provisioning(account)} {
		c, granted := renderRights(t, values+retired)
		needs := append(rights.For(c, nil), rights.ForRetired(c, kinds, nil)...)
		assert.Equal(t, permissions(needs.ByNamespace()), permissions(granted))
	}
}

func TestChartPassesMaxDeletesOn(t *testing.T) {
	for value, want := range map[string]*int{"": nil, "0": new(0), "10000000": new(10_000_000)} {
		c, _ := renderRights(t, "config: {provision: {maxDeletes: "+value+"}}")
		assert.Equal(t, want, c.Provision.MaxDeletes, value)
	}
}

func TestChartRefusesWhatItCannotGrantNarrowly(t *testing.T) {
	for values, want := range map[string]string{
		provisioning(role(`{apiGroups: [""], resources: ["*"], verbs: [get]}`)):                                  "grants no wildcard",
		provisioning(binding("ClusterRole", "$(NAMESPACE)-admin")):                                               "grants bind only by name",
		provisioning(`{kind: ServiceAccount}`):                                                                   "needs an apiVersion",
		"config: {name: other}":                                                                                  "the release's name is the component's",
		provisioning(role(`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind]}`)): "bind on any role",
		provisioning(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {mode: 0755}}`):               "put it in quotes",
		"config: {namespaces: [007]}":                                                                            "put it in quotes",
		"config: {selecter: tenant}":                                                                             "selecter",
		"extraArgs: [--preset=fission]":                                                                          "set it under config",
		"replicaCount: 3":                                                                                        "replicaCount",
	} {
		text, err := template(t, values)
		assert.Error(t, err, values)
		assert.Contains(t, text, want)
	}
}

func TestMonitoringObjectsAreOptional(t *testing.T) {
	output(t, tool(t, "helm", "lint", "--strict", chart))
	const all = "serviceMonitor: {enabled: true, labels: {release: 1}}\nprometheusRule: {enabled: true}\ndashboards: {enabled: true}"
	extra := map[string]rendered{}
	for _, o := range render(t, all) {
		extra[o.Kind+"/"+o.Name] = o
	}
	for _, o := range render(t, "") {
		delete(extra, o.Kind+"/"+o.Name)
	}
	require.Len(t, extra, 3)
	assert.Equal(t, "1", extra["ServiceMonitor/tenantry-shop"].Labels["release"])
	assert.Len(t, extra["ConfigMap/tenantry-shop-dashboards"].Data, 2)
	text, _ := template(t, all)
	assert.Contains(t, text, `tenantry_tenants_stuck{job="tenantry-shop"}`)
	assert.NotContains(t, text, "job=~")
}
