package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

const (
	patience = 5 * time.Minute
	// staticWatches is fewer than the watches that stock opens in each namespace of its list.
	staticWatches = 14
)

type scenario struct {
	ours, stock               string
	tenants, churn, functions int
	idle                      time.Duration

	cluster *rig.Cluster
	names   []string
}

func (s *scenario) run(ctx context.Context) (r report, err error) {
	s.cluster, err = rig.Start(ctx)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.cluster.Stop()) }()
	r.tenants, r.functions = s.tenants, s.functions
	// Static goes last, since its chart gives the accounts more rights in each tenant.
	for _, step := range []func(context.Context, *report) error{s.prepare, s.runDynamic, s.runOurs, s.runStatic} {
		if err := step(ctx, &r); err != nil {
			return r, err
		}
	}
	return r, nil
}

// prepare makes the tenants, and as many other namespaces with the same objects.
func (s *scenario) prepare(ctx context.Context, _ *report) error {
	var making errgroup.Group
	making.SetLimit(8)
	for i := range s.tenants {
		name := fmt.Sprintf("tenant-%04d", i)
		s.names = append(s.names, name)
		making.Go(func() error {
			if err := errors.Join(s.fill(ctx, name), s.fill(ctx, fmt.Sprintf("other-%04d", i))); err != nil {
				return err
			}
			_, err := s.cluster.Fission.CoreV1().FissionTenants().Create(ctx, &fv1.FissionTenant{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: fv1.FissionTenantSpec{Namespace: name},
			}, metav1.CreateOptions{})
			return err
		})
	}
	if err := making.Wait(); err != nil {
		return err
	}
	return errors.Join(s.cluster.CreateFunction(ctx, s.names[s.tenants-1], fv1.ExecutorTypePoolmgr),
		s.cluster.InstallChart(ctx, "tenancy.mode=dynamic"), s.cluster.GrantExtra(ctx))
}

func (s *scenario) fill(ctx context.Context, namespace string) error {
	err := s.cluster.CreateNamespace(ctx, namespace)
	code := fv1.Archive{Type: fv1.ArchiveTypeLiteral, Literal: []byte(strings.Repeat("export default () => 'hello'\n", 35))}
	for i := 0; i < s.functions && err == nil; i++ {
		name := fmt.Sprint("function-", i)
		err = errors.Join(s.cluster.CreatePackage(ctx, namespace, name, code), s.cluster.CreateNamedFunction(ctx, namespace, name, fv1.ExecutorTypePoolmgr))
	}
	return err
}

func (s *scenario) runDynamic(ctx context.Context, r *report) error {
	log.Print("measuring stock dynamic")
	// A first start does the writes that no later one repeats: the tenants' rights, finalizers and statuses.
	for measured := range 2 {
		f, err := s.start(ctx, s.stock, true)
		if err == nil {
			err = s.awaitEnrolled(ctx)
		}
		if err == nil {
			err = f.awaitQuiet(ctx)
		}
		if err == nil && measured == 1 {
			r.dynamic, err = f.measure(ctx, s.idle)
		}
		if f.kill(); err != nil {
			return fmt.Errorf("stock dynamic: %w", err)
		}
	}
	return nil
}

func (s *scenario) runOurs(ctx context.Context, r *report) error {
	log.Print("measuring the bundle on Tenantry")
	f, err := s.start(ctx, s.ours, true)
	defer f.kill()
	if err != nil {
		return err
	}
	if err := errors.Join(s.awaitActive(ctx, s.tenants), f.awaitQuiet(ctx)); err != nil {
		return err
	}
	r.ours, err = f.measure(ctx, s.idle)
	if err == nil && s.churn > 0 {
		r.churn, err = s.joinAndLeave(ctx, f)
	}
	return err
}

func (s *scenario) runStatic(ctx context.Context, r *report) error {
	log.Print("measuring stock static")
	if err := s.cluster.InstallChart(ctx, "tenancy.mode=static", "additionalFissionNamespaces={"+strings.Join(s.names, ",")+"}"); err != nil {
		return err
	}
	f, err := s.start(ctx, s.stock, false)
	defer f.kill()
	if err != nil {
		return err
	}
	err = rig.Await(ctx, patience, "every watch is open", func() bool { return f.watches() >= staticWatches*s.tenants })
	if err = errors.Join(err, f.awaitQuiet(ctx)); err != nil {
		return fmt.Errorf("stock static, with %d watches: %w", f.watches(), err)
	}
	r.static, err = f.measure(ctx, s.idle)
	return err
}

// start returns once the route is served. Kill the result even if there is an error.
func (s *scenario) start(ctx context.Context, binary string, withTenantController bool) (*fission, error) {
	components := []string{rig.Executor, rig.Builder, rig.Router}
	if withTenantController {
		components = append(components, rig.Tenants)
	}
	f, began, peer := &fission{}, time.Now(), ""
	for _, component := range components {
		p, err := s.cluster.Run(ctx, rig.Spec{Binary: binary, Component: component, Peer: peer})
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

func (s *scenario) awaitEnrolled(ctx context.Context) error {
	return rig.Await(ctx, patience, "every FissionTenant is ready", func() bool {
		pause(ctx, time.Second)
		list, err := s.cluster.Fission.CoreV1().FissionTenants().List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(list.Items, func(t fv1.FissionTenant) bool {
			return !meta.IsStatusConditionTrue(t.Status.Conditions, fv1.FissionTenantConditionReady)
		})
	})
}

// awaitActive waits until the executor serves n namespaces beside "default", and has no other on its hands.
func (s *scenario) awaitActive(ctx context.Context, n int) error {
	return rig.Await(ctx, patience, fmt.Sprint(n, " tenants are active"), func() bool {
		pause(ctx, 100*time.Millisecond)
		list, err := s.cluster.Admin().CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return false
		}
		reasons := map[string]int{}
		for i := range list.Items {
			reasons[rig.Condition(&list.Items[i]).Reason]++
		}
		return reasons["Active"] == n+1 && reasons[""] == len(list.Items)-n-1
	})
}
