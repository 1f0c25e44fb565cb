package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

const (
	joinRate = 10 // a second
	stay     = 20 // a visitor leaves after this many later joins
)

type churnScenario struct{ joins int }

func newChurnCommand() *cobra.Command {
	var s churnScenario
	defaults := settings{
		load: fixture.Load{Tenants: 500, Others: 200, Objects: 20, Functions: 2}, runs: 3, timeout: 2 * time.Minute,
		contenders: []string{"tenantry", "per-namespace", string(contender.PerNamespaceConsistent)},
	}
	cmd := defaults.command("churn", "Label ten namespaces a second, and time each until it is active", s.run)
	cmd.Flags().IntVar(&s.joins, "joins", 200, "namespaces that join and leave again; at most --others")
	return cmd
}

// A churnResult is one contender's run under churn.
type churnResult struct {
	delays   delays // from just before the label's write
	cpu      time.Duration
	requests int
}

func (s *churnScenario) run(ctx context.Context, a *arena) error {
	if s.joins < 1 || s.joins > a.load.Others {
		return fmt.Errorf("--joins is %d; it must be from 1 to --others, which is %d", s.joins, a.load.Others)
	}
	if slices.ContainsFunc(a.selected, func(n contender.Name) bool { return !n.IsTenantry() && !strings.HasPrefix(string(n), "per-namespace") }) {
		return errors.New("--contenders: choose from tenantry and per-namespace, which follow labels")
	}
	var results report.Results[churnResult]
	err := a.inTurn(func(name contender.Name) error {
		result, err := s.once(ctx, a, name)
		if errors.Is(err, contender.ErrTimeout) {
			results.AddUnfinished(string(name))
			return nil
		}
		results.Add(string(name), result)
		return err
	})
	if err != nil {
		return err
	}

	type column = report.Column[churnResult]
	p99 := column{Title: "Label to active\np99 ms", Digits: 1, Of: func(t churnResult) float64 { return t.delays.millis(0.99) }}
	lost := column{Title: "Joins\nunseen", Of: func(t churnResult) float64 { return float64(s.joins - len(t.delays)) }}
	a.describe()
	a.sheet.Describe("%d joins and as many leaves, %d a second. A delay includes its label's write.", s.joins, joinRate)
	results.Print(&a.sheet,
		column{Title: "Label to active\np50 ms", Digits: 1, Of: func(t churnResult) float64 { return t.delays.millis(0.5) }}, p99,
		column{Title: "Client CPU ms\nper visit", Digits: 1, Of: func(t churnResult) float64 { return t.cpu.Seconds() * 1000 / float64(s.joins) }},
		column{Title: "Requests\nper visit", Digits: 1, Of: func(t churnResult) float64 { return float64(t.requests) / float64(s.joins) }}, lost)
	var targets []report.Target
	for _, row := range tenantryRows {
		// The peer by plain LIST accepts a stale one, so it is shown and not judged against.
		targets = append(targets, results.Ratio(row, p99, 1, "the per-namespace peer with consistent loads", string(contender.PerNamespaceStreaming), string(contender.PerNamespaceConsistent)))
		targets = append(targets, results.AtMost(row, 0, lost)...)
	}
	return a.sheet.Judge(targets)
}

func (s *churnScenario) once(ctx context.Context, a *arena, name contender.Name) (t churnResult, err error) {
	spec := a.spec(name, a.fixture.Tenants)
	spec.Follow = true
	process, err := a.settled(ctx, spec)
	if err != nil {
		return t, err
	}
	defer process.Kill()
	if _, err := process.Joins(ctx); err != nil { // those of the start
		return t, err
	}
	labelled, err := a.visit(ctx, a.fixture.Others.Namespaces[:s.joins])
	if err != nil {
		return t, err
	}
	usage, err := a.idle(ctx, process)
	if err != nil {
		return t, err
	}
	joins, err := process.Joins(ctx)
	for _, join := range joins {
		if at, ok := labelled[join.Namespace]; ok {
			t.delays = append(t.delays, join.At.Sub(at))
		}
	}
	t.cpu, t.requests = usage.CPU, usage.Requests
	return t, err
}

// visit makes each namespace a tenant for a while, and returns when each was labelled.
// Leaves fall half-way between joins.
func (a *arena) visit(ctx context.Context, namespaces []string) (map[string]time.Time, error) {
	labelled, pace := map[string]time.Time{}, rate.NewLimiter(2*joinRate, 1)
	for turn := range 2 * (len(namespaces) + stay) {
		if err := pace.Wait(ctx); err != nil {
			return nil, err
		}
		i, joins := turn/2, turn%2 == 0
		if !joins {
			i -= stay
		}
		if i < 0 || i >= len(namespaces) {
			continue
		}
		if joins {
			labelled[namespaces[i]] = time.Now()
		}
		if err := a.fixture.Relabel(ctx, namespaces[i], joins); err != nil {
			return nil, err
		}
	}
	return labelled, nil
}
