package loadtest

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newMemoryCommand() *cobra.Command {
	defaults := settings{
		load: fixture.Load{Tenants: 1000, Objects: fixture.Reference().Objects, Varied: true}, runs: 3, timeout: 2 * time.Minute,
		contenders: []string{"cluster-wide", string(contender.TenantryCluster)},
	}
	return defaults.command("memory", "Load objects that vary as real ones do, with every namespace a tenant, and compare memory", runMemory)
}

// The rows in which Tenantry lists tenants every second. A peer holds as much whatever is read.
const (
	someInUse = string(contender.TenantryCluster) + ", a twentieth in use"
	allInUse  = string(contender.TenantryCluster) + ", all in use"
)

func runMemory(ctx context.Context, a *arena) error {
	results, err := a.startEach(ctx, func(*contender.Spec) {})
	if err != nil {
		return err
	}
	var inUse report.Results[start]
	if err := measureInUse(ctx, a, &inUse); err != nil {
		return err
	}
	a.describe()
	results.Print(&a.sheet, liveMemory, peakRSS, clientCPU, syncTime)
	inUse.Print(&a.sheet, liveMemory)
	against, ours := clusterWideAtStart, string(contender.TenantryCluster)
	used := func(row string, limit float64) report.Target {
		ratio := inUse.Median(row, liveMemory) / results.Best(liveMemory, against.rows...)
		return report.Target{Name: row + ": live memory against " + against.name, Value: ratio, Max: limit, Cost: true}
	}
	return a.sheet.Judge([]report.Target{
		results.Ratio(ours, liveMemory, 0.2, against.name, against.rows...), used(someInUse, 0.25), used(allInUse, 1.1),
		results.Ratio(ours, peakRSS, 0.45, against.name, against.rows...),
		results.Ratio(ours, clientCPU, 0.85, against.name, against.rows...),
		results.Ratio(ours, syncTime, 0.85, against.name, against.rows...),
	})
}

func measureInUse(ctx context.Context, a *arena, results *report.Results[start]) error {
	process, _, err := a.started(ctx, a.spec(contender.TenantryCluster, a.fixture.Tenants))
	if err != nil {
		return err
	}
	defer process.Kill()
	for _, step := range []struct {
		row string
		use func(context.Context) error
	}{{someInUse, process.UseSome}, {allInUse, process.UseAll}} {
		if err := step.use(ctx); err != nil {
			return err
		}
		dispatch.Sleep(ctx, 4*time.Second) // from the third list on, nothing more is decoded
		usage, err := process.Measure(ctx)
		if err != nil {
			return err
		}
		results.Add(step.row, start{Usage: usage})
	}
	return nil
}
