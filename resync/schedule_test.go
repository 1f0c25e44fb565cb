package resync

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTenantsThatJoinTogetherResyncApart(t *testing.T) {
	const tenants, period = 5000, 30 * time.Minute
	var hundredths [100]int
	now := time.Now()
	for i := range tenants {
		wait := Next(xxhash.Sum64String(fmt.Sprintf("tenant-%04d", i)), period, now).Sub(now)
		hundredths[wait%period*100/period]++
	}
	assert.LessOrEqual(t, slices.Max(hundredths[:]), tenants*2/100)
}

func TestResyncComesOncePerPeriodAtAFixedOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hash, period := rapid.Uint64().Draw(t, "hash"), time.Duration(rapid.Int64Range(1e7, 1e14).Draw(t, "period"))
		now, jitter := time.Unix(0, rapid.Int64Range(0, 4e18).Draw(t, "now")), period/100
		first := Next(hash, period, now)
		require.True(t, first.After(now) && first.Sub(now) <= period+jitter)
		at, want := first, first
		for range 20 {
			at, want = Next(hash, period, at), want.Add(period)
			require.LessOrEqual(t, at.Sub(want).Abs(), jitter)
		}
	})
}
