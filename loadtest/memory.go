package loadtest

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newMemoryCommand() *cobra.Command {
	defaults := settings{
		load: fixture.Load{Tenants: 1000, Objects: fixture.Reference().Objects, Varied: true}, runs: 3, timeout: 2 * time.Minute,
		contenders: []string{"cluster-wide", string(contender.TenantryCluster), string(contender.PackedCluster)},
	}
	return defaults.command("memory", "Load objects that vary as real ones do, with every namespace a tenant, and compare memory", runMemory)
}

func runMemory(ctx context.Context, a *arena) error {
	results, err := a.startEach(ctx, func(*contender.Spec) {})
	if err != nil {
		return err
	}
	a.describe()
	results.Print(&a.sheet, liveMemory, peakRSS, clientCPU, syncTime)
	against := clusterWideAtStart
	return a.sheet.Judge([]report.Target{
		results.Ratio(string(contender.PackedCluster), liveMemory, 0.25, against.name, against.rows...),
		results.Ratio(string(contender.TenantryCluster), liveMemory, 1, against.name, against.rows...),
	})
}
