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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type outageScenario struct{ down time.Duration }

func newOutageCommand() *cobra.Command {
	var s outageScenario
	defaults := settings{
		// Eight objects are the fewest that hold all five kinds.
		load: fixture.Load{Tenants: 500, Objects: 8}, runs: 1, timeout: 2 * time.Minute,
		contenders: []string{"tenantry", string(contender.PerNamespaceList), string(contender.ClusterWideList)},
	}
	cmd := defaults.command("outage", "Kill the API server, and time how long after its return every tenant is fresh", s.run)
	cmd.Flags().DurationVar(&s.down, "down", 30*time.Second, "time until the server is started again")
	return cmd
}

// A recovery is one contender's return from an outage.
type recovery struct {
	contender.Status
	fresh        time.Duration // from the server's readiness; the time limit if it did not finish
	finished     bool
	phaseChanges int
}

type recoveryColumn = report.Column[recovery]

var (
	freshAfter         = recoveryColumn{Title: "All fresh\nafter s", Digits: 2, Of: func(r recovery) float64 { return r.fresh.Seconds() }}
	recoveryLoads      = recoveryColumn{Title: "Peak\nloads", Of: func(r recovery) float64 { return float64(r.PeakLoads) }}
	recoveryMustBeZero = []recoveryColumn{
		{Title: "429s", Of: func(r recovery) float64 { return float64(r.Throttled) }},
		{Title: "False\ndeletes", Of: func(r recovery) float64 { return float64(r.Deletes) }},
		{Title: "Phase\nchanges", Of: func(r recovery) float64 { return float64(r.phaseChanges) }},
	}
)

// recoveries keeps the unfinished runs too, at the time limit, where they give a lower bound.
type recoveries struct{ exact, atLeast report.Results[recovery] }

func (rs *recoveries) add(name contender.Name, r recovery) {
	rs.atLeast.Add(string(name), r)
	if r.finished {
		rs.exact.Add(string(name), r)
	} else {
		rs.exact.AddUnfinished(string(name))
	}
}

func (s *outageScenario) run(ctx context.Context, a *arena) error {
	if s.down <= 0 {
		return errors.New("--down must be above 0")
	}
	writer, targets, err := a.probes(ctx, a.fixture.Tenants.Namespaces, probe.BuiltIn...)
	if err != nil {
		return err
	}
	// Each contender has an outage of its own: one's herd would slow the others.
	var results recoveries
	var notes string
	err = a.inTurn(func(name contender.Name) error {
		r, err := s.once(ctx, a, name, writer, targets)
		results.add(name, r)
		if !r.finished {
			notes += fmt.Sprintf("%s did not finish in %s; by then: %d requests, %d peak loads, %d answers of 429\n", name, a.timeout, r.Requests, r.PeakLoads, r.Throttled)
		}
		return err
	})
	if err != nil {
		return err
	}
	a.describe()
	a.sheet.Describe("The server is down for %s, and %d objects have changed by its return", s.down, len(targets))
	sent := recoveryColumn{Title: "Requests", Of: func(r recovery) float64 { return float64(r.Requests) }}
	results.exact.Print(&a.sheet, append([]recoveryColumn{freshAfter, sent, recoveryLoads}, recoveryMustBeZero...)...)
	fmt.Fprint(a.sheet.Out, notes)
	return a.sheet.Judge(results.targets())
}

func (s *outageScenario) once(ctx context.Context, a *arena, name contender.Name, writer *probe.Writer, targets []probe.Target) (r recovery, err error) {
	process, err := a.settledAsIs(ctx, a.spec(name, a.fixture.Tenants))
	if err != nil {
		return r, err
	}
	defer process.Kill()

	// The changes go through a server that the contender never meets, as they would through
	// another member of a control plane. So none of our writes is in the measured time.
	cluster, began := a.fixture.Cluster, time.Now()
	err = process.Frozen(func() error {
		defer cluster.KillAPIServer()
		if err := cluster.RestartAPIServer(ctx); err != nil {
			return err
		}
		return writer.WriteAll(ctx, targets)
	})
	if err != nil {
		return r, err
	}
	if !dispatch.Sleep(ctx, s.down) {
		return r, ctx.Err()
	}
	ready, err := startServer(ctx, cluster)
	if err != nil {
		return r, err
	}

	arrivals, lacking, err := a.awaitArrivals(ctx, process, targets, began)
	if err != nil {
		return r, err
	}
	r.finished, r.fresh = lacking == 0, a.timeout
	if r.finished {
		r.fresh = max(0, lastFirstArrival(arrivals).Sub(ready))
	}
	r.Status, err = process.Status(ctx)
	if err == nil && name.IsTenantry() {
		r.phaseChanges = a.load.Tenants - activeSince(r.Tenants, began)
	}
	return r, err
}

// startServer starts the server, and returns when it first said that it was ready.
// StartAPIServer notices that later, which would flatter the contenders.
func startServer(ctx context.Context, cluster *localcluster.Cluster) (ready time.Time, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return cluster.StartAPIServer(ctx) })
	group.Go(func() error {
		return wait.PollUntilContextCancel(ctx, 25*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			ready = time.Now()
			return cluster.Admin().Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil, nil
		})
	})
	err = group.Wait()
	return ready, err
}

// lastFirstArrival returns when the last object arrived for the first time. A relist may bring one again.
func lastFirstArrival(arrivals []probe.Arrival) (last time.Time) {
	seen := map[types.UID]bool{}
	for _, arrival := range arrivals {
		if !seen[arrival.UID] {
			seen[arrival.UID], last = true, arrival.At
		}
	}
	return last
}

// activeSince counts the tenants that have been active, without a break, since before t.
func activeSince(tenants []tenantry.TenantStatus, t time.Time) (count int) {
	for _, tenant := range tenants {
		if tenant.Phase == tenantry.PhaseActive && tenant.Since.Before(t) {
			count++
		}
	}
	return count
}

func (rs *recoveries) targets() []report.Target {
	// The peer counts at the better of the settings that ran.
	peer, against := math.NaN(), "tenantry/namespaced: time against the per-namespace peer"
	var bound bool
	for _, name := range []contender.Name{contender.PerNamespaceList, contender.PerNamespaceStreaming} {
		if seconds := rs.atLeast.Median(string(name), freshAfter); math.IsNaN(peer) || seconds < peer {
			peer, bound = seconds, !math.IsNaN(seconds) && math.IsNaN(rs.exact.Median(string(name), freshAfter))
		}
	}
	if bound {
		against += ", an upper bound since the peer did not finish"
	}
	targets := []report.Target{
		{Name: "tenantry/cluster: seconds until every tenant is fresh", Value: rs.exact.Median(string(contender.TenantryCluster), freshAfter), Max: 5, Cost: true},
		{Name: against, Value: rs.exact.Median(string(contender.TenantryNamespaced), freshAfter) / peer, Max: 0.2, Cost: true},
	}
	for _, row := range tenantryRows {
		targets = slices.Concat(targets, rs.exact.AtMost(row, 16, recoveryLoads), rs.exact.AtMost(row, 0, recoveryMustBeZero...))
	}
	return targets
}
