package loadtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/install"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

const (
	faultShare = 0.2
	// faultFlips is odd, so that each namespace both joins and leaves, and ends up where it did not begin.
	faultFlips    = 3
	faultFlipRate = 60 // a second
)

type faultsScenario struct {
	churn int
	seed  uint64
}

func newFaultsCommand() *cobra.Command {
	var s faultsScenario
	defaults := settings{load: fixture.Load{Tenants: 500, Others: 100, Objects: 2}, runs: 1, timeout: 3 * time.Minute, contenders: []string{"tenantry"}}
	cmd := defaults.command("faults", "Fail 20% of the requests while tenants join and leave, and check what the cluster ends up with", s.run)
	cmd.Flags().IntVar(&s.churn, "churn", 200, "namespaces that join and leave; half of them begin as tenants")
	cmd.Flags().Uint64Var(&s.seed, "seed", 1, "seed of the order of joins and leaves")
	return cmd
}

// A faultsResult is one contender's run under faults.
type faultsResult struct {
	contender.Status
	install.Findings
	ready, settled  time.Duration // from the start, and from the last change of a label
	unhealthy, held []string
	unseen          int // changes to objects that never reached the handlers
}

type faultsColumn = report.Column[faultsResult]

func (s *faultsScenario) run(ctx context.Context, a *arena) error {
	if leavers := s.churn / 2; s.churn < 2 || leavers > a.load.Tenants || s.churn-leavers > a.load.Others {
		return fmt.Errorf("--churn is %d; it must be 2 or more, with half as many --tenants and half as many --others", s.churn)
	}
	if slices.ContainsFunc(a.selected, func(name contender.Name) bool { return !name.IsTenantry() }) {
		return errors.New("--contenders: the peers neither follow labels nor provision; choose from tenantry")
	}
	var results report.Results[faultsResult]
	err := a.inTurn(func(name contender.Name) error {
		result, err := s.once(ctx, a, name)
		results.Add(string(name), result)
		return err
	})
	if err != nil {
		return err
	}

	spared := faultsColumn{Title: "Requests\nspared %", Of: func(o faultsResult) float64 { return 100 - 100*float64(o.Injected)/float64(o.Requests) }}
	mustBeZero := []faultsColumn{
		{Title: "Objects\nmissing", Of: func(o faultsResult) float64 { return float64(len(o.Missing)) }},
		{Title: "Objects\nleft behind", Of: func(o faultsResult) float64 { return float64(len(o.LeftBehind)) }},
		{Title: "Conditions\nwrong", Of: func(o faultsResult) float64 { return float64(len(o.Conditions)) }},
		{Title: "Tenants\nstuck", Of: func(o faultsResult) float64 { return float64(len(o.unhealthy)) }},
		{Title: "Leaks", Of: func(o faultsResult) float64 { return float64(len(o.held)) }},
		{Title: "Changes\nunseen", Of: func(o faultsResult) float64 { return float64(o.unseen) }},
		{Title: "False\ndeletes", Of: func(o faultsResult) float64 { return float64(o.Deletes) }},
	}
	a.describe()
	a.sheet.Describe("%d namespaces join and leave; the faults last from the start to the verdict", s.churn)
	results.Print(&a.sheet, append([]faultsColumn{
		{Title: "Ready\ns", Digits: 1, Of: func(o faultsResult) float64 { return o.ready.Seconds() }},
		{Title: "Settled\ns", Digits: 1, Of: func(o faultsResult) float64 { return o.settled.Seconds() }},
		{Title: "Requests", Of: func(o faultsResult) float64 { return float64(o.Requests) }},
		spared,
	}, mustBeZero...)...)

	var targets []report.Target
	for _, row := range tenantryRows {
		targets = append(targets, results.AtMost(row, 0, mustBeZero...)...)
		// Faults fall at random. This only shows that there were enough for the rest to mean something.
		targets = append(targets, results.AtMost(row, 90, spared)...)
	}
	return a.sheet.Judge(targets)
}

func (s *faultsScenario) once(ctx context.Context, a *arena, name contender.Name) (o faultsResult, err error) {
	in, err := install.New(ctx, a.fixture)
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, in.Restore(ctx)) }()
	spec := a.spec(name, a.fixture.Tenants)
	spec.Install, spec.FaultShare = in.ConfigPath, faultShare
	process, ready, err := a.started(ctx, spec)
	if err != nil {
		return o, err
	}
	defer process.Kill()
	if err := s.runChurn(ctx, a, in, process); err != nil {
		return o, err
	}

	look := func() (wrong []string, err error) {
		o.Status, err = process.Status(ctx)
		if err != nil {
			return nil, err
		}
		o.unhealthy, o.held = findUnhealthy(o.Status, sets.New(in.Tenants()...))
		o.Findings, err = in.Audit(ctx)
		return slices.Concat(o.All(), o.unhealthy, o.held), err
	}
	began := time.Now()
	if _, err := a.awaitNone(ctx, look); err != nil {
		return o, err
	}
	o.ready, o.settled = ready, time.Since(began)

	// A watch that has died in silence shows only when something changes.
	writer, targets, err := a.probes(ctx, in.Tenants(), probe.BuiltIn...)
	if err != nil {
		return o, err
	}
	if err := writer.WriteAll(ctx, targets); err != nil {
		return o, err
	}
	_, o.unseen, err = a.awaitArrivals(ctx, process, targets, began)
	if err != nil {
		return o, err
	}
	o.Status, err = process.Status(ctx)
	return o, err
}

// runChurn flips the labels in random order. It also cuts watches, which as a rule last too long to meet a fault.
func (s *faultsScenario) runChurn(ctx context.Context, a *arena, in *install.Install, process *contender.Process) error {
	pool := slices.Concat(a.fixture.Tenants.Namespaces[:s.churn/2], a.fixture.Others.Namespaces[:s.churn-s.churn/2])
	flips := slices.Repeat(pool, faultFlips)
	rand.New(rand.NewPCG(s.seed, 0)).Shuffle(len(flips), func(i, j int) { flips[i], flips[j] = flips[j], flips[i] })
	pace := rate.NewLimiter(faultFlipRate, 1)
	for batch := range slices.Chunk(flips, len(pool)) {
		if err := process.CutWatches(ctx); err != nil {
			return err
		}
		for _, namespace := range batch {
			if err := errors.Join(pace.Wait(ctx), in.Flip(ctx, namespace)); err != nil {
				return err
			}
		}
	}
	return nil
}

// findUnhealthy names the namespaces that are not in the phase that their label asks for, and what is held for those that left.
func findUnhealthy(status contender.Status, tenants sets.Set[string]) (unhealthy, held []string) {
	absent := tenants.Clone()
	for _, t := range status.Tenants {
		absent.Delete(t.Name)
		if !tenants.Has(t.Name) || t.Phase != tenantry.PhaseActive || t.Degraded || t.Stuck {
			unhealthy = append(unhealthy, fmt.Sprintf("%s is %s: %+v", t.Name, t.Phase, t.Parts))
		}
	}
	for name := range absent {
		unhealthy = append(unhealthy, name+" has not joined")
	}
	for _, entry := range status.Ledger {
		if entry.Overdue || entry.Tenant != "" && !tenants.Has(entry.Tenant) {
			held = append(held, entry.String()+" is still held")
		}
	}
	return unhealthy, held
}
