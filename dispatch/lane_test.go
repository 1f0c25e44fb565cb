package dispatch

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type taskFunc func(*Slot)

func (f taskFunc) Run(s *Slot) { f(s) }

func newPool() *Pool { return NewPool(NewGroup(), func(float64) {}) }

func TestLaneUsesAllItsWorkersAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			workers, pool := rapid.IntRange(1, 4).Draw(t, "workers"), newPool()
			lane, finish, open := pool.Lane(workers), make(chan struct{}), 0
			defer close(finish)
			var running atomic.Int64
			for _, submit := range rapid.SliceOf(rapid.Bool()).Draw(t, "submit or finish") {
				if submit || open == 0 {
					open++
					lane.Submit(taskFunc(func(*Slot) {
						running.Add(1)
						<-finish
						running.Add(-1)
					}))
				} else {
					open--
					finish <- struct{}{}
				}
				synctest.Wait()
				queued, busy, _ := pool.Load()
				want := min(open, workers)
				require.Equal(t, []int{want, want, want, open - want}, []int{int(running.Load()), int(pool.group.running.Load()), busy, queued})
			}
		})
	})
}

func TestBusyTenantDelaysAnotherByOneTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool()
		lane, turns := pool.Lane(1), 0
		var noisy taskFunc
		noisy = func(*Slot) {
			time.Sleep(50 * time.Millisecond)
			turns++
			if turns < 400 {
				lane.Submit(noisy)
			}
		}
		lane.Submit(noisy)
		time.Sleep(time.Second + 10*time.Millisecond)
		submitted := time.Now()
		var waited time.Duration
		lane.Submit(taskFunc(func(*Slot) { waited = time.Since(submitted) }))
		require.True(t, pool.group.Wait(t.Context()))
		assert.Equal(t, 40*time.Millisecond, waited)
	})
}

func TestLaneOutlivesEveryWayThatACallCanEnd(t *testing.T) {
	for want, fn := range map[string]func(context.Context) error{
		"panic: bug":        func(context.Context) error { panic("bug") },
		"without returning": func(context.Context) error { runtime.Goexit(); return nil },
		"deadline exceeded": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		synctest.Test(t, func(t *testing.T) {
			pool := newPool()
			lane, results := pool.Lane(1), make(chan error, 2)
			for range 2 {
				lane.Submit(taskFunc(func(s *Slot) {
					ctx := NewContext(t.Context(), time.Now().Add(time.Second))
					defer ctx.Cancel()
					s.Call(ctx, time.Second, fn, func() { t.Error("overdue") }, func(err error) { results <- err })
				}))
			}
			assert.ErrorContains(t, <-results, want)
			assert.ErrorContains(t, <-results, want)
		})
	}
}

func TestCallThatReturnsAsItsWatchdogFiresKeepsTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool()
		lane := pool.Lane(1)
		var running atomic.Int64
		for range 500 {
			lane.Submit(taskFunc(func(s *Slot) {
				s.Call(t.Context(), time.Second, func(context.Context) error {
					time.Sleep(1250 * time.Millisecond)
					return nil
				}, func() {}, func(error) {})
			}))
			for range 2 {
				lane.Submit(taskFunc(func(*Slot) {
					assert.EqualValues(t, 1, running.Add(1))
					time.Sleep(time.Second)
					running.Add(-1)
				}))
			}
		}
		pool.group.Wait(t.Context())
	})
}

func TestWaitingForAGroupCanBeGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := NewGroup()
		group.Go(func() { time.Sleep(time.Minute) })
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.False(t, group.Wait(impatient))
		assert.True(t, group.Wait(t.Context()))
	})
}
