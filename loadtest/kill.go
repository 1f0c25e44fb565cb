package loadtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/install"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

type killScenario struct {
	kills  int
	seed   uint64
	binary string
}

func newKillCommand() *cobra.Command {
	var s killScenario
	defaults := settings{load: fixture.Load{Tenants: 500, Others: 100}, runs: 1, timeout: time.Minute}
	cmd := defaults.command("kill", "Kill the daemon at random points in churn, and check the cluster after each restart", s.run)
	flags := cmd.Flags()
	flags.IntVar(&s.kills, "kills", 20, "times that the daemon is killed")
	flags.Uint64Var(&s.seed, "seed", 1, "seed of the churn and of the points")
	flags.StringVar(&s.binary, "daemon", "", "`path` of the tenantry program; by default it is built, which needs Go and the clone")
	// Only the daemon takes part.
	flags.Lookup("contenders").Hidden, flags.Lookup("profiles").Hidden = true, true
	return cmd
}

// A killSeries is one install's life through every kill.
type killSeries struct {
	restarts   int
	midWork    int // kills that left the cluster differing from its labels
	mismatches int // starts after which it never came to match them
	touched    int
	slowest    time.Duration // from a restart to a match
}

func (s *killScenario) run(ctx context.Context, a *arena) error {
	if s.kills < 1 || s.kills > 1000 {
		return errors.New("--kills must be from 1 to 1000")
	}
	if err := buildDaemon(ctx, a, &s.binary); err != nil {
		return err
	}
	const row = "daemon"
	var results report.Results[killSeries]
	for run := range a.runs {
		series, err := s.once(ctx, a, rand.New(rand.NewPCG(s.seed, uint64(run))))
		if err != nil {
			return err
		}
		results.Add(row, series)
	}

	type column = report.Column[killSeries]
	mismatches := column{Title: "Starts that left\na mismatch", Of: func(k killSeries) float64 { return float64(k.mismatches) }}
	touched := column{Title: "Foreign objects\ntouched", Of: func(k killSeries) float64 { return float64(k.touched) }}
	a.describe()
	a.sheet.Describe("Seed %d", s.seed)
	results.Print(&a.sheet,
		column{Title: "Kills", Of: func(k killSeries) float64 { return float64(k.restarts) }},
		column{Title: "Of them\nin mid-work", Of: func(k killSeries) float64 { return float64(k.midWork) }},
		column{Title: "Slowest\nrepair s", Digits: 2, Of: func(k killSeries) float64 { return k.slowest.Seconds() }},
		mismatches, touched)
	return a.sheet.Judge(results.AtMost(row, 0, mismatches, touched))
}

func (s *killScenario) once(ctx context.Context, a *arena, random *rand.Rand) (series killSeries, err error) {
	in, err := install.New(ctx, a.fixture)
	if err != nil {
		return series, err
	}
	defer func() { err = errors.Join(err, in.Restore(ctx)) }()
	namespaces := a.fixture.Everyone().Namespaces
	if err := in.Plant(ctx, pickAtRandom(random, namespaces, max(6, len(namespaces)/10))); err != nil {
		return series, err
	}

	daemon, matched, err := s.startAndMatch(ctx, a, in)
	for err == nil && matched && series.restarts < s.kills {
		flips := pickAtRandom(random, namespaces, min(40, max(5, len(in.Tenants())/3)))
		var undone int
		undone, err = killInChurn(ctx, in, daemon, flips, random)
		if err != nil {
			break
		}
		series.restarts++
		series.midWork += min(undone, 1)
		fmt.Fprintf(a.progress, "Kill %d of %d left %d things undone\n", series.restarts, s.kills, undone)

		began := time.Now()
		daemon, matched, err = s.startAndMatch(ctx, a, in)
		series.slowest = max(series.slowest, time.Since(began))
	}
	if err != nil {
		return series, err
	}
	// Once more when nothing can write, in case the last daemon did harm after its audit.
	if err := daemon.Terminate(30 * time.Second); err != nil {
		return series, err
	}
	found, err := in.Audit(ctx)
	series.touched = len(found.Touched)
	if !matched || len(found.All()) > 0 {
		series.mismatches++
	}
	return series, err
}

// killInChurn flips each namespace, and kills the daemon on the way. It returns how much was undone just then.
func killInChurn(ctx context.Context, in *install.Install, daemon *localcluster.Process, flips []string, random *rand.Rand) (undone int, err error) {
	point, lag := random.IntN(len(flips)), time.Duration(random.Int64N(int64(10*time.Millisecond)))
	for i, namespace := range flips {
		if err := in.Flip(ctx, namespace); err != nil {
			return 0, err
		}
		if i == point {
			dispatch.Sleep(ctx, lag)
			daemon.Kill()
			found, err := in.Audit(ctx)
			if err != nil {
				return 0, err
			}
			undone = len(found.All())
		}
	}
	return undone, nil
}

// startAndMatch starts the daemon, and waits until it is ready and the cluster matches the labels.
func (s *killScenario) startAndMatch(ctx context.Context, a *arena, in *install.Install) (daemon *localcluster.Process, matched bool, err error) {
	addresses, err := localcluster.FreeAddresses(1)
	if err != nil {
		return nil, false, err
	}
	daemon, err = a.fixture.Cluster.Spawn("daemon", exec.Command(s.binary, "run", "--force-sweep", // or the churn would be held
		"--config", in.ConfigPath, "--kubeconfig", a.fixture.Kubeconfig, "--listen", addresses[0], "--admin-listen", ""))
	if err != nil {
		return nil, false, err
	}
	if err := daemon.Await(ctx, a.timeout, func(ctx context.Context) error { return askReadyz(ctx, addresses[0]) }); err != nil {
		return nil, false, err
	}
	matched, err = a.awaitNone(ctx, func() ([]string, error) {
		found, err := in.Audit(ctx)
		return found.All(), err
	})
	if err == nil && !matched {
		fmt.Fprintln(a.progress, daemon.Explain(errors.New("the cluster does not match its labels")))
	}
	return daemon, matched, err
}

func askReadyz(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/readyz", http.NoBody)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answers %s", response.Status)
	}
	return nil
}

// pickAtRandom returns n different names, or all if there are fewer.
func pickAtRandom(random *rand.Rand, names []string, n int) []string {
	names = slices.Clone(names)
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names[:min(n, len(names))]
}

// buildDaemon sets path, unless it was given.
func buildDaemon(ctx context.Context, a *arena, path *string) error {
	if *path != "" {
		return nil
	}
	fmt.Fprintln(a.progress, "Building the daemon")
	*path = filepath.Join(a.fixture.Cluster.Dir(), "tenantry")
	build := exec.CommandContext(ctx, "go", "build", "-o", *path, "github.com/tenantry/tenantry/cmd/tenantry")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the daemon: %w; run this in the clone, or give --daemon\n%s", err, output)
	}
	return nil
}
