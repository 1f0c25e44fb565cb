package dispatch

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBackoffDoublesToTenSecondsWithJitter(t *testing.T) {
	const ms = time.Millisecond
	for failures, most := range map[int]time.Duration{0: 100 * ms, 1: 100 * ms, 2: 200 * ms, 7: 6400 * ms, 8: 10000 * ms, math.MaxInt: 10000 * ms} {
		seen := map[time.Duration]bool{}
		for range 100 {
			d := Backoff(failures)
			assert.True(t, d <= most && d > most*3/4, "%s after %d failures", d, failures)
			seen[d] = true
		}
		assert.Greater(t, len(seen), 50)
	}
}

func TestBudgetSpreadsAFloodOfRetriesAndRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, perSecond := NewBudget(), map[time.Duration]int{}
		for range 5000 {
			perSecond[budget.Delay(1).Truncate(time.Second)]++
		}
		assert.InDelta(t, retryBurst+retriesPerSecond, perSecond[0], 1)
		delete(perSecond, 0)
		for second, retries := range perSecond {
			assert.LessOrEqual(t, retries, retriesPerSecond+1, "at %s", second)
		}
		time.Sleep(time.Minute)
		assert.LessOrEqual(t, budget.Delay(1), firstRetry)
	})
}

func TestSleepOfNoTimeReportsOnlyTheContext(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 { // a select between two ready cases is right half the time
		require.True(t, Sleep(t.Context(), 0))
		require.False(t, Sleep(ended, -time.Second))
	}
}
