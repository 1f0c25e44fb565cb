package loadtest

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

// The settings that follow a contender's name in a row.
const (
	sparseAlone    = ", tenants alone"
	sparseAmong    = ", among the others"
	sparseEveryone = ", all are tenants"
)

func newSparseCommand() *cobra.Command {
	defaults := settings{
		load: fixture.Load{Tenants: 150, Others: 14_850, Objects: 1, OthersLater: true}, runs: 1, timeout: 2 * time.Minute,
		contenders: append([]string{string(contender.TenantryCluster)}, clusterWide.rows...),
	}
	return defaults.command("sparse", "Start with 1% of 15,000 namespaces as tenants, and measure what the other 99% cost", runSparse)
}

func runSparse(ctx context.Context, a *arena) error {
	var results report.Results[start]
	measure := func(name contender.Name, setting string, tenants fixture.Group) error {
		return a.addStart(ctx, &results, string(name)+setting, a.spec(name, tenants), tenants)
	}
	if err := a.inTurn(func(name contender.Name) error { return measure(name, sparseAlone, a.fixture.Tenants) }); err != nil {
		return err
	}
	if err := a.fixture.AddOthers(ctx, a.load, a.progress); err != nil {
		return err
	}
	err := a.inTurn(func(name contender.Name) error {
		if err := measure(name, sparseAmong, a.fixture.Tenants); err != nil || name != contender.TenantryCluster {
			return err
		}
		return measure(name, sparseEveryone, a.fixture.Everyone())
	})
	if err != nil {
		return err
	}
	a.describe()
	results.Print(&a.sheet, liveMemory, peakRSS, clientCPU, syncTime, goroutines, requests, watches)
	return a.sheet.Judge(sparseTargets(&results))
}

func sparseTargets(results *report.Results[start]) []report.Target {
	growth := func(name contender.Name, setting string, column startColumn) float64 {
		return results.Median(string(name)+setting, column) - results.Median(string(name)+sparseAlone, column)
	}
	// The peer counts at its better setting. Its growth is floored at 1 MiB, below which it is noise.
	ratio := func(column startColumn) float64 {
		peer := min(growth(contender.ClusterWideStreaming, sparseAmong, column), growth(contender.ClusterWideList, sparseAmong, column))
		return growth(contender.TenantryCluster, sparseAmong, column) / max(peer, 1)
	}
	return []report.Target{
		{Name: "requests added by the other namespaces", Value: growth(contender.TenantryCluster, sparseAmong, requests), Max: 0},
		{Name: "requests added when all of them are tenants", Value: growth(contender.TenantryCluster, sparseEveryone, requests), Max: 0},
		{Name: "peak RSS added by the other namespaces, against the cluster-wide peer", Value: ratio(peakRSS), Max: 0.2, Cost: true},
		{Name: "live memory added by the other namespaces, against the cluster-wide peer", Value: ratio(liveMemory), Max: 0.2, Cost: true},
	}
}
