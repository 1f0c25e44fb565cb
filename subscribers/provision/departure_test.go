package provision_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// leaveOneByOne lets each leave end before the next begins.
func (in *install) leaveOneByOne(p *process, namespaces ...string) {
	in.t.Helper()
	for _, ns := range namespaces {
		in.tenants.Unlabel(in.t, ns)
		p.waitRemoved(ns)
	}
}

// waitLeftAndHeld waits until that many of the leavers have their one object, and the gauge shows them all.
func (in *install) waitLeftAndHeld(want int, p *process, leavers []string) {
	in.t.Helper()
	clustertest.EventuallyNoError(in.t, func() error {
		held, left := p.held(), in.count(leavers, account)
		require.GreaterOrEqual(in.t, left, want, "objects were deleted that should be held")
		if left != want || held != want {
			return fmt.Errorf("%d objects are left and %d are held, want %d", left, held, want)
		}
		return nil
	})
}

func TestTenantsThatLeaveOneByOneAreHeldAfterTheFirstFew(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ tenants, leavers, maxDeletes, held int }{
		"five of five":                 {tenants: 5, leavers: 5},
		"more than five":               {tenants: 10, leavers: 8, held: 3},
		"more than a fifth":            {tenants: 30, leavers: 30, held: 24},
		"beside a generous maxDeletes": {tenants: 8, leavers: 8, maxDeletes: 1000, held: 3},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			in.maxDeletes = c.maxDeletes
			names := in.tenants.Create(t, c.tenants)
			leavers := names[:c.leavers]
			p := in.start(account).waitActive(names...)
			in.leaveOneByOne(p, leavers...)
			in.waitLeftAndHeld(c.held, p, leavers)
			assert.Zero(t, in.count(leavers[:c.leavers-c.held], account), "the first to leave are not held")
		})
	}
}

func TestLabelStrippedFromAllTenantsIsHeldUntilItIsBack(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 30)
	p := in.start(account).waitActive(names...)
	in.tenants.Unlabel(t, names...)
	p.waitRemoved(names...)
	var held int
	clustertest.Eventually(t, "the gauge shows every object that is left", func() bool {
		held = p.held()
		return held == in.count(names, account)
	})
	require.GreaterOrEqual(t, held, 24, "at most a fifth lose their objects")
	p.waitLog(holding)
	p.stop()

	p = in.start(account)
	in.waitLeftAndHeld(held, p, names)
	in.tenants.Label(t, names...)
	p.waitActive(names...).waitHeld(0)
	in.waitCount(len(names), names, account)
	assert.Empty(t, p.deletes())
}

func TestDepartureThatIsKnownAtOnceIsHeldWhole(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ tenants, leavers, held int }{
		"five of six":       {tenants: 6, leavers: 5},
		"a fifth":           {tenants: 30, leavers: 6},
		"more than a fifth": {tenants: 29, leavers: 6, held: 6},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			names := in.tenants.Create(t, c.tenants)
			in.start(account).waitActive(names...).stop()
			in.tenants.Unlabel(t, names[:c.leavers]...)
			in.waitLeftAndHeld(c.held, in.start(account), names[:c.leavers])
		})
	}
}

func TestDeletedNamespacesAreNoDeparture(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 8)
	deleted, leavers := names[:3], names[3:]
	p := in.start(account).waitActive(names...)
	for _, ns := range deleted {
		require.NoError(t, in.env.Admin.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	}
	p.waitRemoved(deleted...)
	in.leaveOneByOne(p, leavers...)
	in.waitLeftAndHeld(0, p, leavers)
}

func TestTenantsThatAreBackAreNoDeparture(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 10)
	back, leavers := names[:5], names[5:]
	p := in.start(account).waitActive(names...)
	in.leaveOneByOne(p, back...)
	in.tenants.Label(t, back...)
	p.waitActive(back...)
	in.leaveOneByOne(p, leavers...)
	in.waitLeftAndHeld(0, p, leavers)
}

func TestForceSweepLiftsTheHoldOnADeparture(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 14)
	first, later := names[:7], names[7:]
	p := in.start(account).waitActive(names...)
	in.leaveOneByOne(p, first...)
	in.waitLeftAndHeld(2, p, first)
	p.stop()

	in.force = true
	p = in.start(account).waitActive(later...)
	in.waitCount(0, first, account)
	in.leaveOneByOne(p, later...)
	in.waitLeftAndHeld(0, p, names)
}

// waysToBeHeld each return the namespaces in which one deletion is held, and leave no process running.
var waysToBeHeld = map[string]func(in *install) (held []string){
	"past maxDeletes": func(in *install) []string {
		in.maxDeletes = 1
		names := in.tenants.Create(in.t, 4)
		p := in.start(account).waitActive(names...)
		in.leaveOneByOne(p, names[:3]...)
		in.waitLeftAndHeld(2, p, names[:3])
		p.stop()
		return names[1:3]
	},
	// Too few are left for a count of them to show that they were part of a mass departure.
	"the last of a departure": func(in *install) []string {
		names := in.tenants.Create(in.t, 8)
		p := in.start(account).waitActive(names...)
		in.leaveOneByOne(p, names[:7]...)
		in.waitLeftAndHeld(2, p, names[:7])
		p.stop()
		return names[5:7]
	},
	"another selector": func(in *install) []string {
		names, others := in.tenants.Create(in.t, 6), in.env.Tenants(in.t)
		in.start(account).waitActive(names...).stop()
		in.selector = others.Selector
		chosen := others.Create(in.t, 6)
		p := in.start(account).waitActive(chosen...)
		in.waitLeftAndHeld(6, p, names)
		p.stop()
		return names
	},
}

func TestDeletionsStayHeldWhenTheRecordIsLost(t *testing.T) {
	t.Parallel()
	for name, hold := range waysToBeHeld {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			held := hold(in)
			in.delete(configMaps, in.home, in.name+"-provisioned-kinds")

			// The second start finds the record that the first has made.
			for range 2 {
				p := in.start(account)
				in.waitLeftAndHeld(len(held), p, held)
				p.stop()
				require.Empty(t, p.deletes())
			}
		})
	}
}

// storeApproval writes an approval into the record as an editor would, whatever the count.
func (in *install) storeApproval(namespaces []string, count int) {
	in.t.Helper()
	client := in.env.Admin.CoreV1().ConfigMaps(in.home)
	stored, err := client.Get(in.t.Context(), in.name+"-provisioned-kinds", metav1.GetOptions{})
	require.NoError(in.t, err)
	var state map[string]any
	require.NoError(in.t, json.Unmarshal([]byte(stored.Data["state"]), &state))
	approved := map[string]int{}
	for _, ns := range namespaces {
		approved[ns] = count
	}
	state["approved"], state["approvedAt"] = approved, time.Now().UTC()
	data, err := json.Marshal(state)
	require.NoError(in.t, err)
	stored.Data["state"] = string(data)
	_, err = client.Update(in.t.Context(), stored, metav1.UpdateOptions{})
	require.NoError(in.t, err)
}

func TestRecordWithANegativeApprovalIsReportedAndAllowsNothing(t *testing.T) {
	t.Parallel()
	for name, hold := range waysToBeHeld {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			held := hold(in)
			in.storeApproval(held, -1)

			p := in.start(account)
			p.waitLog("Cannot keep the record")
			in.waitLeftAndHeld(len(held), p, held)
			p.stop()
			assert.Empty(t, p.deletes())
		})
	}
}
