package feed

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/resync"
)

const maxRetryAfter = time.Minute

// Retry is the failure history of one load or feed. Its zero value has none.
type Retry struct {
	failures  int
	refusals  int   // in a row
	forbidden int32 // 403s in a row
	paging    paging
	stalls    int32
}

func (r *Retry) class() resync.Class {
	if r.failures == 0 {
		return resync.Join
	}
	return resync.Relist
}

func (r *Retry) patience() time.Duration { return firstPatience << min(r.stalls, 3) }

// Note records a failure, for a caller that does its own waiting.
func (r *Retry) Note(err error) {
	r.failures++
	r.refusals++
	r.forbidden++
	code := client.Code(err)
	if !client.IsRefusal(code) {
		r.refusals = 0
	}
	if code != http.StatusForbidden {
		r.forbidden = 0
	}
	if errors.Is(err, ErrStalled) {
		r.stalls++
	}
}

// Wait reports a failure and returns when it is time to try again. If an outage
// explains the failure it reports that instead, waits for the server and
// returns true.
func (e *Env) Wait(ctx context.Context, r *Retry, err error, report func(part.Health)) (outage bool) {
	if ctx.Err() != nil {
		return false
	}
	if e.Client.Outage(ctx, err, func(cause error) {
		report(part.Health{Waiting: "the API server: " + cause.Error()})
	}) {
		r.failures, r.refusals, r.forbidden = 0, 0, 0 // those of a server on its way down say nothing of the one that is back
		return true
	}
	if ctx.Err() != nil {
		return false
	}
	r.Note(err)
	report(part.Health{Err: err, Failures: r.failures, Refusals: r.refusals, Forbidden: int(r.forbidden)})
	// The gate alone bounds first retries: when every watch expires at once, the
	// budget would leave tenants stale for no gain.
	delay := dispatch.Backoff(1)
	if r.failures > 1 {
		delay = e.Budget.Delay(r.failures)
	}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok && seconds > 0 {
		asked := min(time.Duration(seconds)*time.Second, maxRetryAfter)
		delay = max(delay, asked+rand.N(asked/4))
	}
	dispatch.Sleep(ctx, delay)
	return false
}

// Refused reports whether h shows that the server will not serve a query, as
// opposed to a passing fault. One refusal is not enough: it may have come from a
// server that became ready just before the prober asked.
func Refused(h part.Health) bool { return h.Failures >= 2 && h.Refusals > 0 }
