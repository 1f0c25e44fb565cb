package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/report"
	"github.com/tenantry/tenantry/loadtest/internal/sites"
)

// An operatorRun compares examples/operator on the stock cache and queue with three replicas that share its work.
type operatorRun struct {
	sites.Load
	flood    int
	window   time.Duration
	sheet    report.Sheet
	world    *sites.World
	progress io.Writer
}

// operatorFigures are those of one design.
type operatorFigures struct {
	perSecond, cached float64
	p99               time.Duration
}

func newOperatorCommand() *cobra.Command {
	r := &operatorRun{}
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Share an operator's reconciles between three replicas, beside a stock manager with leader election",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if r.Tenants < 20 || r.Workers < 1 || r.flood < 1 || r.window <= 0 {
				return errors.New("--tenants must be 20 or more, and --workers, --flood and --window above 0")
			}
			r.progress = cmd.ErrOrStderr()
			if r.world, err = sites.Start(cmd.Context(), r.Load, localcluster.Options{Version: kubernetesVersion(), Progress: r.progress}); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, r.world.Stop()) }()
			return r.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&r.Tenants, "tenants", 500, "namespaces that are tenants, each with two Sites")
	flags.IntVar(&r.Workers, "workers", 8, "concurrent reconciles of one process")
	flags.DurationVar(&r.Wait, "wait", 20*time.Millisecond, "how long each Reconcile waits")
	flags.DurationVar(&r.Lease, "lease", 15*time.Second, "the replicas' Lease duration")
	flags.DurationVar(&r.Timeout, "timeout", 3*time.Minute, "time after which a step has failed")
	flags.StringVar(&r.Source, "example", "examples/operator", "the operator's `folder`, which is built")
	flags.IntVar(&r.flood, "flood", 10000, "requests that one tenant has waiting")
	flags.DurationVar(&r.window, "window", 10*time.Second, "time over which reconciles are counted")
	reportTo(cmd, &r.sheet)
	return cmd
}

func (r *operatorRun) run(ctx context.Context) error {
	r.sheet.Describe("%d tenants, %d workers a process, and a Reconcile that waits %s\nKubernetes %s and the operators share %d cores",
		r.Tenants, r.Workers, r.Wait, r.world.Cluster.Version(), runtime.NumCPU())
	// The stock manager's standby replicas would do nothing, so one process stands for three.
	stock, err := r.measure(ctx, sites.Stock, 1)
	if err != nil {
		return fmt.Errorf("the stock manager: %w", err)
	}
	shared, err := r.measure(ctx, sites.Shared, 3)
	if err != nil {
		return fmt.Errorf("three replicas: %w", err)
	}
	fmt.Fprintln(r.progress, "Scaling out, SIGTERM, SIGKILL and a rolling update, while Sites change")
	unreconciled, err := r.disturb(ctx)
	if err != nil {
		return err
	}

	var results report.Results[operatorFigures]
	results.Add("stock", stock)
	results.Add("three replicas", shared)
	results.Print(&r.sheet,
		report.Column[operatorFigures]{Title: "Reconciles\na second", Of: func(f operatorFigures) float64 { return f.perSecond }},
		report.Column[operatorFigures]{Title: "Objects that the\nbusiest serves", Of: func(f operatorFigures) float64 { return f.cached }},
		report.Column[operatorFigures]{Title: "p99 wait beside\nthe flood, ms", Of: func(f operatorFigures) float64 { return f.p99.Seconds() * 1000 }},
	)
	overlaps, handOvers := r.world.Overlaps()
	r.sheet.Describe("Tenants changed replicas %d times", handOvers)
	if handOvers == 0 {
		overlaps = math.NaN()
	}
	return r.sheet.Judge([]report.Target{
		{Name: "reconciles a second of the stock manager against three replicas", Value: stock.perSecond / shared.perSecond, Max: 1 / 2.5, Cost: true},
		{Name: "objects that the busiest replica serves, against the stock manager", Value: shared.cached / stock.cached, Max: 0.45, Cost: true},
		{Name: "other tenants' p99 wait beside the flood, against the stock queue", Value: shared.p99.Seconds() / stock.p99.Seconds(), Max: 0.05, Cost: true},
		{Name: "reconciles of one tenant that overlap on different replicas", Value: overlaps},
		{Name: "Sites whose last change was not reconciled", Value: float64(unreconciled)},
	})
}

func (r *operatorRun) measure(ctx context.Context, design sites.Design, replicas int) (f operatorFigures, err error) {
	fmt.Fprintf(r.progress, "Measuring %d of %s\n", replicas, design)
	defer func() { err = errors.Join(err, r.world.StopAll()) }()
	if err := r.world.Grow(ctx, design, replicas); err != nil {
		return f, err
	}
	cached, err := r.world.Order(ctx, sites.Order{Repeat: sites.Busy})
	if err != nil {
		return f, err
	}
	from := time.Now()
	if !dispatch.Sleep(ctx, r.window) {
		return f, context.Cause(ctx)
	}
	f.cached, f.perSecond = float64(cached), float64(r.world.Count(from, from.Add(r.window)))/r.window.Seconds()

	if _, err := r.world.Order(ctx, sites.Order{Flood: r.world.Tenants[0], Requests: r.flood}); err != nil {
		return f, err
	}
	waits, err := r.world.Waits(ctx, r.world.Tenants[1:min(len(r.world.Tenants), 201)])
	if err != nil {
		return f, err
	}
	slices.Sort(waits)
	f.p99 = waits[int(math.Ceil(0.99*float64(len(waits))))-1]
	return f, nil
}

// disturb keeps every tenant busy, so that an overlap would show, and changes Sites that only an event gets reconciled.
func (r *operatorRun) disturb(ctx context.Context) (unreconciled int, err error) {
	w := r.world
	grow := func(n int) error {
		if err := w.Grow(ctx, sites.Shared, n); err != nil {
			return err
		}
		_, err := w.Order(ctx, sites.Order{Repeat: sites.Busy})
		return err
	}
	if err := grow(1); err != nil {
		return 0, err
	}
	stopEditing := w.Edit(ctx)
	steps := []func() error{
		func() error { return grow(2) },
		w.TerminateOldest, func() error { return grow(1) },
		w.KillOldest, func() error { return grow(1) },
	}
	for range 3 {
		steps = append(steps, func() error { return grow(1) }, w.TerminateOldest)
	}
	for _, step := range steps {
		if err == nil {
			err = step()
		}
	}
	if err = errors.Join(err, stopEditing()); err != nil {
		return 0, err
	}
	return w.Unreconciled(ctx)
}
