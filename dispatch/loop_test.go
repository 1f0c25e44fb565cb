package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestLoopMergesRepeatsButNotAWakeDuringAVisit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := NewLoop[string]()
		for _, key := range []string{"a", "b", "a", "c", "b"} {
			loop.Wake(key)
		}
		var visited []string
		go loop.Run(t.Context(), func(key string) time.Time {
			visited = append(visited, key)
			if len(visited) == 1 {
				loop.Wake(key)
			}
			return time.Time{}
		})
		synctest.Wait()
		assert.Equal(t, []string{"a", "b", "c", "a"}, visited)
	})
}

func TestFlushWaitsForEarlierKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop, began := NewLoop[int](), time.Now()
		go loop.Run(t.Context(), func(int) time.Time {
			time.Sleep(time.Second)
			return time.Time{}
		})
		for key := range 3 {
			loop.Wake(key)
		}
		<-loop.Flush()
		assert.Equal(t, 3*time.Second, time.Since(began))
	})
}

// Loops that armed timers for these alarms would crash the race detector.
func TestAlarmsThatAreDueRingAtOnceInManyLoops(t *testing.T) {
	const loops, rings = 8, 10_000
	synctest.Test(t, func(t *testing.T) {
		var visits atomic.Int64
		for range loops {
			loop, left := NewLoop[int](), rings
			loop.Wake(0)
			go loop.Run(t.Context(), func(int) time.Time {
				visits.Add(1)
				left--
				if left == 0 {
					return time.Time{}
				}
				return time.Now()
			})
		}
		synctest.Wait()
		assert.EqualValues(t, loops*rings, visits.Load())
	})
}

func TestOnlyAKeysLatestAlarmRingsAndOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			loop := NewLoop[int]()
			var mu sync.Mutex
			asked, due, mistimed := map[int]time.Duration{}, map[int]time.Time{}, 0
			go loop.Run(ctx, func(key int) time.Time {
				mu.Lock()
				defer mu.Unlock()
				delay, woken := asked[key]
				if !woken && !due[key].Equal(time.Now()) {
					mistimed++
				}
				delete(asked, key)
				delete(due, key)
				if delay > 0 {
					due[key] = time.Now().Add(delay)
				}
				return due[key]
			})
			for range 40 {
				key, delay := rapid.IntRange(0, 7).Draw(t, "key"), rapid.IntRange(0, 20).Draw(t, "delay")
				mu.Lock()
				asked[key] = time.Duration(delay) * time.Second
				mu.Unlock()
				loop.Wake(key)
				time.Sleep(time.Duration(rapid.IntRange(0, 3).Draw(t, "pause")) * time.Second)
				synctest.Wait()
			}
			time.Sleep(time.Minute)
			synctest.Wait()
			require.Zero(t, mistimed)
			require.Empty(t, due)
			require.Empty(t, loop.byKey)
		})
	})
}
