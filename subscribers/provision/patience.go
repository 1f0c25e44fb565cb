package provision

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// A request that takes longer than slowAfter gives its worker to other tenants, as long as fewer
	// than maxYielded have. That stays well inside the queue that the server has for one account.
	slowAfter  = 250 * time.Millisecond
	maxYielded = 128
	// hungAfter is just over a webhook's default timeout. A retry gets the whole time of its call.
	hungAfter = 12 * time.Second
	// A request that fails only after slowFailure has hung too, until the server gave up on it.
	slowFailure = 3 * time.Second
)

var errHung = errors.New("the server did not answer in time; look for an admission webhook that hangs")

// patiently sends a request without letting it hold up other tenants, or this one's other kinds.
func (w *writer) patiently(ctx context.Context, key plan.Key, send func(context.Context) error) error {
	if w.hung[key.Kind] {
		return errHung
	}
	w.sent++
	if !w.lenient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hungAfter)
		defer cancel()
	}
	ctx, leave := w.p.seats.take(ctx, w.joining || w.lenient, w.yield)
	began := time.Now()
	err := send(ctx)
	switch {
	case err != nil && (errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), errHung)):
		err = errHung
	case time.Since(began) < slowFailure || client.Code(err) < http.StatusInternalServerError:
		leave(true)
		return err
	}
	leave(false)
	if w.hung == nil {
		w.hung = map[schema.GroupKind]bool{}
	}
	w.hung[key.Kind] = true
	return err
}

// yielding returns a writer for a tenant's call, and what to call when that ends.
func (p *provisioner) yielding(t tenantry.Tenant) (w *writer, done func()) {
	var once sync.Once
	var yielded bool
	w = &writer{of: factsOf(t), yield: func() {
		once.Do(func() {
			yielded = p.yielded.TryAcquire(1)
			if yielded {
				t.Yield()
			}
		})
	}}
	return w, func() {
		once.Do(func() {}) // after this, no timer yields
		if yielded {
			p.yielded.Release(1)
		}
	}
}
