package provision_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
)

func TestPruneWaitsUntilTheNewObjectIsOurs(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	old, renamed := networkPolicy("old", `{podSelector: {}}`), networkPolicy("renamed", `{podSelector: {}}`)
	in.start(old).waitHealthy(ns).stop()
	in.create(ns, networkPolicy("renamed", `{podSelector: {}, ingress: [{}]}`))

	p := in.start(renamed).waitActive(ns)
	p.waitReport(ns, "was not created by "+in.name)
	require.Empty(t, p.writes())

	in.delete(in.locate(ns, renamed))
	in.waitCount(0, []string{ns}, old)
	in.assertOurs(ns, renamed)
	assert.Equal(t, "patch", p.writes()[0].Verb, "the tenant was never without a policy")
}

func TestRenameThatTheOldObjectBlocksNamesItAndHoldsUpNoBinding(t *testing.T) {
	const quota = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {services: "1"}}}`
	for _, blocker := range []string{"quota", "unique value"} {
		t.Run(blocker, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			// No quota controller runs here, so the test does the counting.
			setUsed := func(used string) {
				patch := `{"status":{"hard":{"services":"1"},"used":{"services":"` + used + `"}}}`
				_, err := in.env.Admin.CoreV1().ResourceQuotas(ns).Patch(t.Context(), "q", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
				require.NoError(t, err)
			}
			var spec string
			if blocker != "quota" {
				spec = "clusterIP: " + freeClusterIP()
			}
			old, renamed := service("old-name", spec), service("new-name", spec)
			viewer := binding("RoleBinding", "viewer", "view")
			in.start(old, viewer, binding("RoleBinding", "admin", "admin"), settings).waitHealthy(ns).stop()
			if blocker == "quota" {
				in.create(ns, quota)
				setUsed("1")
				in.waitRefused("exceeded quota", func() error { return in.tryCreate(ns, renamed, metav1.DryRunAll) })
			}

			p := in.start(renamed, viewer)
			p.waitReport(ns, "old-name")
			p.waitReport(ns, "delete it by hand")
			in.waitHas(false, bindings, ns, "admin")
			require.Len(t, p.deletes(), 1)

			in.delete(in.locate(ns, old))
			if blocker == "quota" {
				setUsed("0")
			}
			p.waitHealthy(ns)
			in.assertOurs(ns, renamed)
			assert.False(t, in.has(configMaps, ns, "settings"))
		})
	}
}

var accessRights = []string{
	account, rbac("Role", "reader", "rules: ["+readPods+"]"), binding("RoleBinding", "runner", "view"),
	rbac("ClusterRole", "$(NAMESPACE)", "rules: ["+readPods+"]"), binding("ClusterRoleBinding", "$(NAMESPACE)", "view"),
}

// leaveBehindAFinalizer returns once a tenant's leave waits for the finalizer on its ConfigMap.
func (in *install) leaveBehindAFinalizer() (p *process, ns string) {
	in.t.Helper()
	ns = in.tenants.Create(in.t, 1)[0]
	p = in.start(slices.Concat(accessRights, []string{settings, secret})...).waitHealthy(ns)
	in.edit(ns, settings, `{metadata: {finalizers: [example.com/clean-up]}}`)
	in.tenants.Unlabel(in.t, ns)
	p.waitReport(ns, "finalizers")
	in.waitCount(0, []string{ns}, settings, secret)
	require.Equal(in.t, len(accessRights), in.count([]string{ns}, accessRights...))
	return p, ns
}

func TestRightsGoOnceTheOtherObjectsAreReallyGone(t *testing.T) {
	in := newInstall(t)
	p, ns := in.leaveBehindAFinalizer()
	assert.Equal(t, tenantry.PhaseDeregistering, p.Snapshot()[0].Phase)

	in.edit(ns, settings, `{metadata: {finalizers: null}}`)
	p.waitRemoved(ns)
	assert.Zero(t, in.count([]string{ns}, accessRights...))
}

func TestRightsWaitForFinalizersAfterARestartToo(t *testing.T) {
	in := newInstall(t)
	p, ns := in.leaveBehindAFinalizer()
	stray := in.tenants.Create(t, 1)[0]
	p.waitHealthy(stray).stop()
	in.tenants.Unlabel(t, stray)

	in.start(slices.Concat(accessRights, []string{settings, secret})...)
	in.waitCount(0, []string{stray}, accessRights...) // so the sweep has run
	require.Equal(t, len(accessRights), in.count([]string{ns}, accessRights...))
	in.edit(ns, settings, `{metadata: {finalizers: null}}`)
	in.waitCount(0, []string{ns}, accessRights...)
}

func TestLeaveStopsWhenTheLabelIsBack(t *testing.T) {
	in := newInstall(t)
	p, ns := in.leaveBehindAFinalizer()
	uids := in.uids(ns, accessRights...)

	in.tenants.Label(t, ns)
	in.waitHas(true, secrets, ns, "key")
	in.edit(ns, settings, `{metadata: {finalizers: null}}`)
	in.waitHas(true, configMaps, ns, "settings")
	p.waitHealthy(ns)
	assert.Equal(t, uids, in.uids(ns, accessRights...))
}

func TestTenantThatReturnsWhileADeleteIsRefusedGetsItsOtherObjects(t *testing.T) {
	const words = "this one is protected"
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.denyByPolicy(ns, "DELETE", "configmaps", words)
	objects := []string{secret, settings, strings.Replace(secret, "name: key", "name: other", 1), account}
	p := in.start(objects...).waitHealthy(ns)
	in.waitRefused(words, func() error {
		return in.env.Admin.CoreV1().ConfigMaps(ns).Delete(t.Context(), "settings", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	})

	in.tenants.Unlabel(t, ns)
	p.waitReport(ns, words)
	in.waitHas(false, secrets, ns, "key")
	in.tenants.Label(t, ns)
	p.waitHealthy(ns)
	in.assertOurs(ns, objects...)
}
