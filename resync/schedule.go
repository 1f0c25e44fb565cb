// Package resync spreads periodic work over time, and bounds the loads that are
// in flight. Programs use it through package tenantry.
//
// This is the engine, which may change in any release. No program needs to import it.
package resync

import (
	"math/bits"
	"math/rand/v2"
	"time"
)

// Next returns a tenant's first resync after now. The hash of its name fixes
// its offset in the period, whenever it joined and across restarts, and a
// hundredth of the period in jitter keeps processes out of step.
func Next(hash uint64, period time.Duration, now time.Time) time.Time {
	// The high bits set the offset, since the low bits choose the shard.
	offset, _ := bits.Mul64(hash, uint64(period))
	elapsed := (time.Duration(now.UnixNano()) - time.Duration(offset)) % period
	if elapsed < 0 {
		elapsed += period
	}
	return now.Add(period - elapsed + rand.N(period/100+1))
}
