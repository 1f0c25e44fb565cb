package loadtest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/function"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type eventsScenario struct{ rounds int }

func newEventsCommand() *cobra.Command {
	var s eventsScenario
	defaults := settings{load: fixture.Reference(), runs: 3, timeout: 2 * time.Minute, contenders: append([]string{string(contender.TenantryCluster)}, clusterWide.rows...)}
	defaults.load.Functions = 2
	cmd := defaults.command("events", "Update Pods and custom resources in every namespace, and compare the CPU time of a watch event", s.run)
	cmd.Flags().IntVar(&s.rounds, "rounds", 3, "updates of one object of each of the two kinds in each namespace")
	return cmd
}

// eventCosts is the CPU time of one event, for a built-in kind and for a custom resource.
type eventCosts [2]time.Duration

func (s *eventsScenario) run(ctx context.Context, a *arena) error {
	if s.rounds < 1 || s.rounds > 1000 || a.load.Objects < 1 || a.load.Functions < 1 {
		return errors.New("--rounds must be from 1 to 1000, and --objects and --functions 1 or more")
	}
	var results report.Results[eventCosts]
	err := a.inTurn(func(name contender.Name) (err error) {
		process, err := a.settled(ctx, a.spec(name, a.fixture.Tenants))
		if err != nil {
			return err
		}
		defer process.Kill()
		var costs eventCosts
		for i, resource := range []schema.GroupVersionResource{probe.Pods, function.Resource} {
			costs[i], err = s.cost(ctx, a, process, resource)
			if err != nil {
				return err
			}
		}
		results.Add(string(name), costs)
		_, err = a.idle(ctx, process) // which ends the profiles
		return err
	})
	if err != nil {
		return err
	}

	columns := []report.Column[eventCosts]{
		{Title: "Client CPU µs\nper Pod event", Digits: 1, Of: func(c eventCosts) float64 { return c[0].Seconds() * 1e6 }},
		{Title: "Client CPU µs per\ncustom resource event", Digits: 1, Of: func(c eventCosts) float64 { return c[1].Seconds() * 1e6 }},
	}
	a.describe()
	a.sheet.Describe("%d events of each kind, spread evenly over all namespaces", s.rounds*(a.load.Tenants+a.load.Others))
	results.Print(&a.sheet, columns...)
	var targets []report.Target
	for _, column := range columns {
		targets = append(targets, results.Ratio(string(contender.TenantryCluster), column, 0.7, clusterWide.name, clusterWide.rows...))
	}
	return a.sheet.Judge(targets)
}

// cost waits after each round until every tenant's update has been handled, so that none can merge with the next.
func (s *eventsScenario) cost(ctx context.Context, a *arena, process *contender.Process, resource schema.GroupVersionResource) (time.Duration, error) {
	// They are in order of namespace, so the last of a round is a tenant's.
	writer, targets, err := a.probes(ctx, a.fixture.Everyone().Namespaces, resource)
	if err != nil {
		return 0, err
	}
	before, err := process.Pulse(ctx)
	if err != nil {
		return 0, err
	}
	var now contender.Pulse
	for round := 1; round <= s.rounds; round++ {
		if err := writer.WriteAll(ctx, targets); err != nil {
			return 0, err
		}
		inTime, err := a.awaitNone(ctx, func() (wrong []string, err error) {
			now, err = process.Pulse(ctx)
			if got, want := now.Arrivals-before.Arrivals, round*a.load.Tenants; got != want {
				wrong = append(wrong, fmt.Sprintf("its handler saw %d updates of %s, not %d", got, resource.Resource, want))
			}
			return wrong, err
		})
		if !inTime {
			return 0, errors.Join(errors.New("its handlers did not see each update once"), err)
		}
	}
	return (now.CPU - before.CPU) / time.Duration(s.rounds*len(targets)), nil
}
