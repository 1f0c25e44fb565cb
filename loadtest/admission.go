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

type admissionScenario struct {
	hung   int
	window time.Duration
}

func newAdmissionCommand() *cobra.Command {
	var s admissionScenario
	defaults := settings{load: fixture.Load{Tenants: 200}, runs: 1, timeout: 5 * time.Minute}
	cmd := defaults.command("admission", "Provision while a policy denies ten objects in every tenant, and while a webhook hangs in some", s.run)
	flags := cmd.Flags()
	flags.IntVar(&s.hung, "hung", 120, "tenants in which the webhook hangs; fewer than --tenants")
	flags.DurationVar(&s.window, "window", time.Minute, "time for which each fault is watched")
	flags.Lookup("contenders").Hidden, flags.Lookup("profiles").Hidden = true, true
	return cmd
}

// An admissionResult is one run under each of the two faults.
type admissionResult struct {
	onboard.Denial
	onboard.Hang
}

func (s *admissionScenario) run(ctx context.Context, a *arena) error {
	if s.hung < 1 || s.hung >= a.load.Tenants || s.window <= 0 {
		return errors.New("--hung must be from 1 to one less than --tenants, and --window above 0")
	}
	const ours = "tenantry"
	var results report.Results[admissionResult]
	for range a.runs {
		result, err := s.once(ctx, a)
		if err != nil {
			return err
		}
		results.Add(ours, result)
	}

	type column = report.Column[admissionResult]
	rate := column{Title: "Requests a second\nwhile denied", Digits: 1, Of: func(r admissionResult) float64 { return r.PerSecond }}
	recovery := column{Title: "Seconds until\nall recover", Digits: 1, Of: func(r admissionResult) float64 { return r.Recovery.Seconds() }}
	repair := column{Title: "Slowest repair, s,\nbeside a hang", Digits: 2, Of: func(r admissionResult) float64 { return r.SlowestRepair.Seconds() }}
	others := column{Title: "Seconds until hung tenants\nhave their other objects", Digits: 1, Of: func(r admissionResult) float64 { return r.Others.Seconds() }}
	a.describe()
	a.sheet.Describe("Each fault is watched for %s. The webhook hangs in %d tenants, for its timeout of 10 s.", s.window, s.hung)
	results.Print(&a.sheet, rate, recovery, repair, others)
	targets := slices.Concat(results.AtMost(ours, 50, rate), results.AtMost(ours, 20+float64(a.load.Tenants)/50, recovery), results.AtMost(ours, 2, repair), results.AtMost(ours, 30, others))
	for i := range targets {
		targets[i].Cost = true
	}
	return a.sheet.Judge(targets)
}

func (s *admissionScenario) once(ctx context.Context, a *arena) (r admissionResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	fmt.Fprintln(a.progress, "Provisioning under a policy that denies")
	if r.Denial, err = onboard.Denied(ctx, a.fixture, s.window); err != nil {
		return r, fmt.Errorf("under the policy: %w", err)
	}
	fmt.Fprintln(a.progress, "Provisioning under a webhook that hangs")
	if r.Hang, err = onboard.Hung(ctx, a.fixture, s.hung, s.window); err != nil {
		return r, fmt.Errorf("under the webhook: %w", err)
	}
	return r, nil
}
