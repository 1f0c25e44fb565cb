package provision_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/subscribers/provision"
)

const (
	originAnnotation = "tenantry.io/origin"
	beforePrefix     = "before.tenantry.io/"
	patchMode        = "mode: patch"
	podSecurity      = "pod-security.kubernetes.io/enforce"
)

func namedSecret(name, fields string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, %s}`, name, fields)
}

func podSpecPatch(podSpec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, spec: {template: {spec: ` + podSpec + `}}}`
}

// commandOptions returns what a command would pass to Preview or Uninstall.
func (in *install) commandOptions(objects []string) (tenantry.Options, provision.Options) {
	c := in.configure(objects)
	return tenantry.Options{Name: c.Name, Selector: c.Selector}, provision.Options{Objects: c.Provision.Unstructured(), Namespace: in.home}
}

func (in *install) previewOf(objects ...string) *provision.Report {
	in.t.Helper()
	manager, options := in.commandOptions(objects)
	report, err := provision.Preview(in.t.Context(), in.user.Config, manager, options)
	require.NoError(in.t, err)
	return report
}

// leftoverMarks lists what still ties an object to an install. A released one may have the kept label,
// and if it is cluster-scoped the label that says whose it was.
func leftoverMarks(obj *unstructured.Unstructured) (marks []string) {
	for key := range obj.GetLabels() {
		if strings.Contains(key, "tenantry.io/") && key != keptLabel && !strings.HasPrefix(key, "test.") && (obj.GetNamespace() != "" || key != "tenantry.io/tenant") {
			marks = append(marks, "label "+key)
		}
	}
	for key := range obj.GetAnnotations() {
		if strings.HasPrefix(key, beforePrefix) || strings.HasPrefix(key, "patch.tenantry.io/") {
			marks = append(marks, "annotation "+key)
		}
	}
	for _, owner := range obj.GetOwnerReferences() {
		marks = append(marks, "owner "+owner.Name)
	}
	return marks
}

// An undoCase is one object, and what must be left of it once it is no longer wanted.
type undoCase struct {
	name     string
	earlier  string // what somebody else creates first, if anything
	manifest string
	rules    []string
	edit     string // what somebody else merges in later, if anything

	deleted bool
	left    map[string]any // by path, with spaces between its steps; nil is an absent field
}

var undoCases = []undoCase{
	{name: "created", manifest: configMap("created", "{a: b}"), deleted: true},
	{name: "created, with nothing to adopt", manifest: configMap("unopposed", "{a: b}"), rules: []string{adopt}, deleted: true},
	{name: "created, and labelled by another", manifest: configMap("labelled", "{a: b}"), edit: `{metadata: {labels: {team: a}}}`, deleted: true},
	{
		name: "adopted", earlier: networkPolicy("deny", `{podSelector: {}, policyTypes: [Ingress, Egress]}`),
		manifest: networkPolicy("deny", `{podSelector: {}, policyTypes: [Ingress, Egress]}`), rules: []string{adopt},
		left: map[string]any{"spec policyTypes": []any{"Ingress", "Egress"}},
	},
	{
		name: "adopted, and cluster-scoped", earlier: binding("ClusterRoleBinding", "$(NAMESPACE)", "view"),
		manifest: binding("ClusterRoleBinding", "$(NAMESPACE)", "view"), rules: []string{adopt},
		left: map[string]any{"roleRef name": "view"},
	},
	{
		name: "adopted, with keep false", earlier: networkPolicy("discarded", `{podSelector: {}}`),
		manifest: networkPolicy("discarded", `{podSelector: {}}`), rules: []string{adopt, `keep: "false"`}, deleted: true,
	},
	{
		name: "Secret with another's key", manifest: namedSecret("shared", "stringData: {ours: a}"), edit: `{stringData: {theirs: b}}`,
		left: map[string]any{"data": map[string]any{"theirs": encoded("b")}},
	},
	{
		name: "ConfigMap with another's key", manifest: configMap("shared", "{ours: a}"), edit: `{data: {theirs: b}}`,
		left: map[string]any{"data": map[string]any{"theirs": "b"}},
	},
	{
		name: "ConfigMap with another's binary key", manifest: configMap("binary", "{ours: a}"), edit: `{binaryData: {theirs: eA==}}`,
		left: map[string]any{"data ours": nil, "binaryData theirs": "eA=="},
	},
	{
		// Its type is immutable, and requires the keys tls.crt and tls.key.
		name:     "TLS Secret with another's key",
		manifest: namedSecret("tls", "type: kubernetes.io/tls, stringData: {tls.crt: a, tls.key: b, ours: c}"), edit: `{stringData: {ca.crt: d}}`,
		left: map[string]any{"type": "kubernetes.io/tls", "data ca.crt": encoded("d"), "data ours": nil},
	},
	{
		name:     "patched Namespace",
		manifest: `{apiVersion: v1, kind: Namespace, metadata: {labels: {` + podSecurity + `: baseline}}}`, rules: []string{patchMode},
		left: map[string]any{"metadata labels " + podSecurity: "restricted"},
	},
	{
		name: "patched ConfigMap", earlier: configMap("patched", "{changed: before, equal: same, other: x}"),
		manifest: configMap("patched", "{changed: after, equal: same, added: x}"), rules: []string{patchMode},
		left: map[string]any{"data": map[string]any{"changed": "before", "equal": "same", "other": "x"}},
	},
	{
		name: "patched Secret", earlier: namedSecret("patched", "stringData: {theirs: a}"),
		manifest: namedSecret("patched", "stringData: {added: b}"), rules: []string{patchMode},
		left: map[string]any{"data": map[string]any{"theirs": encoded("a")}},
	},
	{
		name: "patched Deployment", earlier: workload("Deployment", "w", ""),
		manifest: podSpecPatch(`{containers: [{name: main, image: "app:2"}]}`), rules: []string{patchMode},
		left: map[string]any{"spec template spec containers": []any{map[string]any{
			"name": "main", "image": "app:1", "imagePullPolicy": "IfNotPresent", "resources": map[string]any{},
			"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
		}}},
	},
}

// object returns a manifest by which the fixture finds the case's object.
func (c undoCase) object() string {
	if strings.Contains(c.manifest, "kind: Namespace") {
		return ownNamespace
	}
	return c.manifest
}

// check compares the object as it is now, which may be nil, with what it was while provisioned.
func (c undoCase) check(was, now *unstructured.Unstructured) error {
	switch {
	case c.deleted && now == nil:
		return nil
	case c.deleted:
		return fmt.Errorf("%s: it still exists", c.name)
	case now == nil || now.GetUID() != was.GetUID():
		return fmt.Errorf("%s: it was deleted", c.name)
	}
	for path, want := range c.left {
		got, _, err := unstructured.NestedFieldNoCopy(now.Object, strings.Fields(path)...)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		if !assert.ObjectsAreEqual(want, got) {
			return fmt.Errorf("%s: %s is %v, want %v", c.name, path, got, want)
		}
	}
	if marks := leftoverMarks(now); len(marks) > 0 {
		return fmt.Errorf("%s: it still has %v", c.name, marks)
	}
	return nil
}

// assertUndoneBy provisions all the cases in one tenant, and calls end to make them unwanted.
func (in *install) assertUndoneBy(end func(in *install, p *process, ns string, objects []string)) {
	ns := in.tenants.Create(in.t, 1)[0]
	in.describe(ns, `{labels: {tier: large, `+podSecurity+`: restricted}}`)
	objects := []string{account}
	for _, c := range undoCases {
		if c.earlier != "" {
			in.create(ns, c.earlier)
		}
		objects = append(objects, steered(c.manifest, slices.Concat(c.rules, []string{"when: tier=large"})...))
	}
	p := in.start(objects...).waitHealthy(ns)
	require.Equal(in.t, "baseline", in.live(ns, ownNamespace).GetLabels()[podSecurity])
	var provisioned []*unstructured.Unstructured
	for _, c := range undoCases {
		if c.edit != "" {
			in.edit(ns, c.object(), c.edit)
		}
		provisioned = append(provisioned, in.live(ns, c.object()))
	}

	end(in, p, ns, objects)
	clustertest.EventuallyNoError(in.t, func() (err error) {
		for i, c := range undoCases {
			err = errors.Join(err, c.check(provisioned[i], in.get(in.locate(ns, c.object()))))
		}
		return err
	})
}

func TestOnlyWhatWeDidIsUndone(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(in *install, p *process, ns string, objects []string){
		"the tenant leaves": func(in *install, _ *process, ns string, _ []string) { in.tenants.Unlabel(in.t, ns) },
		"the tenant leaves after a restart": func(in *install, p *process, ns string, objects []string) {
			p.stop()
			in.start(objects...).waitHealthy(ns)
			in.tenants.Unlabel(in.t, ns)
		},
		"the tenant leaves unseen": func(in *install, p *process, ns string, objects []string) {
			p.stop()
			in.tenants.Unlabel(in.t, ns)
			in.start(objects...)
		},
		"the manifests are removed": func(in *install, p *process, _ string, _ []string) {
			p.stop()
			in.start(account)
		},
		"when stops matching": func(in *install, _ *process, ns string, _ []string) { in.describe(ns, `{labels: {tier: small}}`) },
		"an uninstall deletes the objects": func(in *install, p *process, _ string, objects []string) {
			p.stop()
			for namespace, rules := range rights.ForUninstall(in.configure(objects)).ByNamespace() {
				in.user.Grant(in.t, namespace, rules...)
			}
			manager, options := in.commandOptions(objects)
			report, err := provision.Uninstall(in.t.Context(), in.user.Config, manager, options, true)
			require.NoError(in.t, err)
			assert.Empty(in.t, report.Problems)
		},
	} {
		t.Run(name, func(t *testing.T) { newInstall(t).assertUndoneBy(end) })
	}
}

func TestTenantThatLeavesAndReturnsLosesNothingOfItsOwn(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	policy, shared := networkPolicy("deny", `{podSelector: {}}`), password("ours")
	in.create(ns, policy)
	p := in.start(steered(policy, adopt), shared).waitHealthy(ns)
	in.edit(ns, shared, `{stringData: {theirs: x}}`)
	uids := in.uids(ns, policy, shared)

	// The second round begins with objects that the first has released.
	for range 2 {
		in.tenants.Unlabel(t, ns)
		p.waitRemoved(ns)
		require.Equal(t, map[string]any{"theirs": encoded("x")}, in.value(ns, shared, "data"))
		in.tenants.Label(t, ns)
		p.waitHealthy(ns)
		in.waitValue(map[string]any{"theirs": encoded("x"), "password": encoded("ours")}, ns, shared, "data")
		in.assertOurs(ns, policy, shared)
		require.Equal(t, uids, in.uids(ns, policy, shared))
	}
}

func TestOriginIsStoredAndOutlastsTheAdoptAnnotation(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	policy, viewer := networkPolicy("deny", `{podSelector: {}}`), binding("RoleBinding", "viewer", "view")
	in.create(ns, policy)
	in.start(steered(policy, adopt), viewer).waitHealthy(ns).stop()
	p := in.start(networkPolicy("deny", `{podSelector: {matchLabels: {app: w}}}`), viewer).waitHealthy(ns)
	assert.Equal(t, "adopted", in.live(ns, policy).GetAnnotations()[originAnnotation])
	assert.Equal(t, "created", in.live(ns, viewer).GetAnnotations()[originAnnotation])

	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Empty(t, leftoverMarks(in.live(ns, policy)))
	assert.Zero(t, in.count([]string{ns}, viewer))
}

func TestObjectThatAnEarlierReleaseMayHaveAdoptedIsKept(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	policy := networkPolicy("deny", `{podSelector: {}}`)
	in.create(ns, policy)
	marked := in.parse(ns, policy)
	marked.SetLabels(map[string]string{ownerLabel: in.name, "tenantry.io/tenant": ns})
	marked.SetAnnotations(map[string]string{"tenantry.io/namespace-uid": string(in.live(ns, ownNamespace).GetUID())})
	gvr, _, name := in.locate(ns, policy)
	_, err := in.env.Dynamic.Resource(gvr).Namespace(ns).Apply(t.Context(), name, marked, metav1.ApplyOptions{FieldManager: in.name, Force: true})
	require.NoError(t, err)

	p := in.start(steered(policy, adopt)).waitHealthy(ns)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Empty(t, leftoverMarks(in.live(ns, policy)))
}

func TestFieldDroppedFromAPatchIsRestoredWhileTheTenantStays(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	patch := func(data string) string { return steered(configMap("settings", data), patchMode) }
	in.create(ns, configMap("settings", "{dropped: first, changed: first}"))
	in.start(patch("{dropped: second, changed: second, added: x}")).waitHealthy(ns).stop()
	assert.Contains(t, in.live(ns, settings).GetAnnotations(), beforePrefix+in.name)

	p := in.start(patch("{changed: third}")).waitHealthy(ns)
	in.waitValue(map[string]any{"dropped": "first", "changed": "third"}, ns, settings, "data")
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Equal(t, map[string]any{"dropped": "first", "changed": "first"}, in.value(ns, settings, "data"))
}

func TestPatchedFieldThatTheObjectHasComeToNeedStaysAndTheLeaveEnds(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	theirs := workload("Deployment", "w", "")
	in.create(ns, theirs)
	p := in.start(steered(podSpecPatch(`{volumes: [{name: v, emptyDir: {}}]}`), patchMode)).waitHealthy(ns)
	mounted := in.edit(ns, theirs, podSpecPatch(`{containers: [{name: main, image: "app:1", volumeMounts: [{name: v, mountPath: /v}]}]}`))

	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Equal(t, content(mounted), content(in.live(ns, theirs)))
	assert.Empty(t, leftoverMarks(in.live(ns, theirs)))
}

func TestPatchOfAnothersKeyInASecretIsRefusedAndItsValueNeverStored(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	const value = "their-own-value"
	in.create(ns, login("stringData: {api-token: "+value+"}"))
	patch := steered(login("stringData: {api-token: ours}"), patchMode)
	report := in.previewOf(patch)
	if assert.Len(t, report.Problems, 1) {
		assert.Contains(t, report.Problems[0].Message, "api-token")
	}

	p := in.start(patch).waitActive(ns)
	require.Equal(t, encoded(value), in.value(ns, patch, "data", "api-token"))
	p.waitReport(ns, "api-token")
	p.stop()
	assert.Equal(t, encoded(value), in.value(ns, patch, "data", "api-token"))
	stored := fmt.Sprint(in.value(ns, patch, "metadata"), in.get(configMaps, in.home, in.name+"-provisioned-kinds"), report, p.logged())
	assert.NotContains(t, stored, value)
	assert.NotContains(t, stored, encoded(value))
}

func TestPruneWaitsForANewObjectOfAnotherKindButABindingDoesNot(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	old, successor := networkPolicy("old", `{podSelector: {}}`), in.widget("v1", "{}")
	in.start(account, old, binding("RoleBinding", "admin", "admin")).waitHealthy(ns).stop()

	p := in.start(account, successor)
	p.waitReport(ns, "Widget")
	in.waitHas(false, bindings, ns, "admin")
	require.Equal(t, 1, in.count([]string{ns}, old), "the old policy was pruned before its successor existed")

	in.defineWidgets(crdVersion("v1", ""))
	in.waitCount(0, []string{ns}, old)
	in.assertOurs(ns, successor)
	writes := p.writes()
	created := slices.IndexFunc(writes, func(r apirecord.Request) bool { return r.Resource == "widgets" && r.Status/100 == 2 })
	assert.Less(t, created, slices.IndexFunc(writes, apirecord.Resource("networkpolicies")), "the tenant was never without a policy")
}
