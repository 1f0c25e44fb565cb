package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// object is a manifest of a core kind. metadata and more are YAML, without braces.
func object(kind, metadata, more string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: %s, metadata: {%s}, %s}`, kind, metadata, more)
}

func steered(kind, rules string) string {
	return object(kind, "name: a, annotations: {tenantry.io/"+rules+"}", "")
}

func withData(kind, value string) string {
	return object(kind, "name: a", fmt.Sprintf("data: {k: %q}", value))
}

func namespacePatch(labels string) string {
	return object("Namespace", "annotations: {tenantry.io/mode: patch}, labels: {"+labels+"}", "")
}

func parse(t *testing.T, text string) (manifest.Template, error) {
	t.Helper()
	obj := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), &obj.Object))
	return manifest.New(obj)
}

func template(t *testing.T, text string) manifest.Template {
	t.Helper()
	parsed, err := parse(t, text)
	require.NoError(t, err)
	return parsed
}

func TestFaultNamesItsFieldAndCause(t *testing.T) {
	const rule = "metadata.annotations.tenantry.io/"
	for text, want := range map[string]string{
		steered("Secret", `when: "a in b"`):                           rule + `when: "a in b" is not a label selector`,
		steered("Secret", `when: " "`):                                rule + "when: is empty",
		steered("Secret", `mode: pach`):                               rule + `mode: "pach" is not a mode; did you mean "patch"?`,
		steered("Secret", `mode: once, tenantry.io/adopt: "true"`):    rule + "mode: an object that is created once is never changed",
		steered("Secret", `mode: once, tenantry.io/recreate: "true"`): rule + "mode: an object that is created once is never changed",
		steered("Secret", `mode: once, tenantry.io/ignore: data.a`):   rule + "mode: an object that is created once is never changed",
		steered("Secret", `keep: always`):                             rule + `keep: must be "true" or "false"`,
		steered("Secret", `keep: true`):                               "metadata.annotations: must map names to strings",
		steered("Secret", `copy-from: regcred`):                       rule + `copy-from: "regcred" is not a namespace and a name`,
		steered("Secret", `copy-from: a/b/c`):                         rule + `copy-from: "a/b/c" is not a namespace and a name`,
		steered("Secret", `copy-from: $(NAMESPACE)/a`):                rule + "copy-from: the source is literal",
		steered("PersistentVolume", `copy-from: a/b`):                 rule + "copy-from: PersistentVolume is cluster-scoped",
		steered("Secret", `ignore: ","`):                              rule + "ignore: is empty",
		steered("Secret", `ignore: /data/a`):                          rule + `ignore: "/data/a" is not a path`,
		steered("Secret", `ignore: metadata.labels`):                  rule + `ignore: "metadata.labels" cannot be left to others`,
		steered("Secret", `ignore: `+rule+`keep`):                     "cannot be left to others",
		steered("PersistentVolumeClaim", `recreate: "true"`):          rule + "recreate: what holds stored data is never deleted",
		steered("Secret", `mode: patch, tenantry.io/adopt: "true"`):   rule + "mode: a patched object is somebody else's",
		steered("Namespace", `mode: patch`):                           "metadata.name: only the tenant's own Namespace",
		object("Namespace", "", ""):                                   "kind: a Namespace cannot be provisioned",
		object("PersistentVolume", `name: "$(label:a)"`, ""):          "put $(NAMESPACE) in its name",
		withData("ConfigMap", "$(date)"):                              "data.k: unknown variable $(date)",
		withData("ConfigMap", "$(label:a:b)"):                         "data.k: the variable $(label:a:b) does not name a valid key",
		withData("ConfigMap", "$(label:a"):                            "data.k: a variable is not closed",
		withData("ConfigMap", "$(label:a:-$(label:b))"):               "data.k: a variable is not closed",

		object("Secret", `name: "$(label:a)", annotations: {tenantry.io/adopt: "true"}`, ""): "metadata.name: whoever may edit a Namespace",
	} {
		_, err := parse(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFaultDoesNotQuoteASecret(t *testing.T) {
	for _, text := range []string{withData("Secret", "$(hunter)"), withData("Secret", "$(label:hunter!)"), object("Secret", "name: a", "stringData: {k: [hunter]}")} {
		_, err := parse(t, text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestWhatIsSeldomMeantGetsAWarning(t *testing.T) {
	for text, want := range map[string]string{
		steered("Secret", `ignore: data.note`): `does not set "data.note"`,
		withData("ConfigMap", "${label:team}"): "looks like a variable",

		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}, roleRef: {kind: Role, name: "$(label:a)"}}`: "and so the rights",
	} {
		warnings := template(t, text).Warnings
		require.Len(t, warnings, 1, text)
		assert.ErrorContains(t, warnings[0], want)
	}
}

func TestConflictBetweenManifests(t *testing.T) {
	plain, large := object("Secret", "name: a", ""), steered("Secret", "when: tier=large")
	for _, c := range []struct {
		selector  string
		manifests []string
		want      string
	}{
		{"tenant", []string{plain, large, namespacePatch("level: a")}, ""},
		{"tenant", []string{large, plain}, "is already defined at 0"},
		{"tenant", []string{large, large}, "is already defined at 0"},
		{"", []string{large}, "add a selector"},
		{"", []string{withData("Secret", "$(annotation:a)")}, "add a selector"},
		{"!tenant", []string{namespacePatch("tenant: a")}, `the selector reads the label "tenant"`},
		{"tenant", []string{namespacePatch("tier: a"), large}, `of the manifest at 1 reads the label "tier"`},
		{"tenant", []string{namespacePatch(`a: "$(label:a)"`)}, `a variable of the manifest at 0 reads the label "a"`},
		{"tenant", []string{namespacePatch(`"$(label:a)": b`)}, "a variable in this key"},
	} {
		var all []manifest.Template
		for _, text := range c.manifests {
			all = append(all, template(t, text))
		}
		conflict := manifest.CheckSet(all, c.selector)
		require.Equal(t, c.want != "", conflict != nil, "%v", c.manifests)
		if conflict != nil {
			assert.Contains(t, conflict.Describe(func(i int) string { return fmt.Sprint("at ", i) }), c.want)
		}
	}
}

func TestRenderFailsWhereANamespaceGivesWhatCannotBeUsed(t *testing.T) {
	tenant := manifest.Tenant{Name: "one", Annotations: map[string]string{"a": "k", "path": "../b"}}
	_, err := template(t, withData("ConfigMap", "$(label:a)")).Render(tenant, nil)
	require.ErrorContains(t, err, `the Namespace has no label "a"`)
	_, err = template(t, object("ConfigMap", "name: a", `data: {k: x, "$(annotation:a)": z}`)).Render(tenant, nil)
	require.ErrorContains(t, err, "two keys of one map the same name")
	_, err = template(t, object("ConfigMap", `name: "$(annotation:path)"`, "")).NameFor(tenant)
	require.ErrorContains(t, err, `metadata.name: $(annotation:path) gives "../b", which is not a valid name`)
}

func TestAnyTextIsRenderedAsItIsWithoutExpand(t *testing.T) {
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{"$", "$(", "(", ")", "a", "label:", ":-", manifest.Variable, "$(a)", "$(label:a"}))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(pieces.Draw(t, "text"), "")
		obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": map[string]any{"k": text}}}
		obj.SetName("a")
		obj.SetAnnotations(map[string]string{manifest.ExpandAnnotation: "false"})
		parsed, err := manifest.New(obj)
		require.NoError(t, err)
		rendered, err := parsed.Render(manifest.Tenant{Name: "one"}, nil)
		require.NoError(t, err)
		require.Equal(t, obj.Object["data"], rendered.Object["data"])
	})
}
