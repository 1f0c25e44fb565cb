package opstest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

const (
	account = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}`
	quota   = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: limits}, spec: {hard: {pods: "10"}}}`
	secret  = `{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: value}}`
	labels  = `{apiVersion: v1, kind: Namespace, metadata: {labels: {a: b}, annotations: {tenantry.io/mode: patch}}}`
)

func steered(object, annotation string) string {
	return strings.Replace(object, "metadata: {", "metadata: {annotations: {tenantry.io/"+annotation+"}, ", 1)
}

func reading(name string) string {
	return fmt.Sprintf(`{apiGroups: [""], resources: [secrets], resourceNames: [%q], verbs: [get]}`, name)
}

func files(namesAndTexts ...string) string {
	values := "files:\n"
	for file := range slices.Chunk(namesAndTexts, 2) {
		values += fmt.Sprintf("  %q: %q\n", file[0], file[1])
	}
	return values
}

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
	Rules                        []rbacv1.PolicyRule                       `json:"rules"`
	Data                         map[string]string                         `json:"data"`
	Spec                         struct{ Template corev1.PodTemplateSpec } `json:"spec"`
}

func template(t *testing.T, values string) (text string, err error) {
	cmd := tool(t, "helm", "template", "shop", chart, "--namespace", "ops", "--values", "-")
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func render(t *testing.T, values string) []rendered {
	text, err := template(t, values)
	require.NoError(t, err, text)
	return objectsIn(t, text)
}

func objectsIn(t *testing.T, text string) (objects []rendered) {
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
		"empty sections":          "config:\nrbac: {create: }\nimage:\npodLabels:\npodAnnotations:\nserviceMonitor:\nprometheusRule:\ndashboards:\nreplicas:",
		"a secret":                provisioning(secret),
		"a static list":           "config: {namespaces: [a, b], provision: {objects: [" + account + "]}}",
		"no conditions":           "config: {selector: tenant, conditions: false, shards: 64, coordination: {namespace: leases}}",
		"preset":                  "config: {preset: fission}",
		"preset and its plane":    "config: {preset: fission, controlPlaneNamespace: fission}",
		"patches":                 provisioning(labels, steered(account, "mode: Patch"), steered(strings.Replace(quota, "limits", `"$(NAMESPACE)"`, 1), "mode: patch")),
		"a patch beside its kind": provisioning(account, steered(strings.Replace(account, "runner", "default", 1), "mode: patch")),
		"a patched binding":       provisioning(steered(binding("ClusterRole", "view"), "mode: patch")),
		"a copy":                  provisioning(steered(`{apiVersion: v1, kind: Secret, metadata: {name: a}}`, "copy-from: platform/regcred")),
		"a label in a rule":       provisioning(role(reading("$(label:team:-none)"))),
		"an escape in a rule":     provisioning(role(reading("$$(NAMESPACE)"))),
		"no variables":            provisioning(steered(role(reading("$(NAMESPACE)")), "expand: false"), steered(strings.Replace(binding("ClusterRole", "$(label:a)"), "$(NAMESPACE)", "a", 1), `expand: "false"`)),
		"a role for each tier":    provisioning(role(reading("a")), steered(role(reading("b")), "when: tier=large"), binding("Role", "reader")),
		"a variant of the preset's role": "config: {preset: fission, provision: {objects: [" +
			steered(strings.Replace(role(reading("a")), "reader", "tenantry-fission-fetcher", 1), "when: tier=large") + "]}}",
		"files": provisioning(quota) + files(
			"a.yaml", "\ufeff# first\r\n---\r\n"+account+"\r\n--- # empty\r\n---\r\n"+labels+"\r\n...\r\n",
			"b.JSON", `{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": 7, "b": "\ud83d\ude00 \/ \\/"}}]}`,
			"list", "- "+role(reading("a"))+"\n- "+binding("Role", "reader")),
		"a secret in a file": files("a.yaml", account+"\n---\n"+secret),
	} {
		t.Run(name, func(t *testing.T) {
			c, granted := renderRights(t, values)
			assert.Equal(t, "shop", c.Name)
			assert.Equal(t, permissions(append(rights.For(c, nil), forClearingUp(c)...).ByNamespace()), permissions(granted))
			assert.NotContains(t, fmt.Sprint(granted), "*")
		})
	}
}

// forClearingUp is what the chart grants whatever the config, since an earlier one may have left objects.
func forClearingUp(c *config.Config) rights.Needs {
	return rights.Needs{
		{Namespace: c.Provision.Namespace, Rule: rbacv1.PolicyRule{
			APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"shop-provisioned-kinds"}, Verbs: []string{"get", "update", "delete"},
		}},
		{Rule: rbacv1.PolicyRule{
			APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles"}, ResourceNames: []string{"tenantry-shop:spare"}, Verbs: []string{"get", "update"},
		}},
	}
}

// renderRights returns the config that the chart gives the daemon, and the rights.
func renderRights(t *testing.T, values string) (c *config.Config, granted map[string][]rbacv1.PolicyRule) {
	text, err := template(t, values)
	require.NoError(t, err, text)
	path := filepath.Join(t.TempDir(), "rendered.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	c, err = config.Load(path)
	require.NoError(t, err)
	holdsSecret := slices.ContainsFunc(c.Provision.Objects, func(t manifest.Template) bool { return t.GVK.GroupKind() == manifest.Secret })
	c.From = &config.Ref{Secret: holdsSecret, Namespace: "ops", Name: "tenantry-shop"}

	granted = map[string][]rbacv1.PolicyRule{}
	for _, o := range objectsIn(t, text) {
		granted[o.Namespace] = append(granted[o.Namespace], o.Rules...)
		if o.Data[config.Key] != "" && o.Name == c.From.Name {
			assert.Equal(t, holdsSecret, o.Kind == "Secret")
		} else if o.Kind == "Deployment" {
			assert.Contains(t, o.Spec.Template.Spec.Containers[0].Args, "--config-from="+c.From.String())
		}
	}
	return c, granted
}

func TestChartGrantsExactlyWhatRetiredKindsNeed(t *testing.T) {
	const retired = "rbac: {retiredKinds: [{apiVersion: v1, kind: ResourceQuota}, {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}," +
		" {apiVersion: v1, kind: Service, mode: patch}, {apiVersion: v1, kind: Namespace}]}"
	patched := []schema.GroupVersionKind{{Version: "v1", Kind: "Service"}, {Version: "v1", Kind: "Namespace"}}
	kinds := []schema.GroupVersionKind{{Version: "v1", Kind: "ResourceQuota"}, {Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}}
	for _, values := range []string{provisioning(), provisioning(account)} {
		c, granted := renderRights(t, values+retired)
		needs := slices.Concat(rights.For(c, nil), rights.ForRetired(c, kinds, patched, nil), forClearingUp(c))
		assert.Equal(t, permissions(needs.ByNamespace()), permissions(granted))
	}
}

func TestFilesKeepTheirTextAndOrder(t *testing.T) {
	const script = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  mode: 0755\n  run: |\n    ---\n    {{ é }}\t\\n\n"
	c, _ := renderRights(t, "config: {provision: {files: [./c.yaml]}}\n"+files("b.yaml", account, "a.yaml", script, "c.yaml", quota))
	require.Equal(t, `[ResourceQuota "limits" ConfigMap "a" ServiceAccount "runner"]`, fmt.Sprint(c.Provision.Objects))
	assert.Equal(t, map[string]any{"mode": "0755", "run": "---\n{{ é }}\t\\n\n"}, c.Provision.Objects[1].Object.Object["data"])

	path := filepath.Join(t.TempDir(), "a.yaml")
	require.NoError(t, os.WriteFile(path, []byte(quota), 0o600))
	setFile := func(key string) string {
		return output(t, tool(t, "helm", "template", "shop", chart, "--set-file", key+"="+path))
	}
	assert.Equal(t, setFile("files.a.yaml"), setFile(`files.a\.yaml`))
}

// TestHookRefusesWhatTheDaemonWould runs the Job's command on its volume. "make test-node" has Helm do so.
func TestHookRefusesWhatTheDaemonWould(t *testing.T) {
	for values, want := range map[string]string{
		provisioning(account) + files("a.yaml", secret):         "",
		provisioning(strings.Replace(quota, "spec", "spek", 1)): `unknown field "spek"`,
		files("a.yaml", steered(account, "When: a=b")):          "a.yaml:1",
		"config: {selector: 'a in'}":                            "selector",
		"config: {coordination: {leaseDuration: 1ms}}":          "1ms",
	} {
		dir, args := t.TempDir(), []string(nil)
		for _, o := range render(t, values) {
			if o.Kind == "Job" {
				args = o.Spec.Template.Spec.Containers[0].Args
				assert.NotEqual(t, "tenantry", o.Spec.Template.Labels["app.kubernetes.io/name"], "the Service and the budget must not count it")
			}
			for name, encoded := range o.Data {
				if o.Annotations["helm.sh/hook"] != "" {
					text, err := base64.StdEncoding.DecodeString(encoded)
					require.NoError(t, err)
					require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
				}
			}
		}
		said, err := tool(t, binary, strings.Fields(strings.Replace(strings.Join(args, " "), "=/config/", "="+dir+"/", 1))...).CombinedOutput()
		assert.Equal(t, want != "", err != nil, "%s\n%s", values, said)
		assert.Contains(t, string(said), want)
		assert.NotContains(t, string(said), "key: value", "a Secret's data")
	}
}

func podOf(t *testing.T, values string) corev1.PodTemplateSpec {
	objects := render(t, values)
	return objects[slices.IndexFunc(objects, func(o rendered) bool { return o.Kind == "Deployment" })].Spec.Template
}

func TestOnlyKeysThatNeedARestartRollThePods(t *testing.T) {
	first := podOf(t, "")
	started, _ := renderRights(t, "")
	for values, rolls := range map[string]bool{
		provisioning(quota): false, files("a.yaml", quota): false, "config: {selector: a, namespaces: [b], x-a: c}": false, "config: {preset: fission}": false,
		"config: {shards: 3}": true, "config: {workers: 3}": true, "config: {maxLoads: 3}": true, "config: {resync: 3m}": true,
		"config: {drainTimeout: 3s}": true, "config: {conditions: false}": true, "config: {requires: [a]}": true,
		"config: {coordination: {leaseDuration: 9s}}": true, "config: {namespaces: [a]}": true,
	} {
		c, _ := renderRights(t, values)
		assert.Equal(t, rolls, len(started.NeedsRestart(c)) > 0, values)
		assert.Equal(t, rolls, !assert.ObjectsAreEqual(first, podOf(t, values)), values)
	}
	assert.Equal(t, podOf(t, provisioning(secret)), podOf(t, provisioning(strings.Replace(secret, "value", "other", 1))))
}

func TestNoUserIsFixedAndBothSecurityContextsCanBeSet(t *testing.T) {
	usual := podOf(t, "").Spec
	assert.Nil(t, usual.SecurityContext.RunAsUser)
	assert.Nil(t, usual.SecurityContext.RunAsGroup)
	assert.Equal(t, usual, podOf(t, "podSecurityContext:\nsecurityContext:").Spec, "as after --reuse-values from a chart without them")
	dockerfile, err := os.ReadFile("../../Dockerfile")
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^USER [1-9]\d*:\d+$`, string(dockerfile), "runAsNonRoot needs a number")

	set := podOf(t, "podSecurityContext: {runAsUser: 1000650000, seccompProfile: null}\nsecurityContext: {readOnlyRootFilesystem: false}").Spec
	assert.Equal(t, &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(1000650000))}, set.SecurityContext)
	usual.Containers[0].SecurityContext.ReadOnlyRootFilesystem = new(false)
	assert.Equal(t, usual.Containers, set.Containers)
}

func TestChartPassesMaxDeletesOn(t *testing.T) {
	for value, want := range map[string]*int{"": nil, "0": new(0), "10000000": new(10_000_000)} {
		c, _ := renderRights(t, "config: {provision: {maxDeletes: "+value+"}}")
		assert.Equal(t, want, c.Provision.MaxDeletes, value)
	}
}

func TestChartRefusesWhatItCannotGrantNarrowly(t *testing.T) {
	for values, want := range map[string]string{
		provisioning(role(`{apiGroups: [""], resources: ["*"], verbs: [get]}`)):                                                "grants no wildcard",
		provisioning(binding("ClusterRole", "$(NAMESPACE)-admin")):                                                             "grants bind only by name",
		provisioning(`{kind: ServiceAccount}`):                                                                                 "needs an apiVersion",
		"config: {name: other}":                                                                                                "the release's name is the component's",
		provisioning(role(`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind]}`)):               "bind on any role",
		provisioning(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {mode: 0755}}`):                             "put it in quotes",
		"config: {namespaces: [007]}":                                                                                          "put it in quotes",
		"config: {selecter: tenant}":                                                                                           "selecter",
		"extraArgs: [--preset=fission]":                                                                                        "set it under config",
		provisioning(binding("ClusterRole", "$(label:role)")):                                                                  "grants bind only by name",
		provisioning(role(`{apiGroups: [""], resources: [pods], verbs: ["$(label:verb)"]}`)):                                   "a variable in its rules",
		provisioning(steered(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}}`, "copy-from: a/b")): "another object's rules",
		provisioning(`{apiVersion: v1, kind: Namespace, metadata: {name: a}}`):                                                 "a Namespace cannot be provisioned",
		provisioning(strings.Replace(secret, "value", "271828", 1)):                                                            "put it in quotes",
		"config: {provision: {files: [manifests/]}}":                                                                           `lists "manifests/", which the chart does not ship`,
		files("a.yaml", "# nothing\n---\n"):                                                                                    "files: a.yaml holds no manifest",
		files("a.yaml", account+"\n---\n"+strings.Replace(secret, "value", "*271828", 1)):                                      "files: a.yaml: document 2 is not",
		files("a.yaml", "271828"):                                                                                              "files: a.yaml: document 1 is not",
		files("a.yaml", "a\x00"):                                                                                               "save it as UTF-8",
		files("a/b.yaml", account):                                                                                             "cannot be a file's name",
		files("tenantry.yaml", account):                                                                                        "cannot be a file's name",
		"files: {a.yaml: " + account + "}":                                                                                     "must be text",
		"replicaCount: 3":                                                                                                      "replicaCount",
	} {
		text, err := template(t, values)
		assert.Error(t, err, values)
		assert.Contains(t, text, want)
		assert.NotContains(t, text, "271828", "a Secret's data")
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
