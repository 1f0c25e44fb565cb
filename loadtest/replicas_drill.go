package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/fleet"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

// A drill takes a fleet of replicas through steps, each of which is a row of the table.
// After a step fails the rest are left out, so their targets have no data.
type drill struct {
	load    fleet.Load
	timeout time.Duration
	sheet   report.Sheet

	world    *fleet.World
	fleet    *fleet.Fleet
	replicas []*fleet.Replica // those that should share the shards now
	progress io.Writer
	table    table.Writer
	failure  error
}

// newDrill returns the command that sets up a drill, runs its steps and judges the targets.
func newDrill(name, summary string, adopt bool, run func(context.Context, *drill) []report.Target) *cobra.Command {
	d := &drill{}
	cmd := &cobra.Command{
		Use: name, Short: summary, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if d.timeout <= 0 {
				return errors.New("--timeout must be above 0")
			}
			ctx := cmd.Context()
			d.progress, d.table = cmd.ErrOrStderr(), table.NewWriter()
			d.world, err = fleet.Start(ctx, d.load, localcluster.Options{Version: kubernetesVersion(), Progress: d.progress})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, d.world.Stop()) }()
			d.fleet, err = d.world.Fleet(ctx, adopt)
			if err != nil {
				return err
			}
			return d.judge(run(ctx, d))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&d.load.Tenants, "tenants", 500, "steady tenants; a tenth as many more come and go")
	flags.IntVar(&d.load.Pods, "pods", 10, "stamped Pods in each tenant")
	flags.DurationVar(&d.load.Lease, "lease", 15*time.Second, "the Lease duration")
	flags.DurationVar(&d.load.Drain, "drain", 20*time.Second, "the drain timeout")
	flags.DurationVar(&d.timeout, "timeout", 3*time.Minute, "time after which a step counts as failed")
	reportTo(cmd, &d.sheet)
	return cmd
}

// newReplicaCommand is what a drill runs as each replica.
func newReplicaCommand() *cobra.Command {
	return &cobra.Command{
		Use: fleet.Command, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Run would report any error after SIGTERM as a mere interruption.
			err := fleet.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			if err != nil {
				cmd.PrintErrln(err)
			}
			return err
		},
	}
}

// An outcome is what a step measured. Its figures are NaN unless the step finished.
type outcome struct {
	seconds float64
	writes  float64 // sent to steady tenants
}

func (d *drill) step(ctx context.Context, name string, do func(context.Context) error) outcome {
	if d.failure != nil {
		return outcome{math.NaN(), math.NaN()}
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	fmt.Fprintf(d.progress, "%-46s ", name)
	start := time.Now()
	if err := do(ctx); err != nil {
		fmt.Fprintln(d.progress, "failed")
		d.failure = fmt.Errorf("%s: %w", name, err)
		return outcome{math.NaN(), math.NaN()}
	}
	seconds := time.Since(start).Seconds()
	fmt.Fprintf(d.progress, "%.1fs\n", seconds)
	writes := d.fleet.Journal.Events(start, func(e fleet.Event) bool { return e.Kind == fleet.Requested && d.fleet.Steady(e.Tenant) })
	conflicts := 0
	for _, e := range writes {
		if e.Status == http.StatusConflict {
			conflicts++
		}
	}
	shares := strings.ReplaceAll(strings.Trim(fmt.Sprint(fleet.Shares(d.replicas)), "[]"), " ", "/")
	d.table.AppendRow(table.Row{name, fmt.Sprintf("%.1f", seconds), shares, d.fleet.Journal.Begun(start, d.fleet.Steady), len(writes), conflicts})
	return outcome{seconds, float64(len(writes))}
}

// whole is a figure that covers all the steps, and so has no data if one failed.
func (d *drill) whole(n int) float64 {
	if d.failure != nil {
		return math.NaN()
	}
	return float64(n)
}

func launchReplicas(f *fleet.Fleet, n int, opts fleet.Options) (replicas []*fleet.Replica, err error) {
	for range n {
		r, err := f.Start(opts)
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, r)
	}
	return replicas, nil
}

func (d *drill) settle(ctx context.Context) error {
	return d.fleet.Settle(ctx, fleet.Shards, d.replicas...)
}

// grow adds replicas and waits until they have their shares.
func (d *drill) grow(ctx context.Context, n int) error {
	more, err := launchReplicas(d.fleet, n, fleet.Options{})
	if err != nil {
		return err
	}
	d.replicas = append(d.replicas, more...)
	return d.settle(ctx)
}

// begin starts the first replicas and waits until they have onboarded every tenant.
func (d *drill) begin(ctx context.Context, n int) error {
	if err := d.grow(ctx, n); err != nil {
		return err
	}
	return d.fleet.AwaitConditions(ctx)
}

// oldest takes the oldest replica out of those that should share the shards.
func (d *drill) oldest() *fleet.Replica {
	r := d.replicas[0]
	d.replicas = d.replicas[1:]
	return r
}

func (d *drill) judge(targets []report.Target) error {
	out := d.sheet.Out
	d.sheet.Describe("%d steady tenants with %d Pods in each, while others joined or left %d times; Leases of %s, drain timeout %s",
		d.load.Tenants, d.load.Pods, d.world.Flips(), d.load.Lease, d.load.Drain)
	d.sheet.Describe("Kubernetes %s and the replicas share %d cores (%s/%s, %s)",
		d.world.Cluster.Version(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	d.table.SetStyle(table.StyleLight)
	d.table.Style().Format.Header = text.FormatDefault
	d.table.AppendHeader(table.Row{"Step", "Seconds", "Shards\nafterwards", "Tenants\ntaken", "Writes to\ntenants", "Of those,\n409s"})
	d.table.SetColumnConfigs([]table.ColumnConfig{{Number: 2, Align: text.AlignRight}})
	fmt.Fprintln(out, d.table.Render())

	overlaps := d.fleet.Journal.Overlaps()
	for _, o := range overlaps[:min(len(overlaps), 10)] {
		fmt.Fprintf(out, "%s: %s worked on it at %s, while %s did\n", o.Tenant, o.Second, o.At.Format(time.StampMicro), o.First)
	}
	if d.failure == nil && d.world.Flips() == 0 {
		d.failure = errors.New("no tenant joined or left, so there was no churn")
	}
	targets = append(targets, report.Target{Name: "times that two running replicas worked on one tenant", Value: d.whole(len(overlaps))})
	return errors.Join(d.failure, d.sheet.Judge(targets))
}
