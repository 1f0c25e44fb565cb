package provision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const holding = "Holding deletions"

// held reads the gauge of held deletions.
func (p *process) held() int { return p.gauge("tenantry_provision_held_deletions") }

func (p *process) gauge(name string) (n int) {
	p.t.Helper()
	families, err := p.metrics.Gather()
	require.NoError(p.t, err)
	for _, family := range families {
		if family.GetName() == name {
			for _, metric := range family.GetMetric() {
				n += int(metric.GetGauge().GetValue())
			}
		}
	}
	return n
}

func (p *process) waitHeld(want int) *process {
	p.t.Helper()
	clustertest.EventuallyEqual(p.t, want, p.held)
	return p
}

// assertDeletesLogged needs a process that has stopped.
func (p *process) assertDeletesLogged(want int) {
	p.t.Helper()
	lines := p.logLines(`"level"=0 "msg"="Deleted"`)
	assert.Len(p.t, lines, want)
	for _, line := range lines {
		assert.Regexp(p.t, `"reason"="[^"]`, line)
	}
}

func (in *install) record() (*corev1.ConfigMap, *policy.Record) {
	in.t.Helper()
	stored, err := in.env.Admin.CoreV1().ConfigMaps(in.home).Get(in.t.Context(), manifest.RecordName(in.name), metav1.GetOptions{})
	require.NoError(in.t, err)
	record, err := policy.ParseRecord(stored.Data)
	require.NoError(in.t, err)
	return stored, record
}

// heldOnRecord is what "tenantry status" would show.
func (in *install) heldOnRecord() (n int) {
	_, record := in.record()
	for _, hold := range record.Held {
		n += hold.Count
	}
	return n
}

// approve does what "tenantry approve" does, once the record lists that many deletions.
func (in *install) approve(deletions int) {
	in.t.Helper()
	clustertest.EventuallyEqual(in.t, deletions, in.heldOnRecord)
	require.NoError(in.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, record := in.record()
		record.Approve(time.Now())
		record.Store(stored.Data)
		_, err := in.env.Admin.CoreV1().ConfigMaps(in.home).Update(in.t.Context(), stored, metav1.UpdateOptions{})
		return err
	}))
}

func TestSelectorTurnedRoundIsHeldThroughRestartsAndOnEveryReplica(t *testing.T) {
	in := newInstall(t)
	tenants, others := in.tenants.Create(t, 6), in.tenants.CreateOthers(t, 6)
	in.start(account).waitActive(tenants...).stop()

	// The second label keeps the mistake away from the namespaces of other tests.
	scope := in.env.Tenants(t)
	scope.Label(t, slices.Concat(tenants, others)...)
	for key := range in.tenants.Labels {
		in.selector = fmt.Sprintf("%s,%s!=true", scope.Selector, key)
	}
	for range 3 {
		p := in.start(account).waitActive(others...).waitHeld(6)
		p.waitLog(holding)
		p.stop()
		require.Empty(t, p.deletes())
		assert.Len(t, p.logLines(holding), 1)
	}

	in.coordinate = true
	first := in.start(account).waitActive(others...).waitHeld(6)
	second := in.start(account)
	first.stop()
	second.waitActive(others...).waitHeld(6)
	require.Equal(t, 6, in.count(tenants, account))

	in.approve(6)
	in.waitCount(0, tenants, account)
	second.waitHeld(0)
	assert.Equal(t, 6, in.count(others, account))
}

func TestLeavesPastMaxDeletesAreHeldUntilApproved(t *testing.T) {
	in := newInstall(t)
	in.maxDeletes = 3
	names := in.tenants.Create(t, 5)
	leavers, last := names[:4], names[4]
	objects := []string{settings, account}
	p := in.start(objects...).waitActive(names...)
	in.tenants.Unlabel(t, leavers...)
	p.waitRemoved(leavers...)
	p.waitHeld(5).waitLog(holding)
	p.stop()
	require.Equal(t, 5, in.count(leavers, objects...))
	p.assertDeletesLogged(3)
	lines := p.logLines(holding)
	require.Len(t, lines, 1)
	assert.Contains(t, lines[0], "maxDeletes")
	assert.Regexp(t, strings.Join(leavers, "|"), lines[0], "it gives examples")

	in.force = true // which lifts the guards against typing mistakes, and not the budget
	p = in.start(objects...).waitHealthy(last).waitHeld(5)
	require.Empty(t, p.deletes())
	in.approve(5)
	in.waitCount(0, leavers, objects...)
	p.waitHeld(0)

	in.tenants.Unlabel(t, last)
	p.waitHeld(2).stop()
	assert.Equal(t, 2, in.count(names, objects...), "an approval covers only what was held at the time")
	p.assertDeletesLogged(5)
}

func TestHoldEndsWhenTheTenantReturns(t *testing.T) {
	in := newInstall(t)
	in.maxDeletes = 1
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(settings, secret, account).waitHealthy(ns)
	uids := in.uids(ns, account)
	in.tenants.Unlabel(t, ns)
	p.waitHeld(2).waitRemoved(ns)

	in.tenants.Label(t, ns)
	p.waitHealthy(ns).waitHeld(0)
	clustertest.EventuallyEqual(t, 0, in.heldOnRecord)
	assert.Equal(t, 3, in.count([]string{ns}, settings, secret, account))
	assert.Equal(t, uids, in.uids(ns, account))
}

func TestPrunesOfAConfigCutShortAreHeldUntilApproved(t *testing.T) {
	for name, maxDeletes := range map[string]int{"below maxDeletes": 1, "above maxDeletes": 0} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			in.maxDeletes = 1
			ns := in.tenants.Create(t, 1)[0]
			lost := []string{settings, secret, worker}
			in.start(append(lost, account)...).waitHealthy(ns).stop()

			in.maxDeletes = maxDeletes
			p := in.start(account).waitActive(ns).waitHeld(2)
			p.waitReport(ns, "tenantry approve")
			in.waitCount(2, []string{ns}, lost...)
			p.stop()

			p = in.start(account).waitActive(ns).waitHeld(2)
			p.waitReport(ns, "tenantry approve")
			require.Empty(t, p.deletes())
			in.approve(2)
			in.waitCount(0, []string{ns}, lost...)
			p.waitHealthy(ns).waitHeld(0).stop()
			p.assertDeletesLogged(2)
		})
	}
}

func TestRecreatesCountAgainstMaxDeletes(t *testing.T) {
	in := newInstall(t)
	in.maxDeletes = 1
	names := in.tenants.Create(t, 3)
	in.start(binding("RoleBinding", "runner", "view")).waitActive(names...).stop()
	roles := func() (roles []string) {
		for _, ns := range names {
			roles = append(roles, in.field(bindings, ns, "runner", "roleRef", "name"))
		}
		return slices.Sorted(slices.Values(roles))
	}

	p := in.start(binding("RoleBinding", "runner", "edit")).waitActive(names...).waitHeld(2)
	clustertest.EventuallyEqual(t, []string{"edit", "view", "view"}, roles)
	in.approve(2)
	clustertest.EventuallyEqual(t, []string{"edit", "edit", "edit"}, roles)
	p.waitHeld(0)
}

func TestReplicasShareMaxDeletes(t *testing.T) {
	in := newInstall(t)
	in.maxDeletes, in.coordinate, in.force = 5, true, true // or it would be a mass departure
	names := in.tenants.Create(t, 24)
	first, second := in.start(account), in.start(account)
	clustertest.Eventually(t, "each replica has its share", func() bool {
		a, b := len(first.activeOf(names)), len(second.activeOf(names))
		return a > 0 && b > 0 && a+b == len(names)
	})

	in.tenants.Unlabel(t, names...)
	first.waitRemoved(names...)
	second.waitRemoved(names...)
	clustertest.EventuallyEqual(t, 19, func() int { return first.held() + second.held() })
	assert.Equal(t, 19, in.count(names, account))
	in.approve(19)
	in.waitCount(0, names, account)
}
