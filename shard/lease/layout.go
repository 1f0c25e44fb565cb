package lease

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

// keepLayout makes sure that the layout Lease and the shards' Leases exist, and
// changes the layout to this replica's once nobody uses the old one. It reports
// whether the layout is this replica's, or else whether it is about to be.
func (c *Coordinator) keepLayout(ctx context.Context, leases map[string]observedLease, now time.Time) (usable, busy bool) {
	mine, inUse, longest := c.config.Shards, 0, c.duration
	for _, s := range leases {
		c.installed = c.installed || s.is(leaseform.RoleLayout) || s.is(leaseform.RoleShard) && s.Spec.RenewTime != nil
		longest = max(longest, leaseform.Duration(s.Lease))
		if s.is(leaseform.RoleShard) && s.held(now) {
			inUse = leaseform.Shards(s.Lease)
		}
	}
	layout, ok := leases[c.layoutName()]
	if !ok {
		if inUse == 0 {
			inUse = mine
		}
		// Nobody can be working in a first install, so its shards need no quarantine.
		if c.installed || c.createShards(ctx, leases, 0, mine, 0) {
			c.create(ctx, c.newLease(c.layoutName(), leaseform.RoleLayout, inUse))
		}
		return false, true
	}
	recorded := leaseform.Shards(layout.Lease)
	complete := c.countShards(leases, recorded) == recorded
	if !complete {
		c.createShards(ctx, leases, 0, recorded, longest)
	}
	if recorded == mine {
		c.notice = ""
		return true, false
	}
	if !complete || inUse != 0 || len(liveReplicas(leases, recorded, now)) > 0 {
		if notice := fmt.Sprintf("Waiting for the replicas with %d shards to stop, since this one has %d", recorded, mine); notice != c.notice {
			c.notice = notice
			c.log.Info(notice)
		}
		return false, false
	}
	c.changeLayout(ctx, leases, layout.DeepCopy())
	return false, true
}

func (c *Coordinator) changeLayout(ctx context.Context, leases map[string]observedLease, layout *coordinationv1.Lease) {
	recorded, mine := leaseform.Shards(layout), c.config.Shards
	if !c.createShards(ctx, leases, recorded, mine, 0) {
		return
	}
	setShards(layout, mine)
	var err error
	c.try(ctx, "change the number of shards", func(ctx context.Context) error {
		_, err = c.leases.Update(ctx, layout, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return
	}
	c.log.Info("Changed the number of shards", "from", recorded, "to", mine)
	for index := mine; index < recorded; index++ {
		s := leases[c.shardName(index)]
		c.try(ctx, "delete "+s.Name, func(ctx context.Context) error { return c.leases.Delete(ctx, s.Name, unchanged(s.Lease)) })
	}
}

func (c *Coordinator) countShards(leases map[string]observedLease, shards int) (n int) {
	for index := range shards {
		if _, ok := leases[c.shardName(index)]; ok {
			n++
		}
	}
	return n
}

// createShards makes the missing Leases of shards from to to-1, in quarantine
// for rest unless that is zero.
func (c *Coordinator) createShards(ctx context.Context, leases map[string]observedLease, from, to int, rest time.Duration) bool {
	for index := from; index < to; index++ {
		if _, ok := leases[c.shardName(index)]; ok {
			continue
		}
		l := c.newLease(c.shardName(index), leaseform.RoleShard, to)
		if rest > 0 {
			hold(l, leaseform.Quarantine, rest)
		}
		if !c.create(ctx, l) {
			return false
		}
	}
	return true
}

func (c *Coordinator) create(ctx context.Context, l *coordinationv1.Lease) bool {
	return c.try(ctx, "create the Lease "+l.Name, func(ctx context.Context) error {
		_, err := c.leases.Create(ctx, l, metav1.CreateOptions{})
		return err
	})
}

// checkLayout looks at the Leases as of the write that acquired a shard, which the watch brings after every
// earlier one. Two replicas with different numbers of shards each write before they look, so at least
// one of them sees the other and backs off.
func (c *Coordinator) checkLayout(ctx context.Context, index int, acquired uint64) error {
	var leases map[string]observedLease
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, c.requestTimeout(), true, func(context.Context) (bool, error) {
		leases, _ = c.observer.snapshot()
		own, seen := leases[c.shardName(index)]
		return seen && versionOf(own.Lease) >= acquired, nil
	})
	if err != nil {
		return fmt.Errorf("the watch on the Leases is behind: %w", err)
	}
	now := time.Now()
	for _, s := range leases {
		if leaseform.Shards(s.Lease) != c.config.Shards && (s.is(leaseform.RoleLayout) || s.is(leaseform.RoleShard) && s.held(now)) {
			return fmt.Errorf("the Lease %s is for %d shards, not %d", s.Name, leaseform.Shards(s.Lease), c.config.Shards)
		}
	}
	return nil
}
