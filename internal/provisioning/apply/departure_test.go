package apply

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// halfLabelled has as many other namespaces as tenants, spread over two replicas.
func halfLabelled(t *testing.T) (w *world, right config) {
	w, right = newWorld(t), config{manifests: firstOf("ConfigMap")}
	for i := range 6 {
		for _, name := range []string{fmt.Sprint("other-", i), fmt.Sprint("tenant-", i)} {
			w.owners[name] = i % 2
			w.createNamespace(name)
		}
		w.setLabelled(fmt.Sprint("tenant-", i), true)
	}
	w.run(right)
	return w, right
}

// run restarts both replicas, and lets them work.
func (w *world) run(c config) {
	for replica := range w.replicas {
		w.start(replica, c).reconcile()
	}
	w.pass(tick)
}

func (w *world) provisionedTenants() (count int) {
	for name := range w.owners {
		if w.labelled(name) && len(w.kindsIn(name)) > 0 {
			count++
		}
	}
	return count
}

func TestSelectorTurnedRoundIsHeldThroughRestarts(t *testing.T) {
	for name, c := range map[string]struct {
		end     func(w *world, right, typo config)
		tenants int
	}{
		"until it is corrected": {func(w *world, right, _ config) { w.run(right); w.approve(); w.run(right) }, 6},
		"until it is approved":  {func(w *world, _, typo config) { w.approve(); w.run(typo) }, 0},
		"until it is forced":    {func(w *world, _, typo config) { typo.force = true; w.run(typo) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w, right := halfLabelled(t)
			typo := config{manifests: right.manifests, inverted: true}
			for range 3 {
				w.run(typo)
				w.now = w.now.Add(2 * time.Hour)
				require.Len(t, w.objects, len(w.owners)+12)
				require.Equal(t, policy.Hold{Count: 1, Cause: policy.MassDeparture}, w.stored().Held["tenant-0"])
				require.Contains(t, w.stored().Explain(policy.MassDeparture), "6 of the ")
			}
			c.end(w, right, typo)
			require.Equal(t, c.tenants, w.provisionedTenants())
			require.Len(t, w.objects, len(w.owners)+6)
			require.Empty(t, w.stored().Held)
		})
	}
}

func TestSelectorTurnedRoundIsHeldWhateverElseWasHeld(t *testing.T) {
	typo := config{manifests: firstOf("ConfigMap"), inverted: true}
	for name, configs := range map[string][]config{
		"after an empty config":   {{}, typo},
		"through an empty config": {typo, {inverted: true}, typo},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := halfLabelled(t)
			for _, c := range configs {
				w.run(c)
			}
			require.Equal(t, 6, w.provisionedTenants())
		})
	}
}

// crowd has that many tenants of one process.
func crowd(t *testing.T, tenants int, manifests ...string) (p *process, names []string) {
	for i := range tenants {
		names = append(names, fmt.Sprintf("t%02d", i))
	}
	p = newWorld(t, names...).start(0, config{manifests: manifests})
	p.reconcile()
	p.writes = nil
	return p, names
}

func (p *process) leaveOneByOne(pause time.Duration, names ...string) {
	for _, name := range names {
		p.now = p.now.Add(pause)
		p.setLabelled(name, false)
		p.reconcile()
	}
}

func TestDepartureIsMassiveOnlyWithinFiveMinutes(t *testing.T) {
	for pause, gone := range map[time.Duration]int{50 * time.Second: 5, 61 * time.Second: 10} {
		p, names := crowd(t, 10, firstOf("ConfigMap")...)
		p.leaveOneByOne(pause, names...)
		require.Len(t, p.writes, gone, "with one every %s", pause)
	}
}

func TestMassDepartureKeepsThePatchesOnUntilOneApproval(t *testing.T) {
	for objects, manifests := range map[int][]string{1: firstOf("Namespace"), 2: firstOf("Namespace", "ConfigMap")} {
		p, names := crowd(t, 20, manifests...)
		p.leaveOneByOne(0, names...)
		require.Len(t, p.writes, 5*objects)
		p.approve()
		p.reconcile()
		require.Len(t, p.writes, 20*objects)
		require.Empty(t, p.stored().Held)
	}
}

func TestRestartDoesNotResetTheCountOfLeavers(t *testing.T) {
	p, names := crowd(t, 10, firstOf("ConfigMap")...)
	for _, name := range names {
		p = p.start(0, p.config)
		p.leaveOneByOne(0, name)
	}
	require.Len(t, p.writes, 5)
}

func TestLostRecordHoldsPrunesAndSweepsUntilApproved(t *testing.T) {
	p, names := crowd(t, 3, firstOf("ConfigMap")...)
	p.setLabelled(names[0], false)
	p.stop(0)
	p.record = nil
	p = p.start(0, config{manifests: []string{configMap(`b}`)}})
	p.reconcile()
	p.now = p.now.Add(2 * time.Hour)
	p = p.start(0, p.config)
	p.reconcile()
	require.Equal(t, []string{"create t01/ConfigMap b", "create t02/ConfigMap b"}, p.writes)
	require.Equal(t, policy.LostRecord, p.stored().Held[names[0]].Cause)
	p.approve()
	p.reconcile()
	require.Len(t, p.writes, 5)
}

func TestRefusedDeleteUsesUpNeitherBudgetNorApproval(t *testing.T) {
	for _, limit := range []int{1, -1} {
		p := newWorld(t, "one").start(0, config{manifests: firstOf("ConfigMap"), maxDeletes: limit})
		p.reconcile()
		p.denied["ConfigMap"] = undeletable
		p.leaveOneByOne(0, "one")
		p.approve()
		p.reconcile()
		p.reconcile()
		clear(p.denied)
		p.reconcile()
		require.Empty(t, p.kindsIn("one"), "with a limit of %d", limit)
	}
}
