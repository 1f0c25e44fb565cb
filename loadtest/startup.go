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

type startupScenario struct{ giveUp bool }

func newStartupCommand() *cobra.Command {
	var s startupScenario
	defaults := settings{load: fixture.Reference(), runs: 3, timeout: 2 * time.Minute}
	cmd := defaults.command("startup", "Load five kinds for every tenant, and compare memory, CPU, goroutines and requests", s.run)
	cmd.Flags().BoolVar(&s.giveUp, "give-up", false, "do not run a contender again once it has not finished")
	return cmd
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

func (s *startupScenario) run(ctx context.Context, a *arena) error {
	var entries []startEntry
	for _, name := range a.selected {
		entries = append(entries, startEntry{string(name), name, a.fixture.Tenants})
	}
	if slices.Contains(a.selected, contender.TenantryCluster) {
		entries = append(entries,
			startEntry{startEveryone, contender.TenantryCluster, a.fixture.Everyone()},
			startEntry{startFewer, contender.TenantryCluster, a.fixture.Tenth})
	}

	// The contenders take turns, so that a slow spell of the machine does not fall on one alone.
	var results report.Results[start]
	for run := 1; run <= a.runs; run++ {
		for _, entry := range slices.Clone(entries) {
			fmt.Fprintf(a.progress, "Run %d of %d: %-42s ", run, a.runs, entry.row)
			result, err := startOnce(ctx, a, entry)
			switch {
			case errors.Is(err, contender.ErrTimeout):
				fmt.Fprintf(a.progress, "did not finish in %s\n", a.timeout)
				results.AddUnfinished(entry.row)
				entries = slices.DeleteFunc(entries, func(e startEntry) bool { return s.giveUp && e.row == entry.row })
			case err != nil:
				fmt.Fprintln(a.progress, "failed")
				return fmt.Errorf("%s: %w", entry.row, err)
			default:
				fmt.Fprintf(a.progress, "saw %d objects in %.2fs\n", result.Seen.Count, result.sync.Seconds())
				results.Add(entry.row, result)
			}
		}
	}

	a.describe()
	results.Print(&a.sheet, liveMemory, peakRSS, clientCPU, syncTime, goroutines, requests, watches, peakLoads, throttled)
	return a.sheet.Judge(startupTargets(&results))
}

func startOnce(ctx context.Context, a *arena, entry startEntry) (start, error) {
	process, err := a.launch(ctx, entry.name, entry.tenants)
	if err != nil {
		return start{}, err
	}
	return measureStart(ctx, a, process, entry.tenants)
}

// startEach measures the start of each contender in turn, on the server as it is.
func (a *arena) startEach(ctx context.Context, adjust func(*contender.Spec)) (*report.Results[start], error) {
	var results report.Results[start]
	return &results, a.inTurn(func(name contender.Name) error {
		spec := a.spec(name, a.fixture.Tenants)
		adjust(&spec)
		return a.addStart(ctx, &results, string(name), spec, a.fixture.Tenants)
	})
}

// addStart measures one start, on the server as it is. Running out of time is a result.
func (a *arena) addStart(ctx context.Context, results *report.Results[start], row string, spec contender.Spec, tenants fixture.Group) error {
	process, err := contender.Launch(a.fixture.Cluster, spec)
	if err != nil {
		return err
	}
	result, err := measureStart(ctx, a, process, tenants)
	if errors.Is(err, contender.ErrTimeout) {
		results.AddUnfinished(row)
		return nil
	}
	results.Add(row, result)
	return err
}

// measureStart takes a process from its launch to its end.
func measureStart(ctx context.Context, a *arena, process *contender.Process, tenants fixture.Group) (result start, err error) {
	defer process.Kill()
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()

	result.sync, err = process.Start(ctx)
	if err != nil {
		return start{}, err
	}
	result.Usage, err = process.Measure(ctx)
	if err != nil {
		return start{}, err
	}
	if want := tenants.Objects; result.Seen != want {
		return start{}, fmt.Errorf("its handlers saw %s, but the tenants hold %s", result.Seen, want)
	}
	return result, nil
}

// The rows in which Tenantry has other tenants than the load's.
const (
	startFewer    = string(contender.TenantryCluster) + ", a tenth of the tenants"
	startEveryone = string(contender.TenantryCluster) + ", all are tenants"
)

func startupTargets(results *report.Results[start]) (targets []report.Target) {
	const cluster, namespaced = string(contender.TenantryCluster), string(contender.TenantryNamespaced)
	for _, t := range []struct {
		row     string
		against peer
		limits  [4]float64
	}{
		{cluster, clusterWideAtStart, [4]float64{0.15, 0.3, 0.6, 1}},
		{startEveryone, clusterWideAtStart, [4]float64{0.25, 0.45, 0.9, 1}},
		{namespaced, eitherPerNamespace, [4]float64{0.35, 0.5, 0.7, 0.5}},
	} {
		for i, column := range []startColumn{liveMemory, peakRSS, clientCPU, syncTime} {
			targets = append(targets, results.Ratio(t.row, column, t.limits[i], t.against.name, t.against.rows...))
		}
	}
	idle := results.Median(cluster, goroutines)
	return slices.Concat(targets, []report.Target{
		{Name: cluster + ": idle goroutines", Value: idle, Max: 80},
		{Name: cluster + ": goroutines added by ten times the tenants", Value: idle - results.Median(startFewer, goroutines), Max: 0},
		results.Ratio(namespaced, goroutines, 0.45, eitherPerNamespace.name, eitherPerNamespace.rows...),
	}, results.AtMost(namespaced, 16, peakLoads), results.AtMost(namespaced, 0, throttled))
}
