package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
	"github.com/tenantry/tenantry/loadtest/internal/report"
	"github.com/tenantry/tenantry/shard"
)

const (
	noisyWork  = 50 * time.Millisecond
	quietEvery = 20 * time.Millisecond // with as many quiet changes as loud ones, they all fall within the backlog
	bulkySize  = 10_000
)

type noisyScenario struct {
	burst, updates int

	writer      *probe.Writer
	tenants     fixture.Group  // with the objects below
	loud, quiet []probe.Target // in the noisy tenant, and in the others of its shard
	bulky       probe.Target
}

func newNoisyCommand() *cobra.Command {
	var s noisyScenario
	defaults := settings{
		load: fixture.Load{Tenants: 500}, runs: 1, timeout: 2 * time.Minute,
		contenders: []string{"tenantry", string(contender.PerNamespaceList), string(contender.ClusterWideList)},
	}
	cmd := defaults.command("noisy", "Flood one tenant and block a handler, and measure the neighbours' delay and the heap", s.run)
	cmd.Flags().IntVar(&s.burst, "burst", 400, "objects that change in the noisy tenant, each taking its handler 50 ms")
	cmd.Flags().IntVar(&s.updates, "updates", 5000, "updates of one 10 kB object behind a blocked handler")
	return cmd
}

// A noisyResult is one contender's run of both halves.
type noisyResult struct {
	delays     delays  // of the quiet changes
	heapGrowth float64 // in bytes
	lateCalls  int     // for the bulky object, once the handler was released
	unseen     int
}

func (s *noisyScenario) run(ctx context.Context, a *arena) error {
	if s.burst < 1 || s.burst > 10_000 || s.updates < 1 || s.updates > 100_000 {
		return errors.New("--burst must be from 1 to 10000, and --updates from 1 to 100000")
	}
	if err := s.prepare(ctx, a); err != nil {
		return err
	}
	var results report.Results[noisyResult]
	for run := 1; run <= a.runs; run++ {
		fmt.Fprintf(a.progress, "Run %d of %d: %d updates behind every contender's blocked handler\n", run, a.runs, s.updates)
		runs, err := s.block(ctx, a)
		if err != nil {
			return err
		}
		// Flow control remembers the per-namespace peer's first start, and would hold up its second.
		if err := a.fixture.Refresh(ctx); err != nil {
			return err
		}
		for i, name := range a.selected {
			fmt.Fprintf(a.progress, "Run %d of %d: %s beside a noisy tenant\n", run, a.runs, name)
			if err := s.flood(ctx, a, name, &runs[i]); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			results.Add(string(name), runs[i])
		}
	}

	type column = report.Column[noisyResult]
	p50 := column{Title: "Others' delay\np50 ms", Digits: 1, Of: func(d noisyResult) float64 { return d.delays.millis(0.5) }}
	p99 := column{Title: "Others' delay\np99 ms", Digits: 1, Of: func(d noisyResult) float64 { return d.delays.millis(0.99) }}
	growth := column{Title: "Heap growth\nMiB", Digits: 2, Of: func(d noisyResult) float64 { return d.heapGrowth / mebibyte }}
	late := column{Title: "Calls after\nrelease", Of: func(d noisyResult) float64 { return float64(d.lateCalls) }}
	unseen := column{Title: "Changes\nunseen", Of: func(d noisyResult) float64 { return float64(d.unseen) }}
	a.describe()
	a.sheet.Describe("%d changes at %s each in one tenant; %d updates behind a blocked handler. A delay includes its write.", s.burst, noisyWork, s.updates)
	results.Print(&a.sheet, p50, p99, growth, late, unseen)

	var targets []report.Target
	for _, row := range tenantryRows {
		delay := report.Target{Name: row + ": p99 delay of the shard's other tenants, ms", Value: results.Median(row, p99), Max: 100, Cost: true}
		// A single late call shows that the cache had taken in every update when the heap was measured.
		targets = slices.Concat(targets, []report.Target{delay}, results.AtMost(row, 2, growth), results.AtMost(row, 1, late), results.AtMost(row, 0, unseen))
	}
	return a.sheet.Judge(targets)
}

// prepare creates the objects, in the shard that has the most tenants.
func (s *noisyScenario) prepare(ctx context.Context, a *arena) (err error) {
	s.tenants = a.fixture.Tenants
	shards := make([][]string, contender.Shards)
	for _, name := range s.tenants.Namespaces {
		i := shard.Of(name, contender.Shards)
		shards[i] = append(shards[i], name)
	}
	fullest := slices.MaxFunc(shards, func(a, b []string) int { return len(a) - len(b) })
	if len(fullest) < 2 {
		return fmt.Errorf("no two tenants share a shard; use more than %d --tenants", contender.Shards)
	}
	noisy, others := fullest[0], fullest[1:]

	create := func(namespace, name string, size int) (probe.Target, error) {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"filler": strings.Repeat("x", size)}}
		object, err := a.fixture.Cluster.Admin().CoreV1().ConfigMaps(namespace).Create(ctx, object, metav1.CreateOptions{})
		if err != nil {
			return probe.Target{}, err
		}
		s.tenants.Objects.Add(object.UID)
		return probe.Target{Resource: probe.ConfigMaps, Namespace: namespace, Name: name, UID: object.UID}, nil
	}
	// Each quiet change has an object of its own, so that no slow one can hide by merging with the next.
	s.loud, s.quiet = make([]probe.Target, s.burst), make([]probe.Target, s.burst)
	for i := range s.burst {
		s.loud[i], err = create(noisy, fmt.Sprintf("loud-%d", i), 100)
		if err != nil {
			return err
		}
		s.quiet[i], err = create(others[i%len(others)], fmt.Sprintf("quiet-%d", i), 100)
		if err != nil {
			return err
		}
	}
	s.bulky, err = create(noisy, "bulky", bulkySize)
	if err != nil {
		return err
	}
	s.writer, err = probe.NewWriter(a.fixture.Cluster.AdminConfig())
	return err
}

// flood times changes in the noisy tenant's neighbours, from the start of its burst.
func (s *noisyScenario) flood(ctx context.Context, a *arena, name contender.Name, d *noisyResult) error {
	process, _, err := a.started(ctx, a.spec(name, s.tenants))
	if err != nil {
		return err
	}
	defer process.Kill()
	if _, err := a.idle(ctx, process); err != nil {
		return err
	}

	began := time.Now()
	writers, writing := errgroup.WithContext(ctx)
	write := func(targets []probe.Target, every time.Duration, mark probe.Mark) {
		writers.Go(func() error {
			pace := rate.NewLimiter(rate.Every(every), 1)
			for _, target := range targets {
				if err := pace.Wait(writing); err != nil {
					return err
				}
				if _, err := s.writer.Write(writing, target, mark); err != nil {
					return err
				}
			}
			return nil
		})
	}
	write(s.loud, 0, probe.Mark{Work: noisyWork})
	write(s.quiet, quietEvery, probe.Mark{})
	if err := writers.Wait(); err != nil {
		return err
	}
	// The first loud change shows that the noise was heard. The rest of the backlog is not waited for.
	arrivals, unseen, err := a.awaitArrivals(ctx, process, slices.Concat(s.quiet, s.loud[:1]), began)
	for _, arrival := range arrivals {
		if slices.ContainsFunc(s.quiet, func(t probe.Target) bool { return t.UID == arrival.UID }) {
			d.delays = append(d.delays, arrival.At.Sub(arrival.Sent))
		}
	}
	d.unseen += unseen
	return err
}

// block measures every entrant's heap behind a blocked handler. They share the updates,
// which take long to write: one process's heap does not depend on another's.
func (s *noisyScenario) block(ctx context.Context, a *arena) ([]noisyResult, error) {
	var processes []*contender.Process
	for _, name := range a.selected {
		process, _, err := a.started(ctx, a.spec(name, s.tenants))
		if err != nil {
			return nil, err
		}
		defer process.Kill()
		processes = append(processes, process)
	}
	runs, bulky := make([]noisyResult, len(processes)), []probe.Target{s.bulky}
	sent, err := s.writer.Write(ctx, s.bulky, probe.Mark{Block: true})
	if err != nil {
		return nil, err
	}
	for i, process := range processes {
		_, runs[i].unseen, err = a.awaitArrivals(ctx, process, bulky, sent)
		if err != nil {
			return nil, err
		}
		before, err := a.idle(ctx, process)
		if err != nil {
			return nil, err
		}
		runs[i].heapGrowth = -float64(before.HeapBytes)
	}
	for range s.updates {
		sent, err = s.writer.Write(ctx, s.bulky, probe.Mark{})
		if err != nil {
			return nil, err
		}
	}
	for i, process := range processes {
		after, err := a.idle(ctx, process)
		if err != nil {
			return nil, err
		}
		if err := process.Release(ctx); err != nil {
			return nil, err
		}
		arrivals, unseen, err := a.awaitArrivals(ctx, process, bulky, sent)
		if err != nil {
			return nil, err
		}
		runs[i].heapGrowth += float64(after.HeapBytes)
		runs[i].unseen += unseen
		runs[i].lateCalls = len(arrivals)
	}
	return runs, nil
}
