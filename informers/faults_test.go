package informers_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/testing/simapi"
)

var forbidden = simapi.Failure{Code: http.StatusForbidden}

func TestStalledListLosesItsSlotAndIsRetried(t *testing.T) {
	inBothScopes(t, setup{manager: tenantry.Options{MaxLoads: 1}}, func(f *fixture) {
		f.run()
		f.put("stalled", "x", "1")
		stop := f.server.Hold(lists)
		f.join("stalled")
		stop()
		f.join("next")
		pass(9 * time.Second)
		require.False(f, f.manager.Active("next"), "the only slot is taken")

		pass(2 * time.Second)
		require.Empty(f, f.server.HeldLists())
		f.requireHealthy(2)
		require.Equal(f, "1", f.value("stalled", "x"))
	})
}

func TestStalledWatchIsReopenedWithoutAList(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		f.put("a", "x", "old")
		f.run("a")
		f.server.Watches(watches)[0].Hold()
		f.put("a", "x", "new")
		pass(time.Minute)
		require.Equal(f, "old", f.value("a", "x"))

		pass(time.Minute + time.Second)
		require.Equal(f, "new", f.value("a", "x"))
		require.Len(f, f.sent(lists), 1)
	})
}

func TestIdleWatchResumesFromItsBookmark(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		f.run("a")
		putNamespace(f.server, "other", false)
		pass(4 * time.Minute)
		require.Len(f, f.sent(watches), 1, "bookmarks show that it is alive")
		f.server.Compact()
		pass(20 * time.Minute)
		require.Greater(f, len(f.sent(watches)), 2)
		require.Len(f, f.sent(lists), 1)
	})
}

func TestThrottlingIsHonouredAndNarrowsTheGate(t *testing.T) {
	inBothScopes(t, setup{manager: tenantry.Options{MaxLoads: 8}}, func(f *fixture) {
		f.run()
		stop := f.server.Fail(lists, simapi.Failure{Code: http.StatusTooManyRequests, RetryAfter: 8})
		f.join("a")
		stop()
		_, _, width := extend.Feeds(f.manager).Gate.Use()
		require.Equal(f, 4, width)

		pass(8*time.Second - time.Millisecond)
		require.Len(f, f.sent(lists.In("a")), 1)
		pass(3 * time.Second)
		f.requireHealthy(1)
	})
}

func TestOutageChangesNoPhaseAndEndsQuickly(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		tenants := numbered("tenant", 40)
		for _, name := range tenants {
			f.put(name, "x", "old")
		}
		f.handle("deletes", func(e configMapEvent) { require.False(f, e.Deleted) })
		f.run(tenants...)
		before, sent := f.manager.Snapshot(), len(f.sent(lists))+len(f.sent(watches))
		f.server.Down()
		for _, name := range tenants {
			f.put(name, "x", "new")
		}
		f.server.Compact()
		for range 5 {
			pass(time.Minute)
			f.requireHealthy(len(tenants))
			require.Equal(f, "old", f.value(tenants[0], "x"))
		}
		require.Equal(f, sent, len(f.sent(lists))+len(f.sent(watches)), "only the prober knocks")

		f.server.Up()
		pass(time.Second)
		for i, status := range f.manager.Snapshot() {
			require.Equal(f, "new", f.value(status.Name, "x"))
			require.Equal(f, before[i], status)
		}
	})
}

func TestRefusalsOfAStartingServerAreNotRevokedRights(t *testing.T) {
	simulate(t, setup{scope: tenantry.ScopeAuto}, func(f *fixture) {
		f.run("a")
		f.server.Down()
		f.server.Starting()
		for range 150 {
			pass(100 * time.Millisecond)
			f.requireHealthy(1)
		}
		f.server.Up()
		pass(time.Second)
		require.Len(f, f.server.Watches(watches.In("")), 1)
	})
}

func TestOneRefusalAfterARestartDegradesNobody(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		f.run("a")
		// A server that is shutting down sheds load first.
		stop := f.server.Fail(watches, simapi.Failure{Code: http.StatusServiceUnavailable})
		f.server.Watches(watches)[0].Cut()
		pass(200 * time.Millisecond)
		stop()
		f.server.Down()
		pass(10 * time.Second)

		stop = f.server.Fail(lists, forbidden)
		f.server.Up()
		for sent := len(f.sent(lists)); len(f.sent(lists)) == sent; {
			pass(10 * time.Millisecond)
		}
		stop()
		f.requireHealthy(1)
	})
}

func TestScopeAutoDoesNotCountOtherFaultsAsRefusals(t *testing.T) {
	simulate(t, setup{scope: tenantry.ScopeAuto}, func(f *fixture) {
		nth := func(from, to int) simapi.Match {
			return func(r simapi.Request) bool { return lists(r) && len(f.sent(lists)) >= from && len(f.sent(lists)) <= to }
		}
		f.server.Fail(nth(1, 4), simapi.Failure{Code: http.StatusServiceUnavailable})
		f.server.Fail(nth(5, 5), forbidden)
		f.run("a")
		pass(10 * time.Second)
		f.requireHealthy(1)
		require.Len(f, f.server.Watches(watches.In("")), 1)
	})
}

func TestScopeAutoFallsBackWhenItsRightsAreRevoked(t *testing.T) {
	simulate(t, setup{scope: tenantry.ScopeAuto}, func(f *fixture) {
		f.run("a")
		f.server.Fail(lists.In(""), forbidden)
		f.server.Fail(watches.In(""), forbidden)
		f.server.Watches(watches)[0].Cut()
		f.put("a", "x", "new")
		pass(10 * time.Second)
		f.requireHealthy(1)
		require.Equal(f, "new", f.value("a", "x"))
		require.Len(f, f.server.Watches(watches.In("a")), 1)
	})
}

func TestRunReturnsAtOnceDuringAnOutage(t *testing.T) {
	inBothScopes(t, setup{manager: tenantry.Options{DrainTimeout: 2 * time.Second}}, func(f *fixture) {
		f.run("a")
		f.server.Hold(lists)
		f.join("loading")
		f.server.Down()
		pass(time.Minute)
		began := time.Now()
		require.NoError(f, f.stop())
		require.Zero(f, time.Since(began))
		require.Empty(f, f.manager.Ledger())
	})
}
