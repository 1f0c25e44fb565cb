package provision_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const onceMode = "mode: once"

func TestObjectThatIsCreatedOnceIsLeftToTheTenant(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	ns, other := names[0], names[1]
	starter := func(mode string) string { return steered(configMap("starter", "{mode: "+mode+"}"), onceMode) }
	version := in.createForeign(other, "starter", nil)
	p := in.start(starter("first")).waitHealthy(ns).waitHealthy(other)
	in.delete(configMaps, ns, "starter")
	in.waitValue("first", ns, starter(""), "data", "mode")
	in.edit(ns, starter(""), `{data: {mode: edited}}`)
	p.stop()

	assert.Empty(t, in.previewOf(starter("second")).Changes)
	assert.Empty(t, in.previewOf(starter("second")).Problems)
	p = in.start(starter("second")).waitHealthy(ns).waitHealthy(other)
	assert.Empty(t, p.writes(accepted))
	in.tenants.Unlabel(t, names...)
	p.waitRemoved(names...)
	p.waitLog("it was left to the tenant")
	in.waitKept(ns, starter(""))

	p.stop()
	assert.Equal(t, "edited", in.value(ns, starter(""), "data", "mode"))
	assert.Equal(t, version, in.live(other, starter("")).GetResourceVersion())
}

func TestTenantsEditsOutlastAManifestThatSaidOnce(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	older, newer, role := configMap("older", "{a: x, b: z}"), configMap("newer", "{a: x, b: z}"), rbac("ClusterRole", "$(NAMESPACE)", "rules: []")
	discarded := steered(configMap("discarded", "{}"), onceMode, `keep: "false"`)
	in.start(older, role).waitHealthy(ns).stop()
	objects := append(allSteered([]string{older, newer, role}, onceMode), discarded)
	in.start(objects...).waitHealthy(ns).stop()
	assert.Empty(t, in.live(ns, role).GetOwnerReferences())
	for _, object := range []string{older, newer} {
		in.edit(ns, object, `{data: {b: null}}`) // which leaves no trace of who did it
	}
	in.assertSettled(ns, objects...)

	in.start(account).waitHealthy(ns)
	in.waitKept(ns, older, newer, role)
	in.waitCount(0, []string{ns}, discarded)
	assert.Equal(t, map[string]any{"a": "x"}, in.value(ns, older, "data"))
}
