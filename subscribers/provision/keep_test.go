package provision_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	ownerLabel = "tenantry.io/owner"
	keptLabel  = "tenantry.io/kept"
)

var tenantsCRD = crd("$(NAMESPACE).example.com", crdVersion("v1", ""))

func (in *install) waitKept(ns string, objects ...string) {
	in.t.Helper()
	for _, object := range objects {
		clustertest.EventuallyEqual(in.t, in.name, func() string { return in.live(ns, object).GetLabels()[keptLabel] })
		obj := in.live(ns, object)
		assert.NotContains(in.t, obj.GetLabels(), ownerLabel, obj.GetKind())
		assert.Empty(in.t, obj.GetOwnerReferences(), obj.GetKind())
	}
}

func (in *install) assertOurs(ns string, objects ...string) {
	in.t.Helper()
	for _, object := range objects {
		obj := in.live(ns, object)
		assert.Equal(in.t, in.name, obj.GetLabels()[ownerLabel], obj.GetKind())
		assert.NotContains(in.t, obj.GetLabels(), keptLabel, obj.GetKind())
	}
}

func TestWhatHoldsDataOutlivesALeaveAndAPrune(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	database := statefulSet("Delete", "1Gi")
	data := []string{tenantsCRD, volume, claim, database}
	p := in.start(append(data, account)...).waitHealthy(ns)
	uids := in.uids(ns, data...)
	in.env.InstallCRD(t, ns+".example.com", "Widget")
	elsewhere := `{apiVersion: ` + ns + `.example.com/v1, kind: Widget, metadata: {name: w}}`
	in.create(in.home, elsewhere)

	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.False(t, in.has(accounts, ns, "runner"))
	assert.Equal(t, uids, in.uids(ns, data...))
	in.waitKept(ns, database)

	in.tenants.Label(t, ns)
	p.waitHealthy(ns).stop()
	in.assertOurs(ns, data...)

	p = in.start(account).waitHealthy(ns)
	in.waitKept(ns, database)
	p.stop()
	assert.Empty(t, p.deletes())
	assert.Equal(t, uids, in.uids(ns, data...))
	assert.True(t, in.has(in.locate(in.home, elsewhere)))
}

func TestWhatHoldsDataIsNotCollectedWithItsNamespace(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(tenantsCRD, volume, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")).waitHealthy(ns).stop()

	in.tenants.Delete(t, ns)
	in.waitHas(false, clusterBindings, "", ns) // so the garbage collector has been here
	assert.Empty(t, in.live(ns, tenantsCRD).GetOwnerReferences())
	assert.Empty(t, in.live(ns, volume).GetOwnerReferences())
}

func TestKeptObjectsStayKeptWhenTheConfigLosesKeep(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 3)
	seen, unseen, later := names[0], names[1], names[2]
	viewer := binding("ClusterRoleBinding", "$(NAMESPACE)", "view")
	objects := []string{account, settings, viewer}
	in.keep = true
	p := in.start(objects...).waitActive(names...)
	uids := append(in.uids(seen, objects...), in.uids(unseen, objects...)...)
	assert.Empty(t, in.live(seen, viewer).GetOwnerReferences())
	in.tenants.Unlabel(t, seen)
	p.waitRemoved(seen)
	in.waitKept(seen, objects...)
	p.stop()
	in.tenants.Unlabel(t, unseen)

	in.keep = false
	p = in.start(objects...).waitHealthy(later)
	in.waitKept(unseen, objects...)
	p.stop()
	assert.Empty(t, p.deletes())

	p = in.start(objects...).waitHealthy(later)
	in.tenants.Unlabel(t, later)
	in.waitCount(0, []string{later}, objects...)
	in.waitKept(seen, objects...)

	in.tenants.Label(t, seen, unseen)
	for _, ns := range []string{seen, unseen} {
		p.waitHealthy(ns)
		in.assertOurs(ns, objects...)
		assert.Len(t, in.live(ns, viewer).GetOwnerReferences(), 1)
	}
	assert.Equal(t, uids, append(in.uids(seen, objects...), in.uids(unseen, objects...)...))
	assert.Equal(t, "fast", in.field(configMaps, seen, "settings", "data", "mode"))
}

func TestTurningKeepOnTakesOurOwnerReferencesOff(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	viewer := binding("ClusterRoleBinding", "$(NAMESPACE)", "view")
	in.start(viewer).waitActive(names...).stop()
	in.tenants.Unlabel(t, names[1])

	in.keep = true
	in.start(viewer).waitHealthy(names[0])
	assert.Empty(t, in.live(names[0], viewer).GetOwnerReferences())
	in.waitKept(names[1], viewer)
}

func TestManifestThatSaysKeepIsReleasedWhereItWouldBeDeleted(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 4)
	seen, deleted, unseen, staying := names[0], names[1], names[2], names[3]
	kept := allSteered([]string{settings, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")}, `keep: "true"`)
	p := in.start(append(kept, account)...).waitActive(names...)
	in.tenants.Unlabel(t, seen)
	in.tenants.Delete(t, deleted)
	in.waitKept(seen, kept...)
	in.waitKept(deleted, kept[1])
	in.waitHas(false, accounts, seen, "runner")
	p.stop()

	in.tenants.Unlabel(t, unseen)
	in.start(account)
	in.waitKept(unseen, kept...)
	in.waitKept(staying, kept...)
}

func TestTenantCannotKeepAnObjectByAnnotatingIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	viewer := binding("RoleBinding", "viewer", "view")
	in.start(viewer).waitHealthy(ns)
	in.edit(ns, viewer, `{metadata: {annotations: {tenantry.io/keep: "true"}}}`)
	in.tenants.Unlabel(t, ns)
	in.waitHas(false, bindings, ns, "viewer")
}

func TestTenantCannotKeepAnObjectByLabellingIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	viewer := binding("RoleBinding", "viewer", "view")
	p := in.start(viewer).waitHealthy(ns)
	in.edit(ns, viewer, `{metadata: {labels: {`+keptLabel+`: `+in.name+`}}}`)
	in.waitValue(nil, ns, viewer, "metadata", "labels", keptLabel)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.False(t, in.has(bindings, ns, "viewer"))
}
