package loadtest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/fleet"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

// A rollingRun is a drill whose replicas adopt the tenants' Pods.
type rollingRun struct {
	*drill
	updates, size int
	audit         *fleet.Audit
	findings      fleet.Findings
	// Of the paused replica's late writes, how many were sent and how many succeeded, by method.
	late, won map[string]int
}

func newRollingUpdateCommand() *cobra.Command {
	r := &rollingRun{late: map[string]int{}, won: map[string]int{}}
	cmd := newDrill("rolling-update", "Adopt stamped Pods through overlapping updates and a paused process", true, r.run)
	cmd.Flags().IntVar(&r.updates, "updates", 10, "rolling updates")
	cmd.Flags().IntVar(&r.size, "replicas", 1, "replicas between updates; one more runs during each")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if r.updates < 1 || r.size < 1 || r.size >= fleet.Shards {
			return fmt.Errorf("--updates must be 1 or more, and --replicas from 1 to %d", fleet.Shards-1)
		}
		return nil
	}
	return cmd
}

func (r *rollingRun) run(ctx context.Context, d *drill) []report.Target {
	r.drill = d
	d.step(ctx, "Start, and adopt every Pod", func(ctx context.Context) (err error) {
		r.audit, err = d.world.Audit(ctx)
		if err != nil {
			return err
		}
		return d.begin(ctx, r.size)
	})
	for i := range r.updates {
		d.step(ctx, fmt.Sprint("Rolling update ", i+1), r.update)
	}
	d.step(ctx, "SIGSTOP one past its Lease, and resume it", r.pause)

	f := r.findings
	return []report.Target{
		r.lateTarget("patches", http.MethodPatch),
		r.lateTarget("deletes", http.MethodDelete),
		{Name: fmt.Sprintf("stamps that went back to a lower epoch, of %d changes", f.Restamped), Value: r.outOf(f.Regressed, f.Restamped)},
		{Name: "Pods deleted that the callback keeps, or that have no stamp", Value: d.whole(f.Lost)},
		{Name: "Pods without a stamp that were given one", Value: d.whole(f.Trespassed)},
		{Name: fmt.Sprintf("Pods left that the callback discards, beside %d deleted", f.Discarded), Value: r.outOf(f.Lingering, f.Discarded)},
		{Name: "most patches of one Pod in one hand-over", Value: r.mostPatches(), Max: 1},
	}
}

// outOf is a count of faults, which says nothing if there was no chance of one.
func (r *rollingRun) outOf(faults, chances int) float64 {
	if chances == 0 {
		return math.NaN()
	}
	return r.whole(faults)
}

func (r *rollingRun) lateTarget(name, method string) report.Target {
	return report.Target{
		Name:  fmt.Sprintf("%s of the paused replica that succeeded, of %d sent late", name, r.late[method]),
		Value: r.outOf(r.won[method], r.late[method]),
	}
}

// update replaces each replica as a Deployment with maxSurge 1 and maxUnavailable 0 does.
func (r *rollingRun) update(ctx context.Context) error {
	if err := r.audit.Litter(ctx); err != nil {
		return err
	}
	for range r.size {
		if err := r.grow(ctx, 1); err != nil {
			return err
		}
		if err := errors.Join(r.oldest().Terminate(), r.settle(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// pause stops a replica in mid-adoption, with patches and deletes of good Pods on their way.
// They reach the server after the others have adopted those Pods.
func (r *rollingRun) pause(ctx context.Context) error {
	stale, err := r.fleet.Start(fleet.Options{Stale: true})
	if err != nil {
		return err
	}
	err = fleet.Await(ctx, func() error {
		for _, method := range []string{http.MethodPatch, http.MethodDelete} {
			if len(stale.Events(func(e fleet.Event) bool { return e.Kind == fleet.Held && e.Method == method })) == 0 {
				return fmt.Errorf("%s has begun no %s", stale.Name, method)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := errors.Join(stale.Pause(), r.settle(ctx), stale.Resume(ctx), stale.Terminate()); err != nil {
		return err
	}
	for _, e := range stale.Events(func(e fleet.Event) bool { return e.Late }) {
		r.late[e.Method]++
		if e.Succeeded() {
			r.won[e.Method]++
		}
	}
	r.findings, err = r.audit.Findings(ctx)
	return errors.Join(err, r.settle(ctx))
}

func (r *rollingRun) mostPatches() float64 {
	type handOver struct {
		tenant, pod string
		epoch       uint64
	}
	patches, most := map[handOver]int{}, 0
	for _, e := range r.fleet.Journal.Events(time.Time{}, fleet.Event.Succeeded) {
		if e.Resource == "pods" && e.Method == http.MethodPatch {
			key := handOver{e.Tenant, e.Name, e.Epoch}
			patches[key]++
			most = max(most, patches[key])
		}
	}
	return r.outOf(most, len(patches))
}
