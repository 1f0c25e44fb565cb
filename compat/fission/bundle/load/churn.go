package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

// visitors is the number of namespaces that join and leave together. Each has a pool, a builder and a route.
const visitors = 10

func (s *scenario) joinAndLeave(ctx context.Context, f *fission) (c churnFigures, err error) {
	log.Print("joining and leaving")
	var names []string
	for i := range visitors {
		name := fmt.Sprint("visitor-", i)
		names = append(names, name)
		err := errors.Join(s.cluster.CreateNamespace(ctx, name), s.cluster.CreateEnvironment(ctx, name),
			s.cluster.CreateFunction(ctx, name, fv1.ExecutorTypePoolmgr))
		if err != nil {
			return c, err
		}
	}
	c.before, err = f.goroutines(ctx)
	if err != nil {
		return c, err
	}
	var delays []time.Duration
	for len(delays) < s.churn {
		more, err := s.visit(ctx, f, names[:min(visitors, s.churn-len(delays))])
		if err != nil {
			return c, err
		}
		delays = append(delays, more...)
	}
	slices.Sort(delays)
	c.joins, c.route = len(delays), delays[len(delays)/2]
	// An idle connection lasts 90 s. If the wait runs out, the report says by how much it missed.
	_ = rig.Await(ctx, 2*time.Minute, "the goroutines are back", func() bool {
		c.after, err = f.goroutines(ctx)
		return err != nil || c.after <= c.before
	})
	return c, err
}

// visit has the namespaces join and leave once, and returns the times from each label to its route.
func (s *scenario) visit(ctx context.Context, f *fission, names []string) (delays []time.Duration, err error) {
	for _, name := range names {
		began := time.Now()
		if err := s.cluster.SetManaged(ctx, name, true); err != nil {
			return nil, err
		}
		if err := f.awaitRoute(ctx, name, true); err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(began))
	}
	if err := s.awaitActive(ctx, s.tenants+len(names)); err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := s.cluster.SetManaged(ctx, name, false); err != nil {
			return nil, err
		}
		if err := f.awaitRoute(ctx, name, false); err != nil {
			return nil, err
		}
	}
	return delays, s.awaitActive(ctx, s.tenants)
}
