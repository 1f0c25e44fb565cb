package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// reread returns what a restart would find of r.
func reread(r *plan.Record) *plan.Record {
	data := map[string]string{}
	r.Store(data)
	return must(plan.ParseRecord(data))
}

// started returns the gate of a new process, which has put its config on record.
func started(r *plan.Record, config plan.Config, now time.Time) plan.Gate {
	plan.Claim{}.Next(r, config, now)
	return plan.Gate{Config: config}
}

func TestGateNeverPassesTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var account ledger
		r, now := &plan.Record{}, epoch
		anyConfig := rapid.Custom(func(t *rapid.T) plan.Config {
			return plan.Config{Objects: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "objects"), MaxDeletes: rapid.SampledFrom([]int{5, 8, 2, -1}).Draw(t, "limit")}
		})
		gate := started(r, anyConfig.Draw(t, "config"), now)
		ask := func(t *rapid.T) {
			req := plan.Request{Namespace: anyTenant.Draw(t, "tenant"), Ready: rapid.IntRange(0, 6).Draw(t, "ready"), Later: rapid.IntRange(0, 2).Draw(t, "later")}
			waiting, approved := len(r.Held) > 0, account.approved[req.Namespace]
			granted, hold := gate.Admit(r, req, now)
			require.LessOrEqual(t, granted, req.Ready)
			if granted < req.Ready {
				require.Equal(t, plan.Hold{Count: req.Ready + req.Later - granted, Cause: plan.OverBudget}, hold)
			}
			require.Equal(t, hold, r.Held[req.Namespace])
			if waiting {
				require.LessOrEqual(t, granted, approved, "while something is held, only an approval lets deletes through")
			}
			for range granted {
				account.checkBudget(t, req.Namespace, gate.Config.MaxDeletes, now)
			}
			if req.Ready+req.Later == 0 {
				delete(account.approved, req.Namespace)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": func(*rapid.T) { r = reread(r) }, "ask": ask, "ask again": ask,
			"approve": func(*rapid.T) { account.noteApproval(r.Approve(now), now) },
			"wait":    func(t *rapid.T) { now = now.Add(anyWait.Draw(t, "for")) },
			"restart": func(t *rapid.T) {
				config := anyConfig.Draw(t, "config")
				if config.Objects != gate.Config.Objects {
					clear(account.approved)
				}
				gate = started(r, config, now)
			},
		})
	})
}

func TestBudgetReturnsAfterAnHourAndNoSooner(t *testing.T) {
	for wait, want := range map[time.Duration]int{time.Hour - time.Second: 0, time.Hour + time.Minute: 3} {
		r, req := &plan.Record{}, plan.Request{Namespace: "one", Ready: 3}
		gate := started(r, plan.Config{MaxDeletes: 3}, epoch)
		granted, _ := gate.Admit(r, req, epoch)
		require.Equal(t, 3, granted)
		granted, _ = gate.Admit(reread(r), req, epoch.Add(wait))
		require.Equal(t, want, granted, "after %s", wait)
	}
}

func TestLimitOutlastsAConfigThatMayHaveBeenCutShort(t *testing.T) {
	for name, c := range map[string]struct {
		objects string
		after   time.Duration
		granted int
	}{
		"objects and limit are lost together": {"fewer", time.Hour - time.Second, 2},
		"an hour later":                       {"fewer", time.Hour, 10},
		"only the limit is taken out":         {"all", 0, 10},
	} {
		t.Run(name, func(t *testing.T) {
			r, req := &plan.Record{}, plan.Request{Namespace: "one", Ready: 10}
			started(r, plan.Config{Objects: "all", MaxDeletes: 2}, epoch)
			started(r, plan.Config{Objects: c.objects}, epoch)
			r = reread(r)
			gate := started(r, plan.Config{Objects: c.objects}, epoch.Add(c.after))
			granted, _ := gate.Admit(r, req, epoch.Add(c.after))
			require.Equal(t, c.granted, granted)

			req.Ready -= granted
			granted, _ = gate.Admit(reread(r), req, epoch.Add(24*time.Hour))
			require.Zero(t, granted, "what was held stays held when the limit ends")
		})
	}
}

func TestRecordFitsInAConfigMapHoweverMuchIsHeld(t *testing.T) {
	const namespaces = 12000
	nameOf := func(i int) string { return fmt.Sprintf("%063d", i) }
	r := &plan.Record{}
	gate := started(r, plan.Config{MaxDeletes: 1}, epoch)
	askAll := func(now time.Time) (total int) {
		for i := range namespaces {
			granted, hold := gate.Admit(r, plan.Request{Namespace: nameOf(i), Ready: 1000}, now)
			require.True(t, r.Settled(nameOf(i), hold), "asking again would be a loop")
			total += granted
		}
		data := map[string]string{}
		r.Store(data)
		require.Less(t, len(data["state"]), corev1.MaxSecretSize*9/10)
		return total
	}
	require.Equal(t, 1, askAll(epoch))
	require.Less(t, len(r.Held), namespaces)
	r = reread(r)
	later := epoch.Add(2 * time.Hour)
	require.Zero(t, askAll(later), "those that are not listed are held too")

	listed := len(r.Approve(later))
	require.Equal(t, listed*1000+1, askAll(later))
	require.Len(t, r.Held, namespaces-listed, "the rest wait for the next approval")
}

// halfLabelled has as many other namespaces as tenants, spread over two replicas.
func halfLabelled(t *testing.T) (w *world, right config) {
	w, right = newWorld(t), config{manifests: firstOf("ConfigMap")}
	for i := range 6 {
		w.createNamespace(fmt.Sprint("other-", i)).replica = i % 2
		tenant := w.createNamespace(fmt.Sprint("tenant-", i))
		tenant.labelled, tenant.replica = true, i%2
	}
	w.run(right)
	return w, right
}

// run restarts both replicas, and lets them work.
func (w *world) run(c config) {
	for replica := range w.replicas {
		w.start(replica, c).reconcile()
	}
}

func (w *world) provisionedTenants() (count int) {
	for name, ns := range w.namespaces {
		if ns.labelled && len(w.addresses(name)) > 0 {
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
		"until it is corrected": {func(w *world, right, _ config) { w.run(right) }, 6},
		"until it is approved":  {func(w *world, _, typo config) { w.approve(); w.run(typo) }, 0},
		"until it is forced":    {func(w *world, _, typo config) { typo.force = true; w.run(typo) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w, right := halfLabelled(t)
			typo := config{manifests: right.manifests, inverted: true}
			for range 3 {
				w.run(typo)
				w.now = w.now.Add(2 * time.Hour)
				require.Len(t, w.objects, 12)
				require.Equal(t, plan.Hold{Count: 1, Cause: plan.LargeSweep}, w.stored().Held["tenant-0"])
				require.Contains(t, w.stored().Explain(plan.LargeSweep), "6 of the 6")
			}
			c.end(w, right, typo)
			require.Equal(t, c.tenants, w.provisionedTenants())
			require.Len(t, w.objects, 6)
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
