package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newStartupCommand() *cobra.Command {
	return newScenario("startup", "Load five kinds for every tenant, and compare memory, CPU, goroutines and requests", runStartup)
}

// A start is one run of one contender, from nothing to idle.
type start struct {
	contender.Usage
	sync time.Duration
}

type startColumn = report.Column[start]

const mebibyte = 1 << 20

var (
	goroutines = startColumn{Title: "Idle\ngoroutines", Of: func(s start) float64 { return float64(s.Goroutines) }}
	liveMemory = startColumn{Title: "Live\nMiB", Digits: 1, Of: func(s start) float64 { return float64(s.LiveBytes) / mebibyte }}
	peakRSS    = startColumn{Title: "Peak RSS\nMiB", Of: func(s start) float64 { return float64(s.PeakRSSBytes) / mebibyte }}
	clientCPU  = startColumn{Title: "Client\nCPU s", Digits: 2, Of: func(s start) float64 { return s.CPU.Seconds() }}
	syncTime   = startColumn{Title: "Sync\ns", Digits: 2, Of: func(s start) float64 { return s.sync.Seconds() }}
	requests   = startColumn{Title: "Requests", Of: func(s start) float64 { return float64(s.Requests) }}
	watches    = startColumn{Title: "Watches", Of: func(s start) float64 { return float64(s.Watches) }}
	peakLoads  = startColumn{Title: "Peak\nloads", Of: func(s start) float64 { return float64(s.PeakLoads) }}
	throttled  = startColumn{Title: "429s", Of: func(s start) float64 { return float64(s.Throttled) }}
)

// A startEntry is a row of the table: a contender and the tenants that it serves.
type startEntry struct {
	row     string
	name    contender.Name
	tenants fixture.Group
}

func runStartup(ctx context.Context, a *arena) error {
	var entries []startEntry
	for _, name := range a.entrants {
		entries = append(entries, startEntry{string(name), name, a.fixture.Tenants})
	}
	fewer := fmt.Sprintf("%s, %d tenants", contender.TenantryCluster, len(a.fixture.Tenth.Namespaces))
	if slices.Contains(a.entrants, contender.TenantryCluster) {
		entries = append(entries, startEntry{fewer, contender.TenantryCluster, a.fixture.Tenth})
	}

	// The contenders take turns, so that a slow spell of the machine does not fall on one alone.
	var results report.Results[start]
	for run := 1; run <= a.runs; run++ {
		for _, entry := range entries {
			fmt.Fprintf(a.progress, "Run %d of %d: %-32s ", run, a.runs, entry.row)
			result, err := startOnce(ctx, a, entry)
			switch {
			case errors.Is(err, contender.ErrTimeout):
				fmt.Fprintf(a.progress, "did not finish in %s\n", a.timeout)
				results.AddUnfinished(entry.row)
			case err != nil:
				fmt.Fprintln(a.progress, "failed")
				return fmt.Errorf("%s: %w", entry.row, err)
			default:
				fmt.Fprintf(a.progress, "saw %d objects in %.2fs\n", result.Seen.Count, result.sync.Seconds())
				results.Add(entry.row, result)
			}
		}
	}

	fmt.Fprintf(a.out, "\n%s\n", a.conditions())
	results.Print(a.out, goroutines, liveMemory, peakRSS, clientCPU, syncTime, requests, watches, peakLoads, throttled)
	return report.Judge(a.out, a.judgeCosts, startupTargets(&results, fewer))
}

func startOnce(ctx context.Context, a *arena, entry startEntry) (start, error) {
	process, err := a.launch(ctx, entry.name, entry.tenants)
	if err != nil {
		return start{}, err
	}
	return measureStart(ctx, a, process, entry.tenants)
}

// measureStart takes a process from its launch to its end.
func measureStart(ctx context.Context, a *arena, process *contender.Process, tenants fixture.Group) (result start, err error) {
	defer process.Kill()
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()

	if result.sync, err = process.Start(ctx); err != nil {
		return start{}, err
	}
	if result.Usage, err = process.Measure(ctx); err != nil {
		return start{}, err
	}
	if want := tenants.Objects; result.Seen != want {
		return start{}, fmt.Errorf("its handlers saw %s, but the tenants hold %s", result.Seen, want)
	}
	return result, nil
}

func startupTargets(results *report.Results[start], fewer string) []report.Target {
	const cluster, namespaced = string(contender.TenantryCluster), string(contender.TenantryNamespaced)
	// The peer counts at its better setting, figure by figure.
	ratio := func(column startColumn) float64 {
		return results.Median(cluster, column) / min(
			results.Median(string(contender.ClusterWideStreaming), column),
			results.Median(string(contender.ClusterWideList), column))
	}
	idle := results.Median(cluster, goroutines)
	return []report.Target{
		{Name: "cluster scope: live memory against the cluster-wide peer", Value: ratio(liveMemory), Max: 0.6, Cost: true},
		{Name: "cluster scope: peak RSS against the cluster-wide peer", Value: ratio(peakRSS), Max: 0.6, Cost: true},
		{Name: "cluster scope: client CPU against the cluster-wide peer", Value: ratio(clientCPU), Max: 0.85, Cost: true},
		{Name: "cluster scope: idle goroutines", Value: idle, Max: 80},
		{Name: "cluster scope: goroutines added by ten times the tenants", Value: idle - results.Median(fewer, goroutines), Max: 0},
		{Name: "namespaced scope: loads in flight, worst run", Value: results.Worst(namespaced, peakLoads), Max: 16},
		{Name: "namespaced scope: answers of 429, worst run", Value: results.Worst(namespaced, throttled), Max: 0},
	}
}
