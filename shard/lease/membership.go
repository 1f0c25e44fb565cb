package lease

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

func (c *Coordinator) replicaName() string { return c.config.Name + "-replica-" + c.suffix }

// heartbeat keeps this replica's Lease until ctx ends, and then deletes it, so
// that the others know at once who is left.
func (c *Coordinator) heartbeat(ctx context.Context, refuse func(error)) {
	var own *coordinationv1.Lease
	joined, failures, refusals := false, 0, 0
	for wait := time.Duration(0); dispatch.Sleep(ctx, wait); {
		var err error
		own, err = c.beat(ctx, own)
		if err == nil {
			joined, failures, wait = true, 0, c.duration/4
			continue
		}
		// It must be back within the settling time of the server's return.
		wait = c.settleFor() / 2
		failures++
		if failures == 2 && ctx.Err() == nil {
			c.log.Error(err, "Cannot renew this replica's Lease; retrying")
		}
		refused := apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
		if joined || !refused || c.config.Feeds.Client.Outage(ctx, err, func(error) {}) {
			refusals = 0
			continue
		}
		refusals++
		if refusals == refusalsAtStart {
			refuse(err)
		}
	}
	ctx, cancel := c.lastRequest(ctx)
	defer cancel()
	if err := c.leases.Delete(ctx, c.replicaName(), metav1.DeleteOptions{}); joined && err != nil && !apierrors.IsNotFound(err) {
		c.log.Error(err, "Cannot delete this replica's Lease; it will expire")
	}
}

// lastRequest bounds a request that is made after ctx has ended.
func (c *Coordinator) lastRequest(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), min(2*time.Second, c.config.DrainTime/2))
}

// beat writes the Lease. own is its last known state, or nil.
func (c *Coordinator) beat(ctx context.Context, own *coordinationv1.Lease) (written *coordinationv1.Lease, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout())
	defer cancel()
	if own == nil {
		own, err = c.leases.Get(ctx, c.replicaName(), metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err):
		own = c.newLease(c.replicaName(), leaseform.RoleReplica, c.config.Shards)
		written, err = c.leases.Create(ctx, hold(own, c.identity, c.duration), metav1.CreateOptions{})
	case err == nil:
		written, err = c.leases.Update(ctx, hold(own, c.identity, c.duration), metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, err
	}
	return written, nil
}

// forgetDeadReplicas deletes the Leases of replicas that were killed. One that
// was only cut off makes its own again.
func (c *Coordinator) forgetDeadReplicas(ctx context.Context, leases map[string]observedLease, now time.Time) {
	for _, s := range leases {
		if s.is(leaseform.RoleReplica) && !s.held(now) && now.Sub(c.memberSince) > leaseform.Duration(s.Lease) {
			c.try(ctx, "delete "+s.Name, func(ctx context.Context) error { return c.leases.Delete(ctx, s.Name, unchanged(s.Lease)) })
		}
	}
}

// try makes one write that another replica may have made first, and reports
// whether either did. A later pass repeats it if need be.
func (c *Coordinator) try(parent context.Context, what string, write func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(parent, c.requestTimeout())
	defer cancel()
	err := write(ctx)
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return true
	}
	if parent.Err() == nil {
		c.log.Error(err, "Cannot "+what)
	}
	return false
}
