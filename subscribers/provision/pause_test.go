package provision_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	pause  = `{annotations: {tenantry.io/paused: an incident}}`
	resume = `{annotations: {tenantry.io/paused: null}}`
)

func (p *process) waitPaused(want int) {
	p.t.Helper()
	clustertest.EventuallyEqual(p.t, want, func() int { return p.gauge("tenantry_provision_paused_tenants") })
}

func TestPauseStopsRepairsUpdatesAndPrunesInOneTenant(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	ns, other := names[0], names[1]
	p := in.start(settings, account, secret).waitActive(names...)
	in.describe(ns, pause)
	p.waitPaused(1)
	p.waitHealthy(ns).requests.Reset()
	in.delete(accounts, ns, "runner")
	p.waitReport(ns, "an incident")
	p.stop()
	assert.Empty(t, p.writes())

	next := []string{strings.Replace(settings, "fast", "slow", 1), account}
	for _, change := range in.previewOf(next...).Changes {
		assert.Equal(t, change.Namespace == ns, strings.Contains(change.Held, "paused"), "%+v", change)
	}
	p = in.start(next...).waitHealthy(other)
	p.waitReport(ns, "tenantry resume")
	assert.Empty(t, p.writes(apirecord.Namespace(ns)))

	in.describe(ns, resume)
	p.waitHealthy(ns).waitPaused(0)
	assert.Equal(t, "slow", in.value(ns, settings, "data", "mode"))
	assert.Equal(t, 1, in.count([]string{ns}, account, secret))
}

func TestPauseStopsALeaveHoweverItIsNoticed(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	together, unseen := names[0], names[1]
	p := in.start(account).waitActive(names...)
	for key := range in.tenants.Labels {
		in.describe(together, `{labels: {`+key+`: null}, annotations: {tenantry.io/paused: ""}}`)
	}
	p.waitRemoved(together)
	p.stop()
	in.describe(unseen, pause)
	in.tenants.Unlabel(t, unseen)

	p = in.start(account)
	p.waitPaused(2)
	require.Equal(t, 2, in.count(names, account))
	for _, ns := range names {
		in.describe(ns, resume)
	}
	in.waitCount(0, names, account)
	p.waitPaused(0)
}

func TestPauseIsNotHonouredOnAnObject(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(settings).waitHealthy(ns)
	in.edit(ns, settings, `{metadata: `+pause+`, data: {mode: theirs}}`)
	in.waitValue("fast", ns, settings, "data", "mode")
}

func TestRepairIsLoggedAndRaisesAnEventWithNoValue(t *testing.T) {
	in := newInstall(t)
	in.conditions = true
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(password("hunter-one"), account).waitHealthy(ns)
	require.Empty(t, p.logLines("Repaired"))
	in.edit(ns, login(""), `{stringData: {password: hunter-two}}`)
	in.delete(accounts, ns, "runner")

	var messages []string
	clustertest.Eventually(t, "there are two Events", func() bool {
		events, err := in.env.Admin.CoreV1().Events(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Repaired,involvedObject.name=" + ns})
		require.NoError(t, err)
		messages = nil
		for _, event := range events.Items {
			messages = append(messages, event.Message)
		}
		return len(messages) == 2
	})
	assert.ElementsMatch(t, []string{
		`Secret login was changed by "kubectl-edit", and has been repaired: data.password`, "ServiceAccount runner was deleted, and has been created again",
	}, messages)
	assert.Len(t, p.logLines(`"msg"="Repaired"`), 2)
	assert.NotContains(t, p.logged(), "hunter")
}
