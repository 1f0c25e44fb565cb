package config_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

func sample(t testing.TB) string {
	data, err := os.ReadFile("../../../examples/tenantry.yaml")
	require.NoError(t, err)
	return string(data)
}

func parse(t *testing.T, text string, overrides ...config.Override) *config.Config {
	t.Helper()
	c, err := config.Parse("c.yaml", []byte(text), overrides...)
	require.NoError(t, err)
	c.Provision.Origins = nil // so that two spellings of one config are equal
	return c
}

func render(t *testing.T, template manifest.Template, tenant string) map[string]any {
	t.Helper()
	obj, err := template.Render(manifest.Tenant{Name: tenant}, nil)
	require.NoError(t, err)
	return obj.Object
}

// objects returns a file whose first object starts on line 5.
func objects(text string) string {
	return "name: x\nselector: a=b\nprovision:\n  objects:\n    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ") + "\n"
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestSampleIsRead(t *testing.T) {
	c := parse(t, sample(t))
	require.Len(t, c.Provision.Objects, 2)
	assert.Equal(t, `RoleBinding "runner"`, c.Provision.Objects[1].String())
	c.Provision.Objects = nil
	assert.Equal(t, &config.Config{
		Name: "tenantry", Selector: "fission.io/managed=true", Namespaces: []string{"default"},
		Shards: 16, Resync: 30 * time.Minute, Conditions: true,
		Coordination: &config.Coordination{Namespace: "tenantry-system"},
		Provision:    config.Provision{Namespace: "tenantry-system", MaxDeletes: new(50)},
	}, c)
}

func TestOtherSpellingsGiveTheSameResult(t *testing.T) {
	clean := sample(t)
	asJSON, err := yaml.YAMLToJSON([]byte(clean))
	require.NoError(t, err)
	var printed strings.Builder
	require.NoError(t, parse(t, clean).Print(&printed))

	for name, text := range map[string]string{
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":            "\ufeff" + clean,
		"UTF-16LE":       inUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE":       inUTF16("\ufeff"+clean, binary.BigEndian),
		"comments":       "# é\n" + strings.ReplaceAll(clean, "\n", " # why\n"),
		"markers":        "---\n# nothing\n---\n" + clean + "---\n",
		"JSON":           string(asJSON),
		"JSON with tabs": strings.ReplaceAll(string(asJSON), ",", ",\n\t"),
		"anchors":        "x-meta: &m {name: runner}\n" + strings.ReplaceAll(clean, "{name: runner}", "{<<: *m}"),
		"empty keys":     clean + "requires:\nworkers: ~\n",
		"one string":     strings.Replace(clean, "[default]", `" default , default,"`, 1),
		"quoted number":  strings.Replace(clean, "16", `"16"`, 1),
		"leading zero":   strings.Replace(clean, "16", "016", 1),
		"printed":        printed.String(),
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, parse(t, clean), parse(t, text)) })
	}
}

func TestEmptySectionsAreAbsent(t *testing.T) {
	want := parse(t, "selector: a")
	assert.Equal(t, want, parse(t, "selector: a\nnamespaces:\ncoordination:\nprovision:\n  objects:\n"))
	assert.Equal(t, want, parse(t, "selector: a\nnamespaces: []\ncoordination: {}\nprovision: {objects: []}\n"))
}

func TestUnquotedScalarsKeepTheirText(t *testing.T) {
	assert.Equal(t, []string{"007", "no", "1e3", "null", "0x1f", "2026-01-02"},
		parse(t, "namespaces: [007, no, 1e3, null, 0x1f, 2026-01-02]").Namespaces)

	assert.Equal(t, parse(t, objects(`
- {apiVersion: v1, kind: ConfigMap, metadata: {name: "007", labels: {a: "true", "1": "1.10", c: ""}}, data: {"on": "010"}, immutable: true}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {cpu: "0.5"}}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: "1e3", labels: {a: "true"}}, spec: {size: 3}}`)),
		parse(t, objects(`
- {apiVersion: v1, kind: ConfigMap, metadata: {name: 007, labels: {a: true, 1: 1.10, c: }}, data: {on: 010}, immutable: yes}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {cpu: 0.5}}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: 1e3, labels: {a: true}}, spec: {size: 3}}`)))
}

func TestPastedManifestsLoseWhatTheServerSet(t *testing.T) {
	assert.Equal(t, parse(t, objects(`
- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80, targetPort: http}]}}`)),
		parse(t, objects(`
apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
- apiVersion: v1
  kind: Service
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: '{"a": "$(OTHER)"}'
    creationTimestamp: "2026-01-02T03:04:05Z"
    labels: {tenantry.io/tenant: team-a}
    managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
    name: web
    namespace: team-a
    resourceVersion: "12"
    uid: 6f1c
  spec: {clusterIP: 10.0.0.7, clusterIPs: [10.0.0.7], ports: [{port: 80, targetPort: http, nodePort: 30001}]}
  status: {loadBalancer: {}}`)))
}

func TestPastedBindingWarnsOfItsOldNamespace(t *testing.T) {
	c := parse(t, objects(`
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: b, namespace: team-a, uid: 6f1c}
  roleRef: {kind: ClusterRole, name: view}
  subjects: [{kind: ServiceAccount, name: a, namespace: team-a}]`))
	require.Len(t, c.Warnings, 1)
	assert.Contains(t, c.Warnings[0], `c.yaml:9: RoleBinding "b" was copied from "team-a"`)
}

func TestVariableIsReplacedInsideParsedStrings(t *testing.T) {
	c := parse(t, objects(`- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {$(NAMESPACE).txt: $(NAMESPACE), sh: $$(pwd) $(date +%s)}}`))
	assert.Equal(t, map[string]any{"007.txt": "007", "sh": "$(pwd) $(date +%s)"}, render(t, c.Provision.Objects[0], "007")["data"])
}

func TestFlagsOverrideTheFile(t *testing.T) {
	c := parse(t, sample(t), config.Override{Flag: "--selector", Key: "selector"}, config.Override{Flag: "--namespaces", Key: "namespaces", Value: "a, b,"})
	assert.Equal(t, []string{"a", "b"}, c.Namespaces)
	assert.Empty(t, c.Selector)
	assert.False(t, c.Conditions, "the default follows the selector that is in force")

	_, err := config.Parse("c.yaml", []byte(sample(t)), config.Override{Flag: "--shards", Key: "shards", Value: "0"})
	assert.EqualError(t, err, `--shards: shards must be a whole number from 1 to 1024, but it is "0"`)
}

func TestFaultsNameTheFileLineAndCause(t *testing.T) {
	const account = "- {apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}\n"
	bomb := "x-0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [*a%d, *a%[3]d]\n", i, i, i-1)
	}
	for _, tc := range []struct{ text, want string }{
		{"", "c.yaml:1: no tenants are chosen"},
		{"name: a\nselecter: a", `c.yaml:2: unknown field "selecter"; did you mean "selector"?`},
		{"provision:\nobjects: []", `c.yaml:2: unknown field "objects"; indent it under "provision:"`},
		{"selector: a\n\nselector: b", `c.yaml:3: repeated key "selector", first set on line 1`},
		{"name: a\nselector: a in b", `c.yaml:2: selector: "a in b" is not a label selector`},
		{"selector: !a b", `c.yaml:1: YAML reads a word that starts with ! as a tag`},
		{"selector: a\nresync: 30", `c.yaml:2: resync: "30" is not a duration`},
		{"selector: a\nresync: -1m", "c.yaml:2: resync must be at least 1s"},
		{"namespaces:\n- a\n- Team_B", `c.yaml:3: namespaces: "Team_B" is not a valid name`},
		{"selector: a\nshards: 1025", "c.yaml:2: shards must be a whole number from 1 to 1024"},
		{"namespaces: a\nconditions: true", `c.yaml:2: "conditions" needs Namespace objects`},
		{"namespaces: a\nrequires: b", `c.yaml:2: "requires" needs Namespace objects`},
		{"selector: a\ncoordination:\n  identity: me", "c.yaml:3: coordination.namespace is missing"},
		{"selector: a\nprovision: {onLeave: remove}", "c.yaml:2: provision.onLeave must be delete or keep"},
		{"selector: a\nprovision: {maxDeletes: -1}", `c.yaml:2: provision.maxDeletes must be a whole number from 0 to 1000000000, but it is "-1"; leave it out for no limit`},
		{"selector: a\nprovision: {maxDeletes: 1.5}", "c.yaml:2: provision.maxDeletes must be a whole number"},
		{"selector: a\nprovision: {maxDeletes: 10%}", "c.yaml:2: provision.maxDeletes must be a whole number"},
		{"selector: a\nprovision: {maxDeletes: []}", "c.yaml:2: provision.maxDeletes must be a whole number"},
		{"selector: a\nprovision: {maxDelete: 1}", `did you mean "maxDeletes"?`},
		{"selector: a\nmaxDeletes: 1", `c.yaml:2: unknown field "maxDeletes"; indent it under "provision:"`},
		{objects("- apiVersion: v1\n  kind: Secret\n  metadata:\n    name: a\n    annotations:\n      a: b\n      tenantry.io/recreate: maybe"), "c.yaml:11: metadata.annotations.tenantry.io/recreate: "},
		{"selector: a\n---\nname: b", "c.yaml:3: a second document"},
		{"selector: a\nprovision:\n\tonLeave: keep", "c.yaml:3: not valid YAML"},
		{"name:\u00a0a\nselector: b", "c.yaml:1: not valid YAML: mapping values are not allowed in this context; this line has a tab or a no-break space"},
		{"```yaml\nselector: a\n```", "remove the Markdown fences"},
		{objects("- {apiVersion: a.io/v1, kind: A, metadata: {name: a}}\n- {apiVersion: a.io/v2, kind: A, metadata: {name: b}}"), `c.yaml:6: A "b" is v2`},
		{"selector: a\nname: *b", "c.yaml:2: not valid YAML"},
		{"selector: a\n# caf\xe9\n", "c.yaml:2: this line is not UTF-8"},
		{inUTF16("selector: a\n", binary.LittleEndian), "c.yaml:1: this line is not UTF-8"},
		{"selector: a\nprovision:\n  objects:\n  " + account, "c.yaml:3: provisioning needs a name"},
		{objects(account + account), `c.yaml:6: ServiceAccount "a" is already defined on line 5`},
		{objects("- apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: a}\n  data:\n    k: $(TENANT)"), "c.yaml:9: data.k: unknown variable $(TENANT)"},
		{objects("- apiVersion: v1\n  kind: Secret\n  metadata:\n    name: a\n    namespace: b"), `c.yaml:9: metadata.namespace: Secret "a" is aimed at namespace "b"`},
		{objects("- {apiVersion: v1, kind: Secret, metadata: {name: A}}"), `c.yaml:5: metadata.name: "A" is not a valid name`},
		{objects("- {apiVersion: v1, kind: Secret}"), "c.yaml:5: metadata.name: is missing"},
		{objects("- {apiVersion: v1, kind: Secret, metadata: {name: a}, data: {k: pass word!}}"), "c.yaml:5: data.k must be base64"},
		{objects("- {apiVersion: v1, kind: Secret, metadata: {name: a, lables: {}}}"), `c.yaml:5: unknown field "metadata.lables"; did you mean "labels"?`},
		{objects("- {apiVersion: v1, kind: ServiceAcount, metadata: {name: a}}"), `did you mean "ServiceAccount"?`},
		{objects("- {apiVersion: v1, kind: Role, metadata: {name: a}}"), `did you mean "rbac.authorization.k8s.io/v1"?`},
		{objects("- {apiVersion: v1, kind: Namespace, metadata: {name: $(NAMESPACE)}}"), "c.yaml:5: kind: a Namespace cannot be provisioned"},
		{objects("- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}}"), "put $(NAMESPACE) in its name"},
		{objects(strings.Repeat(account, 257)), "c.yaml:261: provision.objects brings the objects to 257, past the limit of 256"},
		{strings.Repeat("#", 4<<20+1), "larger than the limit of 4 MiB"},
		{"x-a: " + strings.Repeat("[", 70) + strings.Repeat("]", 70), "c.yaml:1: nested deeper than the limit"},
		{"x-a: &a [*a]", "c.yaml:1: nested deeper than the limit"},
		{bomb, "expands past the limit"},
	} {
		_, err := config.Parse("c.yaml", []byte(tc.text))
		assert.ErrorContains(t, err, tc.want)
	}
}

func FuzzParseNamesTheFileOrSucceeds(f *testing.F) {
	f.Add([]byte(sample(f)))
	f.Add([]byte(objects("- &a {apiVersion: v1, kind: Service, metadata: {name: a, uid: b}, spec: {ports: [~]}}\n- {<<: *a, kind: Secret}")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := config.Parse("c.yaml", data); err != nil {
			require.Regexp(t, `^c\.yaml:`, err.Error())
		}
	})
}

func TestPrintHidesSecrets(t *testing.T) {
	c := parse(t, objects("- {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: hunter2}}"))
	var printed strings.Builder
	require.NoError(t, c.Print(&printed))
	assert.Contains(t, printed.String(), "password: (hidden)")
	assert.Equal(t, map[string]any{"password": "aHVudGVyMg=="}, render(t, c.Provision.Objects[0], "n")["data"])
}

func printAndParse(t *testing.T, c *config.Config) *config.Config {
	var printed strings.Builder
	require.NoError(t, c.Print(&printed))
	return parse(t, printed.String())
}

func TestMaxDeletesTellsZeroFromAbsent(t *testing.T) {
	for value, want := range map[string]*int{"": nil, "0": new(0), `"7"`: new(7)} {
		c := parse(t, "selector: a\nprovision:\n  maxDeletes: "+value)
		assert.Equal(t, want, c.Provision.MaxDeletes, value)
		assert.Equal(t, want, printAndParse(t, c).Provision.MaxDeletes, value)
	}
}

func TestSteeringAnnotationsReachTheSubscriberAndThePrint(t *testing.T) {
	for _, kind := range []string{"Service", "Secret"} {
		c := parse(t, objects("- {apiVersion: v1, kind: "+kind+", metadata: {name: a, annotations: {tenantry.io/recreate: true}}}"))
		assert.Empty(t, c.Warnings)
		for _, c := range []*config.Config{c, printAndParse(t, c)} {
			assert.Equal(t, map[string]string{"tenantry.io/recreate": "true"}, c.Provision.Unstructured()[0].GetAnnotations())
		}
	}
}

func TestWarningsOfAManifestGetTheirLines(t *testing.T) {
	c := parse(t, objects(`
- apiVersion: v1
  kind: Service
  metadata:
    name: a
    annotations:
      a: b
      tenantry.io/ignore: spec.tpye
- apiVersion: batch/v1
  kind: Job
  metadata: {name: a}
  spec:
    backoffLimit: 1
    ttlSecondsAfterFinished: 0`))
	require.Len(t, c.Warnings, 2)
	assert.Regexp(t, `^c.yaml:11: .*does not set "spec.tpye"`, c.Warnings[0])
	assert.Regexp(t, `^c.yaml:17: spec.ttlSecondsAfterFinished: `, c.Warnings[1])
}
