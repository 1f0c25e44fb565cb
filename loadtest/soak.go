package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/function"
	"github.com/tenantry/tenantry/loadtest/internal/install"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

const (
	soakSamples = 5   // after the warm-up, which lasts as long as the time between two
	soakProbed  = 100 // tenants whose objects keep changing
)

type soakScenario struct {
	duration time.Duration

	processes []*contender.Process // one for each selected contender
	writer    *probe.Writer
	targets   []probe.Target
	joins     int
}

func newSoakCommand() *cobra.Command {
	var s soakScenario
	defaults := settings{load: fixture.Load{Tenants: 500, Others: 100, Objects: 8, Functions: 2}, runs: 1, timeout: 2 * time.Minute, contenders: []string{"tenantry"}}
	cmd := defaults.command("soak", "Provision tenants under churn for ten minutes, and check that nothing grows", s.run)
	cmd.Flags().DurationVar(&s.duration, "duration", 10*time.Minute, "time under churn, after a warm-up of a fifth as long")
	return cmd
}

// A sample is a contender at rest, with the same tenants as at its start.
type sample struct {
	contender.Usage
	series int
}

func soakRow(name contender.Name, index int) string {
	if index == 0 {
		return string(name) + ", warmed up"
	}
	return fmt.Sprintf("%s, %d/%d", name, index, soakSamples)
}

func (s *soakScenario) run(ctx context.Context, a *arena) (err error) {
	if s.duration <= 0 || s.duration > 24*time.Hour || a.load.Others < 1 || a.load.Functions < 1 {
		return errors.New("--duration must be above 0 and at most 24h, and --others and --functions 1 or more")
	}
	if slices.ContainsFunc(a.selected, func(name contender.Name) bool { return !name.IsTenantry() }) {
		return errors.New("--contenders: the peers do not provision; choose tenantry")
	}
	probed := a.fixture.Tenants.Namespaces[:min(soakProbed, a.load.Tenants)]
	s.writer, s.targets, err = a.probes(ctx, probed, probe.Pods, function.Resource)
	if err != nil {
		return err
	}
	var results report.Results[sample]
	for range a.runs {
		if err := s.once(ctx, a, &results); err != nil {
			return err
		}
	}

	type column = report.Column[sample]
	heap := column{Title: "Heap\nMiB", Digits: 2, Of: func(s sample) float64 { return float64(s.HeapBytes) / mebibyte }}
	running := column{Title: "Goroutines", Of: func(s sample) float64 { return float64(s.Goroutines) }}
	series := column{Title: "Metric\nseries", Of: func(s sample) float64 { return float64(s.series) }}
	open := column{Title: "Watches", Of: func(s sample) float64 { return float64(s.Watches) }}
	a.describe()
	a.sheet.Describe("%s of churn, with %d joins and as many leaves in all. The contenders run side by side.", s.duration, s.joins)
	results.Print(&a.sheet, heap, running, series, open)
	var targets []report.Target
	for _, name := range a.selected {
		ratio := func(what string, c column, limit float64, cost bool) {
			value := results.Median(soakRow(name, soakSamples), c) / results.Median(soakRow(name, 0), c)
			targets = append(targets, report.Target{Name: fmt.Sprintf("%s: %s at the end, against after the warm-up", name, what), Value: value, Max: limit, Cost: cost})
		}
		ratio("heap", heap, 1.05, true)
		// Thousands of watches need a connection more or less, which has a goroutine.
		ratio("goroutines", running, 1.001, false)
		// A status code that the server had not sent before is a new series, and a short warm-up meets few.
		ratio("metric series", series, 1, true)
		ratio("watches", open, 1, false)
	}
	return a.sheet.Judge(targets)
}

// once runs the contenders together: none of the figures is a time.
func (s *soakScenario) once(ctx context.Context, a *arena, results *report.Results[sample]) error {
	s.processes = nil
	if err := a.fixture.Refresh(ctx); err != nil {
		return err
	}
	for _, name := range a.selected {
		in, err := install.New(ctx, a.fixture)
		if err != nil {
			return err
		}
		spec := a.spec(name, a.fixture.Tenants)
		spec.Install = in.ConfigPath
		process, _, err := a.started(ctx, spec)
		if err != nil {
			return err
		}
		defer process.Kill()
		s.processes = append(s.processes, process)
	}
	samples := make([][]sample, len(s.processes))
	for index := 0; index <= soakSamples; index++ {
		if err := s.runChurn(ctx, a); err != nil {
			return err
		}
		for i, process := range s.processes {
			taken, err := s.take(ctx, a, process)
			if err != nil {
				return fmt.Errorf("%s: %w", a.selected[i], err)
			}
			samples[i] = append(samples[i], taken)
			fmt.Fprintf(a.progress, "%s: %.2f MiB, %d goroutines\n", soakRow(a.selected[i], index), float64(taken.HeapBytes)/mebibyte, taken.Goroutines)
		}
	}
	for i, name := range a.selected {
		for index, taken := range samples[i] {
			results.Add(soakRow(name, index), taken)
		}
	}
	return nil
}

// runChurn has every other namespace visit, again and again, while the tenants' objects change.
func (s *soakScenario) runChurn(ctx context.Context, a *arena) error {
	for end := time.Now().Add(s.duration / soakSamples); time.Now().Before(end); s.joins += a.load.Others {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return s.writer.WriteAll(ctx, s.targets) })
		group.Go(func() error {
			_, err := a.visit(ctx, a.fixture.Others.Namespaces)
			return err
		})
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (s *soakScenario) take(ctx context.Context, a *arena, process *contender.Process) (taken sample, err error) {
	atRest, err := a.awaitNone(ctx, func() ([]string, error) {
		status, err := process.Status(ctx)
		unhealthy, held := findUnhealthy(status, sets.New(a.fixture.Tenants.Namespaces...))
		taken.series = status.Series
		return append(unhealthy, held...), err
	})
	if !atRest {
		return taken, errors.Join(errors.New("it did not come to rest"), err)
	}
	// This also empties the harness's own records, which would count as growth.
	if _, lacking, err := a.awaitArrivals(ctx, process, s.targets, time.Time{}); err != nil || lacking > 0 {
		return taken, errors.Join(errors.New("its handlers missed changes"), err)
	}
	if err := process.Reset(ctx); err != nil {
		return taken, err
	}
	taken.Usage, err = a.idle(ctx, process)
	return taken, err
}
