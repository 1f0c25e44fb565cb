package loadtest

import (
	"math"
	"slices"
	"time"
)

type delays []time.Duration

// millis returns a quantile by nearest rank, or NaN if there are no delays.
func (d delays) millis(quantile float64) float64 {
	if len(d) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(d))[int(math.Ceil(quantile*float64(len(d))))-1].Seconds() * 1000
}
