package loadtest

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newLongListCommand() *cobra.Command {
	var transform time.Duration
	defaults := settings{
		load: fixture.Load{Tenants: 500, Objects: fixture.Reference().Objects}, runs: 1, timeout: 2 * time.Minute, requestTimeout: 3 * time.Second,
		contenders: []string{string(contender.ClusterWideList), string(contender.TenantryCluster)},
	}
	cmd := defaults.command("longlist", "Load with a Transform so slow that a LIST outlasts the server's request timeout of 3 s",
		func(ctx context.Context, a *arena) error { return runLongList(ctx, a, transform) })
	cmd.Flags().DurationVar(&transform, "transform", 2*time.Millisecond, "time that the Transform takes for each object")
	return cmd
}

func runLongList(ctx context.Context, a *arena, transform time.Duration) error {
	if transform <= 0 {
		return errors.New("--transform must be above 0")
	}
	results, err := a.startEach(ctx, func(spec *contender.Spec) { spec.Transform = transform })
	if err != nil {
		return err
	}
	a.describe()
	a.sheet.Describe("A Transform takes %s an object, and the server ends a LIST after %s", transform, a.requestTimeout)
	results.Print(&a.sheet, syncTime, requests, liveMemory, peakRSS)
	// A contender that never syncs has no figure, and so misses this.
	return a.sheet.Judge([]report.Target{
		results.Ratio(string(contender.TenantryCluster), peakRSS, 1, clusterWide.name, string(contender.ClusterWideList)),
	})
}
