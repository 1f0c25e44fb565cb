package provision_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const contested = "Not pruning or recreating"

// transitions waits until each tenant's condition is True, and returns the versions of their Namespaces.
func (in *install) transitions(names []string) (versions []string) {
	in.t.Helper()
	for _, name := range names {
		var ns *corev1.Namespace
		clustertest.Eventually(in.t, name+" has a True condition", func() bool {
			var err error
			ns, err = in.env.Admin.CoreV1().Namespaces().Get(in.t.Context(), name, metav1.GetOptions{})
			require.NoError(in.t, err)
			return len(ns.Status.Conditions) == 1 && ns.Status.Conditions[0].Status == corev1.ConditionTrue
		})
		versions = append(versions, ns.ResourceVersion)
	}
	return versions
}

func (in *install) waitShared(names []string, a, b *process) {
	in.t.Helper()
	clustertest.Eventually(in.t, "each replica has its share", func() bool {
		ofA, ofB := len(a.activeOf(names)), len(b.activeOf(names))
		return ofA > 0 && ofB > 0 && ofA+ofB == len(names)
	})
}

func TestRolloutWithALateRestartChangesNoConditionAndPrunesOnlyAtItsEnd(t *testing.T) {
	in := newInstall(t)
	in.coordinate, in.conditions = true, true
	names := in.tenants.Create(t, 24)
	older := in.start(account, secret).waitActive(names...)
	before := in.transitions(names)

	newer := in.start(account, settings)
	in.waitShared(names, older, newer)
	second := in.start(account, settings) // has no shard, and keeps the new config alive
	clustertest.Eventually(t, "the other new replica is on record", func() bool { _, r := in.record(); return len(r.Processes) == 3 })
	second.stop()
	late := in.start(account, secret)
	late.waitLog(contested)
	older.stop()
	in.waitShared(names, late, newer)
	for _, p := range []*process{older, newer, late} {
		assert.Empty(t, p.deletes())
	}

	late.stop()
	in.waitCount(len(names), names, settings)
	in.waitCount(0, names, secret)
	assert.Equal(t, before, in.transitions(names))
	assert.Empty(t, late.deletes())
}

func TestProcessThatNeverGetsReadyChangesNothingForTheOthers(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	healthy := in.start(account).waitActive(ns)
	before, _ := in.record()
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Path == "/api/v1/configmaps" {
			<-r.Context().Done()
		}
		return next.RoundTrip(r)
	}
	for range 2 {
		p := in.start(settings)
		p.waitLog("until this one is ready")
		in.delete(accounts, ns, "runner")
		in.waitHas(true, accounts, ns, "runner")
		p.stop()
		assert.Empty(t, p.requests.Requests(apirecord.Request.IsWrite))
	}
	after, _ := in.record()
	assert.Equal(t, before, after)
	assert.Empty(t, healthy.logLines(contested))
}

func TestSlowOutageIsNotTakenForTheOtherProcessesSilence(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var away atomic.Bool
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if away.Load() {
			return nil, errors.New("connection refused")
		}
		return next.RoundTrip(r)
	}
	older := in.start(account).waitActive(ns)
	in.start(account, settings)
	older.waitLog(superseded)
	in.waitHas(true, configMaps, ns, "settings")

	away.Store(true)
	dispatch.Sleep(context.Background(), policy.AbandonedAfter) // the outage
	older.requests.Reset()
	away.Store(false)
	clustertest.Eventually(t, "the older has looked three times", func() bool {
		return older.requests.Count(apirecord.Verb("get"), apirecord.Namespace(in.home), apirecord.Status(http.StatusOK)) >= 3
	})
	assert.Empty(t, older.writes())
	assert.Empty(t, older.logLines("Provisioning in full again"))
}

func TestUpdateWritesOnceForEachChangeAndFollowsNewAnnotations(t *testing.T) {
	in := newInstall(t)
	in.updatable, in.conditions = true, true
	names := in.tenants.Create(t, 3)
	p := in.start(account, settings, secret).waitActive(names...)
	before := in.transitions(names)
	p.requests.Reset()

	noted := strings.Replace(settings, "fast", `"$(annotation:note:-none)"`, 1)
	require.NoError(t, p.live.Update(in.options(in.configure([]string{account, noted, worker})), in.selector, nil))
	in.waitCount(0, names, secret)
	for _, ns := range names {
		in.waitValue("none", ns, settings, "data", "mode")
	}
	assert.Equal(t, before, in.transitions(names))
	assert.Len(t, p.writes(), 3*len(names))
	in.describe(names[0], `{annotations: {note: x}}`)
	in.waitValue("x", names[0], settings, "data", "mode")

	assert.ErrorContains(t, p.live.Update(in.options(in.configure([]string{account})), "a b", nil), "bad selector")
	assert.ErrorContains(t, p.live.Update(in.options(in.configure([]string{account})), "", names), "needs a restart")
	in.delete(configMaps, names[1], "settings")
	in.waitHas(true, configMaps, names[1], "settings")
}

func TestUpdateOfTheSelectorIsHeldAsAtAStart(t *testing.T) {
	in := newInstall(t)
	in.updatable = true
	names, listed := in.tenants.Create(t, 6), in.tenants.CreateOthers(t, 1)
	p := in.start(account).waitActive(names...)
	require.NoError(t, p.live.Update(in.options(in.configure([]string{account})), in.name+"=mistyped", listed))
	p.waitActive(listed...).waitHeld(6)
	require.NoError(t, p.live.Update(in.options(in.configure([]string{account})), in.selector, nil))
	p.waitActive(names...).waitHeld(0)
	in.waitCount(0, listed, account)
	assert.Len(t, p.deletes(), 1)
}
