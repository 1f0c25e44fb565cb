package informers_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
)

func cachedLists(r simapi.Request) bool { return lists(r) && r.Cached }

// gather has the tenants join while the only slot of the gate is taken.
func gather(f *fixture, tenants []string) {
	for _, name := range tenants {
		f.put(name, "x", name)
	}
	f.run()
	stop := f.server.Hold(lists)
	f.join(tenants...)
	stop()
}

func TestCrowdOfLoadsReadsTheServersCacheOnlyIfItIsFresh(t *testing.T) {
	tenants := numbered("tenant", 20)
	for name, c := range map[string]struct {
		server simapi.Options
		cached int
	}{
		"fresh":           {simapi.Options{}, 15}, // all but the one in the slot, and the four that waited behind few
		"stale":           {simapi.Options{StaleCache: true}, 1},
		"opaque versions": {simapi.Options{OpaqueVersions: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, setup{server: c.server, manager: tenantry.Options{MaxLoads: 1}, scope: tenantry.ScopeNamespaced}, func(f *fixture) {
				gather(f, tenants)
				f.server.HeldLists()[0].Deliver()
				synctest.Wait()
				f.requireHealthy(len(tenants))
				for _, name := range tenants {
					require.Equal(f, name, f.value(name, "x"))
				}
				require.Len(f, f.sent(cachedLists), c.cached)
			})
		})
	}
}

func TestListThatWasSentBeforeAJoinIsNoWitnessForIt(t *testing.T) {
	tenants := numbered("tenant", 20)
	simulate(t, setup{manager: tenantry.Options{MaxLoads: 1}, scope: tenantry.ScopeNamespaced}, func(f *fixture) {
		gather(f, tenants)
		defer f.server.Hold(lists.In(tenants[10]))()
		f.server.HeldLists()[0].Deliver()
		synctest.Wait()

		f.join("late", "later")
		f.server.HeldLists()[0].Deliver()
		synctest.Wait()
		require.False(f, f.sent(lists.In("late"))[0].Cached)
		require.True(f, f.sent(lists.In("later"))[0].Cached)
	})
}
