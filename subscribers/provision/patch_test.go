package provision_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func defaultAccount(pullSecrets string) string {
	return `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, imagePullSecrets: [` + pullSecrets + `]}`
}

func pulling(name string) string { return steered(defaultAccount("{name: "+name+"}"), "mode: patch") }

func (in *install) waitPulls(ns string, want ...string) {
	in.t.Helper()
	clustertest.EventuallyEqual(in.t, fmt.Sprint(want), func() string {
		var names []any
		entries, _ := in.value(ns, defaultAccount(""), "imagePullSecrets").([]any)
		for _, entry := range entries {
			names = append(names, entry.(map[string]any)["name"])
		}
		return fmt.Sprint(names)
	})
}

func TestPatchWaitsForItsObjectAndLeavesWithOnlyItsOwn(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(pulling("ours")).waitActive(ns)
	p.waitReport(ns, "is patched once somebody has created it")
	assert.Empty(t, p.writes())

	in.create(ns, defaultAccount("{name: platform}"))
	uids := in.uids(ns, defaultAccount(""))
	in.waitPulls(ns, "platform", "ours")
	in.edit(ns, defaultAccount(""), `{imagePullSecrets: [{name: platform}, {name: team}]}`)
	in.waitPulls(ns, "platform", "team", "ours")

	// The second round begins with a list that the first has left in our name.
	for range 2 {
		in.tenants.Unlabel(t, ns)
		p.waitRemoved(ns)
		in.waitPulls(ns, "platform", "team")
		assert.Empty(t, in.live(ns, defaultAccount("")).GetLabels())
		assert.Empty(t, in.live(ns, defaultAccount("")).GetAnnotations())
		in.tenants.Label(t, ns)
		p.waitHealthy(ns)
		in.waitPulls(ns, "platform", "team", "ours")
	}
	p.stop()
	in.assertSettled(ns, pulling("ours"))

	in.start(settings).waitHealthy(ns)
	in.waitPulls(ns, "platform", "team")
	assert.Equal(t, uids, in.uids(ns, defaultAccount("")))
}

func TestEntryThatWasThereBeforeThePatchOutlastsIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.create(ns, defaultAccount("{name: shared}"))
	p := in.start(pulling("shared")).waitHealthy(ns)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	in.waitPulls(ns, "shared")
}

func TestTwoInstallsPatchOneAccount(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.create(ns, defaultAccount(""))
	other := &install{t: t, env: in.env, user: in.env.User(t), name: in.name + "-b", home: in.home, granted: map[string]bool{}, selector: in.name + "=true"}
	first, second := in.start(pulling("a")).waitHealthy(ns), other.start(pulling("b"))
	in.describe(ns, `{labels: {`+in.name+`: "true"}}`)
	second.waitHealthy(ns)
	in.waitPulls(ns, "a", "b")

	in.tenants.Unlabel(t, ns)
	first.waitRemoved(ns)
	in.waitPulls(ns, "b")
	in.describe(ns, `{labels: {`+in.name+`: null}}`)
	second.waitRemoved(ns)
	in.waitPulls(ns)
	assert.LessOrEqual(t, len(first.writes())+len(second.writes()), 6, "two each, and a conflict")
}

func TestPatchStaysUnderKeepOnLeave(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.create(ns, defaultAccount("{name: platform}"))
	in.keep = true
	p := in.start(pulling("ours")).waitHealthy(ns)
	in.tenants.Unlabel(t, ns)
	in.waitValue(nil, ns, defaultAccount(""), "metadata", "labels")
	p.stop()
	in.waitPulls(ns, "platform", "ours")

	in.tenants.Label(t, ns)
	in.start(pulling("next")).waitHealthy(ns)
	in.waitPulls(ns, "platform", "next")
}

func TestNamespaceIsPatchedRepairedAndReleased(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	seen, unseen := names[0], names[1]
	const level = "pod-security.kubernetes.io/enforce"
	patch := steered(`{apiVersion: v1, kind: Namespace, metadata: {labels: {`+level+`: baseline}}}`, "mode: patch")
	in.describe(seen, `{labels: {theirs: x}}`)
	p := in.start(patch).waitActive(names...)
	in.describe(seen, `{labels: {`+level+`: privileged}}`)
	in.waitValue("baseline", seen, ownNamespace, "metadata", "labels", level)
	p.stop()
	in.assertSettled(seen, patch)

	in.tenants.Unlabel(t, unseen)
	in.start(patch).waitHealthy(seen)
	in.tenants.Unlabel(t, seen)
	for _, ns := range names {
		in.waitValue(nil, ns, ownNamespace, "metadata", "labels", level)
		assert.NotContains(t, in.live(ns, ownNamespace).GetLabels(), manifest.PatchPrefix+in.name)
	}
	assert.Contains(t, in.live(seen, ownNamespace).GetLabels(), "theirs")
}

func TestOurObjectIsNotDeletedWhenItsManifestBecomesAPatch(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(settings).waitHealthy(ns).stop()
	p := in.start(steered(configMap("settings", "{more: x}"), "mode: patch")).waitHealthy(ns)
	in.waitKept(ns, settings)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Equal(t, map[string]any{"tenant": ns, "mode": "fast"}, in.value(ns, settings, "data"))
}
