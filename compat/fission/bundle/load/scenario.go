package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

const (
	patience = 5 * time.Minute
	// stockWatches is the number that the stock processes open in each namespace.
	stockWatches = 17
)

type scenario struct {
	ours, stock    string
	tenants, churn int
	idle           time.Duration

	cluster *rig.Cluster
	names   []string // all empty, but for one function and its route in the last
}

func (s *scenario) run(ctx context.Context) (r report, err error) {
	s.cluster, err = rig.Start(ctx)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.cluster.Stop()) }()
	if err := s.prepare(ctx); err != nil {
		return r, err
	}
	r.tenants = s.tenants
	// Ours goes first, before the accounts get the chart's rights everywhere.
	if err := s.runOurs(ctx, &r); err != nil {
		return r, fmt.Errorf("on Tenantry: %w", err)
	}
	if err := s.runStock(ctx, &r); err != nil {
		return r, fmt.Errorf("stock: %w", err)
	}
	return r, nil
}

func (s *scenario) prepare(ctx context.Context) error {
	for i := range s.tenants {
		name := fmt.Sprintf("tenant-%04d", i)
		s.names = append(s.names, name)
		if err := errors.Join(s.cluster.CreateNamespace(ctx, name), s.cluster.SetManaged(ctx, name, true)); err != nil {
			return err
		}
	}
	return errors.Join(s.cluster.CreateFunction(ctx, s.names[s.tenants-1], fv1.ExecutorTypePoolmgr),
		s.cluster.GrantExtra(ctx), s.cluster.GrantChart(ctx, s.names[0]))
}

func (s *scenario) runOurs(ctx context.Context, r *report) error {
	log.Print("measuring the bundle on Tenantry")
	f, err := s.start(ctx, s.ours, s.names[:1])
	defer f.kill()
	if err != nil {
		return err
	}
	if err := s.awaitActive(ctx, s.tenants); err != nil {
		return err
	}
	r.ours, err = f.measure(ctx, s.idle)
	if err == nil && s.churn > 0 {
		r.churn, err = s.joinAndLeave(ctx, f)
	}
	return err
}

func (s *scenario) runStock(ctx context.Context, r *report) error {
	log.Print("measuring the stock bundle")
	if err := s.cluster.GrantChart(ctx, metav1.NamespaceAll); err != nil {
		return err
	}
	f, err := s.start(ctx, s.stock, s.names)
	defer f.kill()
	if err != nil {
		return err
	}
	if err := rig.Await(ctx, patience, "every watch is open", func() bool { return f.watches() >= stockWatches*s.tenants }); err != nil {
		return err
	}
	r.stock, err = f.measure(ctx, s.idle)
	return err
}

// start returns once the route is served. Kill the result even if there is an error.
func (s *scenario) start(ctx context.Context, binary string, listed []string) (*fission, error) {
	if err := evict(binary); err != nil {
		return &fission{}, err
	}
	env := []string{"FISSION_DEFAULT_NAMESPACE=" + listed[0], "FISSION_RESOURCE_NAMESPACES=" + strings.Join(listed, ",")}
	f, began, peer := &fission{}, time.Now(), ""
	for _, component := range []string{rig.Executor, rig.Builder, rig.Router} {
		p, err := s.cluster.Run(ctx, rig.Spec{Binary: binary, Component: component, Peer: peer, Env: env})
		if err != nil {
			return f, err
		}
		f.processes = append(f.processes, p)
		peer = f.processes[0].URL
	}
	f.router = f.processes[2]
	err := f.awaitRoute(ctx, s.names[s.tenants-1], true)
	f.firstRoute = time.Since(began)
	return f, err
}

// awaitActive waits until the executor serves n namespaces, and has no other on its hands.
func (s *scenario) awaitActive(ctx context.Context, n int) error {
	return rig.Await(ctx, patience, fmt.Sprint(n, " tenants are active"), func() bool {
		list, err := s.cluster.Admin().CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return false
		}
		reasons := map[string]int{}
		for i := range list.Items {
			reasons[rig.Condition(&list.Items[i]).Reason]++
		}
		return reasons["Active"] == n && reasons[""] == len(list.Items)-n
	})
}
