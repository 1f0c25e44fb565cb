package policy_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// reread returns what a restart would find of r.
func reread(r *policy.Record) *policy.Record {
	data := map[string]string{}
	r.Store(data)
	parsed, err := policy.ParseRecord(data)
	if err != nil {
		panic(err)
	}
	return parsed
}

func admit(g policy.Guard, r *policy.Record, req policy.Request, now time.Time) (granted int, hold policy.Hold) {
	v := g.Admit(r, req, policy.Census{}, now)
	return v.Granted, v.Hold
}

var (
	epoch     = time.Date(2026, time.January, 5, 9, 0, 30, 0, time.UTC)
	anyTenant = rapid.SampledFrom([]string{"one", "two"})
	anyWait   = rapid.SampledFrom([]time.Duration{5 * time.Second, 5 * time.Minute, 59 * time.Minute, 61 * time.Minute})
)

// A ledger is the test's own account of what may be deleted.
type ledger struct {
	approved   map[string]int
	approvedAt time.Time
	counted    []time.Time // the deletes that were made with no approval
}

func (l *ledger) noteApproval(held map[string]policy.Hold, now time.Time) {
	if len(held) == 0 {
		return
	}
	if now.Sub(l.approvedAt) >= time.Hour {
		l.approved = map[string]int{}
	}
	l.approvedAt = now
	for name, hold := range held {
		l.approved[name] += hold.Count
	}
}

func (l *ledger) checkBudget(t *rapid.T, tenant string, limit int, now time.Time) {
	if l.approved[tenant] > 0 && now.Sub(l.approvedAt) < time.Hour {
		l.approved[tenant]--
	} else if limit != 0 {
		l.counted = append(slices.DeleteFunc(l.counted, func(at time.Time) bool { return now.Sub(at) > time.Hour }), now)
		require.LessOrEqual(t, len(l.counted), limit, "deletes in one hour with no approval")
	}
}

// started returns the guard of a new process, which has put its config on record.
func started(r *policy.Record, config policy.Config, now time.Time) policy.Guard {
	policy.Claim{}.Next(r, config, now)
	return policy.Guard{Config: config, Manifests: []string{"a"}}
}

func TestGateNeverPassesTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var account ledger
		r, now := &policy.Record{}, epoch
		anyConfig := rapid.Custom(func(t *rapid.T) policy.Config {
			return policy.Config{Objects: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "objects"), MaxDeletes: rapid.SampledFrom([]int{5, 8, 2, -1}).Draw(t, "limit")}
		})
		guard := started(r, anyConfig.Draw(t, "config"), now)
		ask := func(t *rapid.T) {
			req := policy.Request{Namespace: anyTenant.Draw(t, "tenant"), Ready: rapid.IntRange(0, 6).Draw(t, "ready"), Later: rapid.IntRange(0, 2).Draw(t, "later")}
			waiting, approved := len(r.Held) > 0, account.approved[req.Namespace]
			granted, hold := admit(guard, r, req, now)
			require.LessOrEqual(t, granted, req.Ready)
			if granted < req.Ready {
				require.Equal(t, policy.Hold{Count: req.Ready + req.Later - granted, Cause: policy.OverBudget}, hold)
			}
			require.Equal(t, hold, r.Held[req.Namespace])
			if waiting {
				require.LessOrEqual(t, granted, approved, "while something is held, only an approval lets deletes through")
			}
			for range granted {
				account.checkBudget(t, req.Namespace, guard.Config.MaxDeletes, now)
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
				if config.Objects != guard.Config.Objects {
					clear(account.approved)
				}
				guard = started(r, config, now)
			},
		})
	})
}

func TestBudgetReturnsAfterAnHourAndNoSooner(t *testing.T) {
	for wait, want := range map[time.Duration]int{time.Hour - time.Second: 0, time.Hour + time.Minute: 3} {
		r, req := &policy.Record{}, policy.Request{Namespace: "one", Ready: 3}
		guard := started(r, policy.Config{MaxDeletes: 3}, epoch)
		granted, _ := admit(guard, r, req, epoch)
		require.Equal(t, 3, granted)
		granted, _ = admit(guard, reread(r), req, epoch.Add(wait))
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
			r, req := &policy.Record{}, policy.Request{Namespace: "one", Ready: 10}
			started(r, policy.Config{Objects: "all", MaxDeletes: 2}, epoch)
			started(r, policy.Config{Objects: c.objects}, epoch)
			r = reread(r)
			guard := started(r, policy.Config{Objects: c.objects}, epoch.Add(c.after))
			granted, _ := admit(guard, r, req, epoch.Add(c.after))
			require.Equal(t, c.granted, granted)

			req.Ready -= granted
			granted, _ = admit(guard, reread(r), req, epoch.Add(24*time.Hour))
			require.Zero(t, granted, "what was held stays held when the limit ends")
		})
	}
}

func TestRecordFitsInAConfigMapHoweverMuchIsHeld(t *testing.T) {
	const namespaces = 12000
	nameOf := func(i int) string { return fmt.Sprintf("%063d", i) }
	r := &policy.Record{}
	guard := started(r, policy.Config{MaxDeletes: 1}, epoch)
	askAll := func(now time.Time) (total int) {
		for i := range namespaces {
			granted, hold := admit(guard, r, policy.Request{Namespace: nameOf(i), Ready: 1000}, now)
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

func TestMassDepartureIsMoreThanFiveAndMoreThanAFifth(t *testing.T) {
	for _, c := range []struct{ all, leaving, oneByOne, atOnce int }{
		{5, 5, 5, 5}, {6, 6, 5, 0}, {29, 6, 5, 0}, {30, 6, 6, 6}, {100, 20, 20, 20}, {100, 21, 20, 0}, {100, 100, 20, 0},
	} {
		strays := map[string]int{}
		for i := range c.leaving {
			strays[fmt.Sprint(i)] = 1
		}
		for known, want := range map[bool]int{false: c.oneByOne, true: c.atOnce} {
			r, granted := &policy.Record{}, 0
			guard := started(r, policy.Config{}, epoch)
			if known {
				guard.Survey(r, policy.Census{Tenants: c.all - c.leaving, Strays: strays}, epoch)
			}
			for i := range c.leaving {
				census := policy.Census{Tenants: c.all - i - 1, Strays: map[string]int{fmt.Sprint(i): 1}}
				granted += guard.Admit(r, policy.Request{Namespace: fmt.Sprint(i), Ready: 1, Left: true}, census, epoch).Granted
				r = reread(r)
			}
			require.Equal(t, want, granted, "%+v, known at once: %t", c, known)
		}
	}
}

func TestRecordWithACountThatNobodyWritesIsRefused(t *testing.T) {
	for _, state := range []string{
		`{"approved":{"ns":-1}}`, `{"approved":{"ns":9223372036854775807}}`, `{"held":{"ns":{"count":-1}}}`, `{"spent":[{"count":-5}]}`, `{"approved":{"ns":"1"}}`, `[]`, `{`,
	} {
		_, err := policy.ParseRecord(map[string]string{"kinds": "", "state": state})
		require.ErrorIs(t, err, policy.ErrNotARecord, state)
		require.ErrorContains(t, err, `its key "state"`)
	}
}

func TestBrokenRecordAllowsNotEvenWhatWasApproved(t *testing.T) {
	r := &policy.Record{Broken: true, Approved: map[string]int{"one": 1}, ApprovedAt: epoch}
	granted, hold := admit(policy.Guard{Force: true}, r, policy.Request{Namespace: "one", Ready: 1}, epoch)
	require.Zero(t, granted)
	require.Equal(t, policy.BrokenRecord, hold.Cause)
}
