package dispatch

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second

	retriesPerSecond = 100
	retryBurst       = 400
)

// Backoff is the wait after the given number of failures in a row: 100 ms
// doubling to 10 s, less up to a quarter so that retries drift apart.
func Backoff(failures int) time.Duration {
	d := min(firstRetry<<min(max(failures, 1)-1, 7), lastRetry)
	return d - rand.N(d/4)
}

// Budget bounds the rate of retries over all tenants, so that a fault which
// hits thousands of them does not turn into a flood of requests.
type Budget struct {
	limiter *rate.Limiter
}

// NewBudget returns a full budget.
func NewBudget() *Budget { return &Budget{rate.NewLimiter(retriesPerSecond, retryBurst)} }

// Delay books one retry and returns how long it must wait.
func (b *Budget) Delay(failures int) time.Duration {
	return max(Backoff(failures), b.limiter.Reserve().Delay())
}

// Sleep waits for d and reports whether ctx outlasted it.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
