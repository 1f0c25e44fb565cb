package loadtest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/loadtest/internal/fleet"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newReplicasCommand() *cobra.Command {
	return newDrill("replicas", "Share the shards between three processes, through signals, partitions and an outage", false, runReplicas)
}

// A replicasRun holds the figures that steps take on the side. Each is NaN until then.
type replicasRun struct {
	*drill
	lone, largest  float64 // cached objects
	uneven         float64 // shards away from 6/5/5
	leaseTraffic   float64 // the larger fleet's over the smaller's, or the reverse
	unnamed        float64
	dismissed      []string
	leaseRequests  [2]int
	handOverWrites float64
}

func runReplicas(ctx context.Context, d *drill) []report.Target {
	none := math.NaN()
	r := &replicasRun{drill: d, lone: none, largest: none, uneven: none, leaseTraffic: none, unnamed: none}
	d.step(ctx, "Start one replica", r.startAlone)
	r.move(ctx, "Scale up to three", r.scaleUp)
	r.move(ctx, "Count Lease requests, beside a tenth as many", r.compareLeaseTraffic)
	terminated := r.move(ctx, "SIGTERM one, and remove a label", r.terminateOne)
	r.move(ctx, "Replace it", r.replace)
	killed := r.move(ctx, "SIGKILL one, and remove a label", r.killOne)
	r.move(ctx, "Replace it", r.replace)
	cleaned := r.move(ctx, "See both namespaces cleaned up", r.awaitCleanUp)
	r.move(ctx, "Cut one off, delete two Leases, reconnect", r.partition)
	r.move(ctx, "Change to 8 shards and back", r.changeShards)
	hung := r.move(ctx, "SIGTERM one whose callback never returns", r.hangOne)
	r.move(ctx, "Replace it", r.replace)
	outage := d.step(ctx, "Stop the API server for longer than a Lease", r.outage)

	lease := d.load.Lease.Seconds()
	return []report.Target{
		{Name: "shards away from a split of 6/5/5", Value: r.uneven},
		{Name: "cached objects of the fullest of three replicas against a lone one", Value: r.largest / r.lone, Max: 0.45, Cost: true},
		{Name: "seconds more until labels removed in a hand-over are cleaned up", Value: cleaned.seconds, Max: d.timeout.Seconds()},
		{Name: "writes to steady tenants during hand-overs", Value: r.handOverWrites},
		{Name: "seconds from SIGTERM until every tenant is served", Value: terminated.seconds, Max: 5, Cost: true},
		{Name: "seconds from SIGKILL until every tenant is served", Value: killed.seconds, Max: lease + 10, Cost: true},
		{Name: "the same with a callback that never returns", Value: hung.seconds, Max: d.load.Drain.Seconds() + lease + 10, Cost: true},
		{Name: "such callbacks that the log does not name", Value: r.unnamed},
		{
			Name:  fmt.Sprintf("Lease requests with all tenants (%d) and with a tenth (%d), more over fewer", r.leaseRequests[0], r.leaseRequests[1]),
			Value: r.leaseTraffic, Max: 1.1,
		},
		{Name: "writes to steady tenants until every shard is owned after an outage", Value: outage.writes},
	}
}

// move is a step that should write nothing to a steady tenant: no object, and no condition.
func (r *replicasRun) move(ctx context.Context, name string, do func(context.Context) error) outcome {
	o := r.step(ctx, name, do)
	r.handOverWrites += o.writes
	return o
}

func (r *replicasRun) replace(ctx context.Context) error { return r.grow(ctx, 1) }

func (r *replicasRun) mostCached(ctx context.Context) (float64, error) {
	most := 0
	for _, replica := range r.replicas {
		n, err := replica.Cached(ctx)
		if err != nil {
			return math.NaN(), err
		}
		most = max(most, n)
	}
	return float64(most), nil
}

func (r *replicasRun) startAlone(ctx context.Context) (err error) {
	if err = r.begin(ctx, 1); err == nil {
		r.lone, err = r.mostCached(ctx)
	}
	return err
}

func (r *replicasRun) scaleUp(ctx context.Context) (err error) {
	if err := r.grow(ctx, 2); err != nil {
		return err
	}
	r.uneven = 0
	for i, share := range fleet.Shares(r.replicas) {
		r.uneven += math.Abs(float64(share - []int{6, 5, 5}[i]))
	}
	r.largest, err = r.mostCached(ctx)
	return err
}

// compareLeaseTraffic runs both fleets at once, so that a slow spell falls on both.
func (r *replicasRun) compareLeaseTraffic(ctx context.Context) error {
	tenth, err := r.world.Tenth(ctx)
	if err != nil {
		return err
	}
	replicas, err := launchReplicas(tenth, len(r.replicas), fleet.Options{})
	if err == nil {
		err = tenth.Settle(ctx, fleet.Shards, replicas...)
	}
	if err != nil {
		return err
	}
	// Each shard renews 15 times in this window, so one more or less stays within the target.
	start := time.Now()
	if !dispatch.Sleep(ctx, 2*r.load.Lease) {
		return context.Cause(ctx)
	}
	for i, f := range []*fleet.Fleet{r.fleet, tenth} {
		r.leaseRequests[i] = len(f.Journal.Events(start, func(e fleet.Event) bool { return e.Resource == "leases" }))
	}
	r.leaseTraffic = float64(slices.Max(r.leaseRequests[:])) / float64(slices.Min(r.leaseRequests[:]))
	return terminateAll(replicas)
}

func terminateAll(replicas []*fleet.Replica) error {
	var group errgroup.Group
	for _, replica := range replicas {
		group.Go(replica.Terminate)
	}
	return group.Wait()
}

func tenantOf(replica *fleet.Replica) (string, error) {
	tenants := replica.Tenants()
	if len(tenants) == 0 {
		return "", fmt.Errorf("%s serves no tenant; use more --tenants", replica.Name)
	}
	return tenants[0], nil
}

// stopOne removes a tenant's label once its replica has gone, so that it never hears of it.
func (r *replicasRun) stopOne(ctx context.Context, stop func(*fleet.Replica) error) error {
	victim := r.oldest()
	tenant, err := tenantOf(victim)
	if err != nil {
		return err
	}
	r.dismissed = append(r.dismissed, tenant)
	if err := errors.Join(stop(victim), r.fleet.Dismiss(ctx, tenant)); err != nil {
		return err
	}
	return r.settle(ctx)
}

func (r *replicasRun) terminateOne(ctx context.Context) error {
	return r.stopOne(ctx, (*fleet.Replica).Terminate)
}

func (r *replicasRun) killOne(ctx context.Context) error {
	return r.stopOne(ctx, func(victim *fleet.Replica) error {
		victim.Kill()
		return nil
	})
}

func (r *replicasRun) awaitCleanUp(ctx context.Context) error {
	for _, namespace := range r.dismissed {
		if err := r.fleet.AwaitCleanUp(ctx, namespace); err != nil {
			return err
		}
	}
	return nil
}

// partition deletes one Lease whose holder sees that, and one whose holder cannot. The
// other Leases of the replica that is cut off expire.
func (r *replicasRun) partition(ctx context.Context) error {
	victim := r.oldest()
	if err := victim.Cut(ctx, true); err != nil {
		return err
	}
	for _, holder := range []*fleet.Replica{victim, r.replicas[0]} {
		tenant, err := tenantOf(holder)
		if err == nil {
			err = r.fleet.DeleteLease(ctx, tenant)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(r.settle(ctx), victim.Cut(ctx, false)); err != nil {
		return err
	}
	r.replicas = append(r.replicas, victim)
	return r.settle(ctx)
}

func (r *replicasRun) changeShards(ctx context.Context) error {
	for _, next := range []struct{ replicas, shards int }{{1, fleet.Shards / 2}, {3, fleet.Shards}} {
		successors, err := launchReplicas(r.fleet, next.replicas, fleet.Options{Shards: next.shards})
		if err != nil {
			return err
		}
		// They must be ready beside the others, with no shard, or a rolling update would stall.
		if err := errors.Join(fleet.AwaitReady(ctx, successors...), terminateAll(r.replicas)); err != nil {
			return err
		}
		r.replicas = successors
		if err := r.fleet.Settle(ctx, next.shards, successors...); err != nil {
			return err
		}
	}
	return nil
}

func (r *replicasRun) hangOne(ctx context.Context) error {
	victim := r.oldest()
	tenant, err := tenantOf(victim)
	if err == nil {
		err = victim.Hang(ctx, tenant)
	}
	if err != nil {
		return err
	}
	if victim.Terminate() == nil {
		return fmt.Errorf("%s reported a clean exit, though a callback had not returned", victim.Name)
	}
	named, err := victim.Logged("overstays", tenant, fleet.Worker)
	r.unnamed = 1
	if named {
		r.unnamed = 0
	}
	return errors.Join(err, r.settle(ctx))
}

func (r *replicasRun) outage(ctx context.Context) error {
	r.world.Cluster.KillAPIServer()
	if !dispatch.Sleep(ctx, r.load.Lease) {
		return context.Cause(ctx)
	}
	for _, replica := range r.replicas {
		if n := len(replica.Tenants()); n > 0 {
			return fmt.Errorf("%s still works on %d tenants, though its Leases have expired", replica.Name, n)
		}
	}
	if err := r.world.Cluster.StartAPIServer(ctx); err != nil {
		return err
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	// Conditions are written behind the lifecycle. A clean exit brings every write into the journal.
	return errors.Join(r.fleet.AwaitConditions(ctx), terminateAll(r.replicas))
}
