package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
)

// fission is the executor, buildermgr and router of one bundle, and its tenant controller if it has one.
type fission struct {
	processes  []*rig.Process
	router     *rig.Process
	firstRoute time.Duration
}

func (f *fission) kill() {
	for _, p := range f.processes {
		p.Kill()
		_ = p.Stop() // only its proxy is left
	}
}

func (f *fission) awaitRoute(ctx context.Context, namespace string, want bool) error {
	return rig.Await(ctx, patience, fmt.Sprintf("the route of %s is served: %t", namespace, want), func() bool {
		return f.router.HasRoute(ctx, rig.Route(namespace, fv1.ExecutorTypePoolmgr)) == want
	})
}

// awaitQuiet lets the writes of the start pass.
func (f *fission) awaitQuiet(ctx context.Context) error {
	return rig.Await(ctx, patience, "nothing but Leases is written for 5 s", func() bool {
		f.resetRequests()
		pause(ctx, 5*time.Second)
		return !slices.ContainsFunc(f.processes, func(p *rig.Process) bool {
			return p.Requests.Count(func(r apirecord.Request) bool { return r.IsWrite() && r.Resource != "leases" }) > 0
		})
	})
}

func (f *fission) resetRequests() {
	for _, p := range f.processes {
		p.Requests.Reset()
	}
}

func (f *fission) watches() (sum int) {
	for _, p := range f.processes {
		sum += p.Requests.OpenWatches()
	}
	return sum
}

func (f *fission) goroutines(ctx context.Context) (sum int, err error) {
	for _, p := range f.processes {
		n, err := p.Goroutines(ctx)
		if err != nil {
			return 0, p.Explain(err)
		}
		sum += n
	}
	return sum, nil
}

func (f *fission) measure(ctx context.Context, idle time.Duration) (figures, error) {
	f.resetRequests()
	began := time.Now()
	pause(ctx, idle)
	result := figures{firstRoute: f.firstRoute, watches: float64(f.watches())}
	for _, p := range f.processes {
		result.idleRequests += float64(p.Requests.Count()) / time.Since(began).Seconds()
		anonymous, err := p.AnonymousRSS()
		if err != nil {
			return result, p.Explain(err)
		}
		result.anonymousMiB += float64(anonymous) / (1 << 20)
	}
	goroutines, err := f.goroutines(ctx) // last, since a profile takes memory
	result.goroutines = float64(goroutines)
	return result, err
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
