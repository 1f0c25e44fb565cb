package provision

import (
	"context"
	"maps"
	"time"

	"golang.org/x/time/rate"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// The requests that are spent on troubles which turn out to last, over all tenants. A retry
// that succeeds is free, so recovery is as quick as the lifecycle's own retries.
const (
	retryRate  = 25
	retryBurst = 50
)

func newRetryBudget() *rate.Limiter { return rate.NewLimiter(retryRate, retryBurst) }

// troubles are one tenant's objects that failed, or are foreign or awaited, and when each was last tried.
type troubles struct {
	byKey map[plan.Key]plan.Trouble
	tried map[plan.Key]time.Time
	// excused says that they have had their one retry outside the budget. It keeps a tenant
	// that met a passing fault from waiting behind thousands that are denied.
	excused bool
}

// settle is plan.Settle with one trouble tried again, at most. Only if that one has ended are the others.
func (t *troubles) settle(ctx context.Context, in *plan.Input, w *writer) plan.Outcome {
	in.Postponed, in.Retried = maps.Clone(t.byKey), map[plan.Key]plan.Trouble{}
	maps.DeleteFunc(in.Postponed, func(key plan.Key, trouble plan.Trouble) bool { return !trouble.Stands(in, key) })
	probe, probing := t.longestUntried(in.Postponed)
	excused := t.excused
	if probing && w.p.retries.Tokens() <= 0 {
		probing = !excused && in.Postponed[probe].MayPass()
		excused = excused || probing
	}
	if probing {
		in.Retried[probe] = in.Postponed[probe]
		delete(in.Postponed, probe)
		w.lenient = true
	}
	outcome := plan.Settle(ctx, in, w)
	switch _, lasts := outcome.Troubles[probe]; {
	case probing && lasts:
		w.p.retries.ReserveN(time.Now(), min(w.sent, retryBurst))
	case probing && len(in.Postponed) > 0 && outcome.Err == nil:
		in.Retried, in.Postponed = in.Postponed, maps.Clone(outcome.Troubles)
		maps.DeleteFunc(in.Postponed, func(key plan.Key, _ plan.Trouble) bool { _, retried := in.Retried[key]; return retried })
		for key, trouble := range in.Retried {
			trouble.Forget(in, key)
		}
		w.lenient = false // or one kind that still hangs would take the others' time
		outcome = plan.Settle(ctx, in, w)
	}
	tried := map[plan.Key]time.Time{}
	for key := range outcome.Troubles {
		tried[key] = time.Now()
		if _, postponed := in.Postponed[key]; postponed {
			tried[key] = t.tried[key]
		}
	}
	*t = troubles{}
	if len(tried) > 0 {
		*t = troubles{outcome.Troubles, tried, excused}
	}
	return outcome
}

func (t *troubles) longestUntried(among map[plan.Key]plan.Trouble) (oldest plan.Key, found bool) {
	for key := range among {
		if !found || t.tried[key].Before(t.tried[oldest]) {
			oldest, found = key, true
		}
	}
	return oldest, found
}
