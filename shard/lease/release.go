package lease

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

// lastTries bounds a release at shutdown, or of a Lease that could not be kept.
const lastTries = 3

// release reports whether it freed the Lease. Nobody serves the shard until the Lease is
// free or expired, so a planned release is tried for that long, unless ctx ends first.
func (t *term) release(ctx context.Context, planned bool) bool {
	if expiry := t.expiry.Load(); planned && expiry != nil && ctx.Err() == nil {
		unexpired, cancel := context.WithDeadline(ctx, *expiry)
		defer cancel()
		if freed := t.free(unexpired, math.MaxInt); freed || ctx.Err() == nil {
			return freed
		}
	}
	brief, cancel := t.coordinator.lastRequest(ctx)
	defer cancel()
	return t.free(brief, lastTries)
}

func (t *term) free(ctx context.Context, tries int) bool {
	for try := 1; ; try++ {
		ours, err := t.blank(ctx)
		if err == nil {
			return ours || try > 1 // the answer to an earlier try may have been lost
		}
		if try == tries || !dispatch.Sleep(ctx, min(dispatch.Backoff(try), time.Second)) {
			return false
		}
	}
}

// blank clears the holder under an optimistic lock, so it cannot clear a successor.
func (t *term) blank(ctx context.Context) (ours bool, err error) {
	c := t.coordinator
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout())
	defer cancel()
	l, err := c.leases.Get(ctx, t.from.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return false, nil
	case err != nil || leaseform.Holder(l) != c.identity:
		return false, err
	}
	l.Spec.HolderIdentity = nil
	_, err = c.leases.Update(ctx, l, metav1.UpdateOptions{})
	return true, err
}
