package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/onboard"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func newOnboardCommand() *cobra.Command {
	var concurrency []int
	defaults := settings{load: fixture.Load{Tenants: 500}, runs: 3, timeout: 10 * time.Minute}
	cmd := defaults.command("onboard", "Provision three objects in every tenant, beside a bare loop that sends just the writes",
		func(ctx context.Context, a *arena) error { return runOnboard(ctx, a, concurrency) })
	flags := cmd.Flags()
	flags.IntSliceVar(&concurrency, "concurrency", []int{8, 32, 64}, "the bare loop's settings, of which the quickest counts")
	flags.Lookup("contenders").Hidden, flags.Lookup("profiles").Hidden = true, true
	return cmd
}

func runOnboard(ctx context.Context, a *arena, concurrency []int) error {
	if len(concurrency) == 0 || slices.Min(concurrency) < 1 || slices.Max(concurrency) > 256 {
		return errors.New("--concurrency must list numbers from 1 to 256")
	}
	// Each condition that an earlier contender left would make a Namespace dearer to write.
	restore, err := a.fixture.Cluster.Backup(ctx)
	if err != nil {
		return err
	}
	const ours = "tenantry"
	var results report.Results[onboard.Figures]
	var loops []string
	measure := func(row string, run func(context.Context, *onboard.Install) (onboard.Figures, error)) error {
		fmt.Fprintln(a.progress, "Onboarding with", row)
		ctx, cancel := context.WithTimeout(ctx, a.timeout)
		defer cancel()
		if err := restore(ctx); err != nil {
			return err
		}
		in, err := onboard.New(ctx, a.fixture)
		if err != nil {
			return err
		}
		figures, err := run(ctx, in)
		if err != nil {
			return fmt.Errorf("%s: %w", row, err)
		}
		results.Add(row, figures)
		return nil
	}
	for range a.runs {
		for _, n := range concurrency {
			row := fmt.Sprintf("bare loop/%d", n)
			loops = append(loops, row)
			if err := measure(row, func(ctx context.Context, in *onboard.Install) (onboard.Figures, error) { return in.Bare(ctx, n) }); err != nil {
				return err
			}
		}
		if err := measure(ours, func(ctx context.Context, in *onboard.Install) (onboard.Figures, error) { return in.Provision(ctx) }); err != nil {
			return err
		}
	}

	type column = report.Column[onboard.Figures]
	seconds := column{Title: "Seconds until\nall are active", Digits: 2, Of: func(f onboard.Figures) float64 { return f.Took.Seconds() }}
	requests := column{Title: "Requests\nan object", Digits: 3, Of: func(f onboard.Figures) float64 { return f.PerObject }}
	restart := column{Title: "Tenants' requests\nat a restart", Of: func(f onboard.Figures) float64 { return f.AtRestart }}
	change := column{Title: "Requests a tenant\nfor one change", Digits: 3, Of: func(f onboard.Figures) float64 { return f.PerChange }}
	a.describe()
	results.Print(&a.sheet, seconds, requests, restart, change)
	perObject := results.AtMost(ours, 1.05, requests)[0]
	perObject.Cost = true // what a start costs once weighs more in a small load
	return a.sheet.Judge(slices.Concat(
		[]report.Target{perObject, results.Ratio(ours, seconds, 1.25, "the bare loop", loops...)},
		results.AtMost(ours, 0, restart), results.AtMost(ours, 1, change),
	))
}
