package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

// tenantryRows are the rows that most targets apply to.
var tenantryRows = []string{string(contender.TenantryCluster), string(contender.TenantryNamespaced)}

// A peer is a design, and the rows of its settings. It counts at the better one, figure by figure.
type peer struct {
	name string
	rows []string
}

var (
	clusterWide        = peer{"the cluster-wide peer", []string{string(contender.ClusterWideStreaming), string(contender.ClusterWideList)}}
	clusterWideAtStart = peer{clusterWide.name, append([]string{string(contender.ClusterWideListHTTP1)}, clusterWide.rows...)}
	perNamespace       = peer{"the per-namespace peer", []string{string(contender.PerNamespaceStreaming), string(contender.PerNamespaceList)}}
	eitherPerNamespace = peer{"the better per-namespace peer", append([]string{
		string(contender.ControllerRuntimeStreaming), string(contender.ControllerRuntimeList),
	}, perNamespace.rows...)}
)

// settings are the flags that every scenario takes.
type settings struct {
	load       fixture.Load
	runs       int
	contenders []string
	timeout    time.Duration
	sheet      report.Sheet
	profiles   string

	requestTimeout time.Duration // the server's; its default if zero
	sharding       bool          // the server's own filter
}

// An arena is what a scenario runs in: a loaded cluster, and the contenders to run on it.
type arena struct {
	settings
	fixture  *fixture.Fixture
	selected []contender.Name
	progress io.Writer
}

// command returns the command that sets up an arena and runs a scenario in it. s gives the flags' defaults.
func (s settings) command(name, summary string, run func(context.Context, *arena) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			a, err := newArena(cmd.Context(), s, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, a.fixture.Cluster.Stop()) }()
			return run(cmd.Context(), a)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&s.load.Tenants, "tenants", s.load.Tenants, "namespaces that are tenants")
	flags.IntVar(&s.load.Others, "others", s.load.Others, "namespaces that are not")
	flags.IntVar(&s.load.Objects, "objects", s.load.Objects, "objects in each namespace, half of them Pods")
	flags.IntVar(&s.load.Functions, "functions", s.load.Functions, "custom resources in each namespace besides, shaped like Fission's Function")
	flags.IntVar(&s.runs, "runs", s.runs, "runs of each contender; figures are medians")
	flags.StringSliceVar(&s.contenders, "contenders", s.contenders, "run only these, by name or by the part before the slash: "+contender.Choices())
	flags.DurationVar(&s.timeout, "timeout", s.timeout, "time after which a contender counts as not finished")
	reportTo(cmd, &s.sheet)
	flags.StringVar(&s.profiles, "profiles", "", "write each contender's CPU and heap profile into this `folder`; it adds to their costs")
	return cmd
}

// reportTo gives cmd the flags of its sheet.
func reportTo(cmd *cobra.Command, sheet *report.Sheet) {
	cmd.Flags().BoolVar(&sheet.JudgeCosts, "judge-costs", true, "judge times and ratios too; turn off for small loads and busy machines")
	cmd.Flags().StringVar(&sheet.Folder, "out", "results", "write the figures as JSON and a chart as SVG into this `folder`; empty for none")
	cmd.PersistentPreRun = func(cmd *cobra.Command, _ []string) { sheet.Scenario, sheet.Out = cmd.Name(), cmd.OutOrStdout() }
}

func newArena(ctx context.Context, s settings, progress io.Writer) (*arena, error) {
	if s.runs < 1 || s.timeout <= 0 {
		return nil, errors.New("--runs and --timeout must be above 0")
	}
	selected, err := contender.Select(s.contenders)
	if err != nil {
		return nil, err
	}
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o750); err != nil {
			return nil, fmt.Errorf("--profiles: %w", err)
		}
	}
	f, err := fixture.Start(ctx, s.load, localcluster.Options{Version: kubernetesVersion(), RequestTimeout: s.requestTimeout, Sharding: s.sharding, Progress: progress})
	if err != nil {
		return nil, err
	}
	return &arena{settings: s, fixture: f, selected: selected, progress: progress}, nil
}

// kubernetesVersion prefers 1.37 to whatever is at hand, because the peers would lose
// one of their two settings on 1.34, whose etcd is too old for streaming lists.
func kubernetesVersion() string {
	if os.Getenv(localcluster.VersionEnv) != "" || os.Getenv("KUBEBUILDER_ASSETS") != "" {
		return ""
	}
	return "1.37"
}

// launch starts a contender's process for a group of tenants. It restarts the API
// server first, because flow control would make it pay for the herd of the one before.
func (a *arena) launch(ctx context.Context, name contender.Name, tenants fixture.Group) (*contender.Process, error) {
	if err := a.fixture.Refresh(ctx); err != nil {
		return nil, err
	}
	return contender.Launch(a.fixture.Cluster, a.spec(name, tenants))
}

func (a *arena) spec(name contender.Name, tenants fixture.Group) contender.Spec {
	spec := contender.Spec{
		Name:       name,
		Kubeconfig: a.fixture.Kubeconfig,
		Selector:   tenants.Selector,
		Tenants:    tenants.Namespaces,
		Objects:    tenants.Objects.Count,
		Functions:  a.load.Functions > 0,
	}
	if a.profiles != "" {
		spec.Profile = filepath.Join(a.profiles, fmt.Sprintf("%s-%d", strings.ReplaceAll(string(name), "/", "-"), len(tenants.Namespaces)))
	}
	return spec
}

// started returns a contender that has synced, on the server as it is. The caller kills it.
func (a *arena) started(ctx context.Context, spec contender.Spec) (*contender.Process, time.Duration, error) {
	process, err := contender.Launch(a.fixture.Cluster, spec)
	if err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	took, err := process.Start(ctx)
	if err != nil {
		process.Kill()
		return nil, 0, fmt.Errorf("%s, at its start: %w", spec.Name, err)
	}
	return process, took, nil
}

// settled returns a contender that is idle on a restarted server, with its count of requests at zero. The caller kills it.
func (a *arena) settled(ctx context.Context, spec contender.Spec) (*contender.Process, error) {
	if err := a.fixture.Refresh(ctx); err != nil {
		return nil, err
	}
	return a.settledAsIs(ctx, spec)
}

// settledAsIs is settled on the server as it is, with no restart.
func (a *arena) settledAsIs(ctx context.Context, spec contender.Spec) (*contender.Process, error) {
	process, _, err := a.started(ctx, spec)
	if err != nil {
		return nil, err
	}
	if _, err = a.idle(ctx, process); err == nil {
		err = process.Reset(ctx)
	}
	if err != nil {
		process.Kill()
		return nil, err
	}
	return process, nil
}

// inTurn calls do for each selected contender in each run, and names the one that fails.
func (a *arena) inTurn(do func(contender.Name) error) error {
	for run := 1; run <= a.runs; run++ {
		for _, name := range a.selected {
			fmt.Fprintf(a.progress, "Run %d of %d: %s\n", run, a.runs, name)
			if err := do(name); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

// describe begins the sheet with what the figures were measured on.
func (a *arena) describe() {
	a.sheet.Describe("%d tenants and %d other namespaces, with %d built-in objects and %d custom resources in each; medians of %d\nKubernetes %s and the contender share %d cores (%s/%s, %s)",
		a.load.Tenants, a.load.Others, a.load.Objects, a.load.Functions, a.runs,
		a.fixture.Cluster.Version(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
}
