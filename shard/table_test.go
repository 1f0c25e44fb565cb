package shard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
)

// Replicas of different versions must agree on placement, so these are XXH64's
// published digests and not whatever the code computes.
func TestPlacementIsXXHashModShards(t *testing.T) {
	for name, digest := range map[string]uint64{"": 0xef46db3751d8e999, "a": 0xd24ec4f1a98c6e5b, "asdf": 0x415872f599cea71e} {
		for _, shards := range []int{1, 7, 16, 1024} {
			assert.Equal(t, int(digest%uint64(shards)), Of(name, shards), "%q on %d shards", name, shards)
		}
	}
}

func status(t *testing.T, table *Table, name string) TenantStatus {
	t.Helper()
	synctest.Wait()
	s, ok := table.Status(name)
	require.True(t, ok, "%s is not a tenant", name)
	return s
}

func TestFailingStartBacksOffAndIsStuckAfterFive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := subscriber("p"), &script{err: errFault}
		p.Start = start.call
		table := oneWorker(t, p)
		table.Want(Namespace{Name: "a"})
		for synctest.Wait(); len(start.times()) < 10; pass(50 * time.Millisecond) {
			s := status(t, table, "a")
			require.Equal(t, Failed, s.Phase)
			require.Equal(t, len(start.times()) >= 5, s.Stuck)
		}
		times, want := start.times(), 100*time.Millisecond
		for i := range 9 {
			gap := times[i+1].Sub(times[i])
			assert.True(t, gap <= want && gap >= want*3/4, "retry %d came after %s, not about %s", i+1, gap, want)
			want = min(2*want, 10*time.Second)
		}
		start.answer(nil)
		pass(10 * time.Second)
		assert.True(t, table.Active("a"))
		assert.False(t, status(t, table, "a").Stuck)
	})
}

func TestPermanentFailureWaitsForTheNamespaceToChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := subscriber("p"), &script{err: part.Permanent(errFault)}
		p.Start = start.call
		table := oneWorker(t, p)
		table.Want(Namespace{Name: "a"})
		pass(time.Hour)
		assert.Len(t, start.times(), 1)
		table.Want(Namespace{Name: "a", Annotations: 1})
		pass(time.Hour)
		assert.Len(t, start.times(), 2)
		pass(never)
		assert.Len(t, start.times(), 3, "a resync tries again too")
	})
}

func TestPokeDuringAPermanentFailureIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, resync := subscriber("p"), &script{err: part.Permanent(errFault)}
		p.Resync = func(ctx context.Context, tenant part.Tenant) error {
			defer time.Sleep(time.Second)
			return resync.call(ctx, tenant)
		}
		table := oneWorker(t, p)
		table.Want(Namespace{Name: "a"})
		for range 2 {
			synctest.Wait()
			table.Poke("a", p)
		}
		pass(time.Minute)
		assert.Len(t, resync.times(), 2)
		assert.True(t, status(t, table, "a").Degraded)
		assert.True(t, table.Active("a"))
	})
}

func TestRelabellingResyncsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, resync := subscriber("p"), &script{}
		p.Resync = resync.call
		table := oneWorker(t, p)
		for _, ns := range []Namespace{{Name: "a"}, {Name: "a", Annotations: 1}, {Name: "a", Labels: map[string]string{"k": "v"}}} {
			table.Want(ns)
			synctest.Wait()
			assert.Len(t, resync.times(), len(ns.Labels))
		}
	})
}

func TestFailingStopIsRetriedByReason(t *testing.T) {
	for reason, tries := range map[part.Reason]int{part.Deleted: 5, part.Moved: 1, part.Shutdown: 1, part.Deselected: 0} {
		t.Run(string(reason), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, stop := subscriber("p"), &script{err: errFault}
				p.Stop = stop.stop
				table := oneWorker(t, p)
				table.Want(Namespace{Name: "a"})
				synctest.Wait()
				if tries == 1 {
					table.Release(0, reason, time.Now().Add(drainTimeout))
				} else {
					table.Drop("a", reason)
				}
				pass(time.Hour)
				if reason == part.Deselected {
					assert.Greater(t, len(stop.times()), 360)
					assert.Equal(t, Deregistering, status(t, table, "a").Phase)
					stop.answer(nil)
					pass(10 * time.Second)
				} else {
					assert.Len(t, stop.times(), tries)
				}
				assert.Empty(t, table.Members())
			})
		})
	}
}

func TestBlockedCallGivesUpItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, unblock := subscriber("p"), make(chan struct{})
		p.Timeout = time.Second
		p.Start = func(_ context.Context, tenant part.Tenant) error {
			if tenant.Name == "blocked" {
				<-unblock
			}
			return nil
		}
		table := oneWorker(t, p)
		table.Want(Namespace{Name: "blocked"})
		table.Want(Namespace{Name: "other"})
		pass(time.Second)
		assert.False(t, table.Active("other"))
		pass(time.Second)
		assert.True(t, table.Active("other"))
		assert.True(t, status(t, table, "blocked").Stuck)
		assert.Equal(t, []leak.Entry{{Tenant: "blocked", Owner: "p", Kind: leak.Calls, Count: 1, Overdue: true}}, table.Entries())
		close(unblock)
		assert.Equal(t, Active, status(t, table, "blocked").Phase)
	})
}

func TestGoroutineThatOverstaysIsNamedAndDelaysRemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stop, unblock := subscriber("p"), &script{}, make(chan struct{})
		p.Stop = stop.stop
		p.Start = func(_ context.Context, tenant part.Tenant) error {
			tenant.Work.Go(func(context.Context) { <-unblock })
			return nil
		}
		table := oneWorker(t, p)
		table.Want(Namespace{Name: "a"})
		synctest.Wait()
		table.Drop("a", part.Deselected)
		pass(time.Minute)
		assert.Len(t, stop.times(), 1)
		assert.Equal(t, []leak.Entry{{Tenant: "a", Owner: "p", Kind: leak.Goroutines, Count: 1, Overdue: true}}, table.Entries())
		close(unblock)
		synctest.Wait()
		assert.Empty(t, table.Members())
	})
}

func TestAwaitWaitsForSlowTenantsButNotForBadOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow := subscriber("quick"), subscriber("slow")
		slow.Start = func(_ context.Context, tenant part.Tenant) error {
			if tenant.Name == "bad" {
				return errFault
			}
			time.Sleep(5 * time.Second)
			return nil
		}
		table := oneWorker(t, quick, slow)
		table.Want(Namespace{Name: "bad"})
		table.Want(Namespace{Name: "missing", Missing: true})
		table.Want(Namespace{Name: "slow"})
		began := time.Now()
		require.True(t, table.Await(t.Context(), quick))
		assert.Zero(t, time.Since(began))
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.False(t, table.Await(impatient, nil))
		require.True(t, table.Await(t.Context(), nil))
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.NotEmpty(t, status(t, table, "missing").Waiting)
	})
}

func TestReleaseWaitsForHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := oneWorker(t)
		ctx, done, ok := table.Retain("a")
		require.True(t, ok)
		drained := table.Release(0, part.Moved, time.Now().Add(drainTimeout))
		assert.Error(t, ctx.Err())
		assert.False(t, closed(drained))
		done()
		assert.True(t, closed(drained))
		_, _, ok = table.Retain("a")
		assert.False(t, ok)
	})
}
