package main

import (
	"context"
	"fmt"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

// settle lets the last writes of the start pass before requests count as idle.
const settle = 10 * time.Second

// fission is the three processes of one bundle.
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
	pause(ctx, settle)
	for _, p := range f.processes {
		p.Requests.Reset()
	}
	began := time.Now()
	pause(ctx, idle)
	result := figures{firstRoute: f.firstRoute, watches: float64(f.watches())}
	for _, p := range f.processes {
		result.idleRequests += float64(p.Requests.Count()) / time.Since(began).Seconds()
		rss, anonymous, err := p.RSS()
		if err != nil {
			return result, p.Explain(err)
		}
		result.rssMiB += float64(rss) / (1 << 20)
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
