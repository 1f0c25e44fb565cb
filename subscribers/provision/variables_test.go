package provision_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const ownNamespace = `{apiVersion: v1, kind: Namespace, metadata: {name: $(NAMESPACE)}}`

// steered annotates a manifest. Each of rules is a line such as `keep: "true"`.
func steered(object string, rules ...string) string {
	return strings.Replace(object, "metadata: {", "metadata: {annotations: {tenantry.io/"+strings.Join(rules, ", tenantry.io/")+"}, ", 1)
}

func configMap(name, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %q}, data: %s}`, name, data)
}

// describe patches the metadata of a Namespace.
func (in *install) describe(ns, metadata string) {
	in.t.Helper()
	in.edit(ns, ownNamespace, "{metadata: "+metadata+"}")
}

// value returns a field of a manifest's object, or nil.
func (in *install) value(ns, object string, path ...string) any {
	in.t.Helper()
	obj := in.get(in.locate(ns, object))
	if obj == nil {
		return nil
	}
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	return value
}

func (in *install) waitValue(want any, ns, object string, path ...string) {
	in.t.Helper()
	clustertest.EventuallyEqual(in.t, want, func() any { return in.value(ns, object, path...) })
}

// assertSettled starts a process that must find nothing to write.
func (in *install) assertSettled(ns string, objects ...string) {
	in.t.Helper()
	p := in.start(objects...).waitHealthy(ns)
	p.stop()
	assert.Empty(in.t, p.writes(), "writes after a restart")
}

func TestChangeOfTierUpdatesInPlaceAndTouchesNoOtherTenant(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	ns, extra := names[0], configMap("extra", "{}")
	p := in.start(settings, steered(configMap("settings", "{mode: large}"), "when: tier=large"), steered(extra, "when: tier=large")).waitActive(names...)
	uids := in.uids(ns, settings)
	p.requests.Reset()

	in.describe(ns, `{labels: {tier: large}}`)
	in.waitValue(map[string]any{"mode": "large"}, ns, settings, "data")
	in.waitCount(1, names, extra)
	assert.NotContains(t, in.live(ns, settings).GetAnnotations(), "tenantry.io/when")

	in.describe(ns, `{labels: {tier: null}}`)
	in.waitValue("fast", ns, settings, "data", "mode")
	in.waitCount(0, names, extra)
	assert.Equal(t, uids, in.uids(ns, settings))
	assert.Empty(t, p.requests.Requests(apirecord.Namespace(names[1])))
}

func TestVariablesStayTextAndFollowTheNamespace(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.describe(ns, `{labels: {team: "007"}}`)
	object := configMap("settings", `{team: "$(label:team)", note: "$(annotation:example.com/note:-for $(NAMESPACE))", text: "$$(label:team)"}`)
	in.start(object).waitHealthy(ns)
	assert.Equal(t, map[string]any{"team": "007", "note": "for " + ns, "text": "$(label:team)"}, in.value(ns, object, "data"))

	const note = `$(label:team) $$(HOME) "}, x: [`
	in.describe(ns, fmt.Sprintf(`{annotations: {example.com/note: %q}}`, note))
	in.waitValue(note, ns, object, "data", "note")
	in.describe(ns, `{labels: {team: "true"}, annotations: {example.com/note: ""}}`)
	in.waitValue(map[string]any{"team": "true", "note": "for " + ns, "text": "$(label:team)"}, ns, object, "data")
}

func TestMissingKeyIsNamedAndDeletesNothing(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.describe(ns, `{labels: {team: a}}`)
	p := in.start(configMap("for-$(label:team)", "{}"), strings.Replace(secret, "k: v", `k: "$(label:team)"`, 1)).waitHealthy(ns)

	in.describe(ns, `{labels: {team: null}}`)
	p.waitReport(ns, `has no label \"team\"`)
	assert.Empty(t, p.deletes())

	in.describe(ns, `{labels: {team: b}}`)
	in.waitHas(false, configMaps, ns, "for-a")
	p.waitHealthy(ns)
	assert.True(t, in.has(configMaps, ns, "for-b"))
}

func TestScriptIsNotExpanded(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	const script = `echo $(date) $$(x) $$$(y) $(NAMESPACE) $(label:a) $(label:$(z) ${HOME}`
	in.start(steered(configMap("run-$(NAMESPACE)", fmt.Sprintf("{run.sh: %q}", script)), `expand: "false"`)).waitHealthy(ns)
	assert.Equal(t, script, in.field(configMaps, ns, "run-"+ns, "data", "run.sh"))
}
