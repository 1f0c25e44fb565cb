package lease

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/shard"
)

// Confirm fails unless a live read shows that the Lease of the namespace's shard is still
// that epoch's, with time to spare. A process that was paused runs its timers and its other
// goroutines in any order, so a live context proves nothing.
func (c *Coordinator) Confirm(ctx context.Context, namespace string, epoch uint64) error {
	index := shard.Of(namespace, c.config.Shards)
	t := c.working[index].Load()
	if t == nil || t.epoch.Load() != epoch {
		return fmt.Errorf("epoch %d of shard %d has ended", epoch, index)
	}
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout())
	defer cancel()
	found, err := c.leases.Get(ctx, t.from.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return fmt.Errorf("cannot read the Lease %s: %w", t.from.Name, err)
	case found.UID != t.from.UID || leaseform.Holder(found) != c.identity:
		t.lose(errTaken)
	case !t.fresh():
		t.lose(errUnrenewed)
	}
	if cause := context.Cause(t.renewing); cause != nil {
		return fmt.Errorf("%s: %w", t.from.Name, cause)
	}
	return nil
}

// fresh reports whether the last renewal still leaves the work its time to stop.
func (t *term) fresh() bool {
	c := t.coordinator
	return time.Until(*t.expiry.Load()) >= c.duration-c.giveUpAfter()
}
