package contender

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/loadtest/internal/function"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// startTenantry runs a Manager with its default options, which finds the tenants by label.
func startTenantry(opts tenantry.WatchOptions) func(context.Context, *job) error {
	return func(ctx context.Context, j *job) error {
		mgr, err := newManager(j)
		if err != nil {
			return err
		}
		j.manager = mgr
		if j.Transform > 0 {
			opts.Transform = func(tenantry.Object) error {
				time.Sleep(j.Transform)
				return nil
			}
		}
		err = errors.Join(
			handleView[*corev1.Pod](mgr, opts, "pods", j),
			handleView[*appsv1.Deployment](mgr, opts, "deployments", j),
			handleView[*corev1.Service](mgr, opts, "services", j),
			handleView[*corev1.ConfigMap](mgr, opts, "configmaps", j),
			handleView[*corev1.Secret](mgr, opts, "secrets", j))
		if err == nil && j.Functions {
			err = handleView[*function.Function](mgr, opts, "functions", j)
		}
		if err == nil && j.Follow {
			err = recordJoins(mgr, j.handler)
		}
		if err != nil {
			return err
		}
		go func() {
			if err := mgr.Run(ctx); err != nil {
				j.fail(fmt.Errorf("the manager stopped: %w", err))
			}
		}()
		return await(ctx, mgr.Ready())
	}
}

func newManager(j *job) (*tenantry.Manager, error) {
	// It logs errors only, as the peers do.
	options := tenantry.Options{Selector: j.Selector, Shards: Shards, Logger: klog.Background().V(1), Registerer: j.metrics}
	if j.Install == "" {
		return tenantry.New(j.config, options)
	}
	c, err := config.Load(j.Install)
	if err != nil {
		return nil, err
	}
	options.Name, options.Conditions = c.Name, c.Conditions
	mgr, err := tenantry.New(j.config, options)
	if err != nil {
		return nil, err
	}
	// Churn would otherwise be held as a mass departure.
	return mgr, provision.Register(mgr, provision.Options{Objects: c.Provision.Unstructured(), Namespace: c.Provision.Namespace, ForceSweep: true})
}

func recordJoins(mgr *tenantry.Manager, h *handler) error {
	return mgr.Subscribe(tenantry.Subscriber{
		Name: "joins",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			t.Go(func(ctx context.Context) {
				// The tenant turns active as soon as this Add has returned.
				for ctx.Err() == nil {
					if mgr.Active(t.Name) {
						h.joined(t.Name)
						return
					}
					runtime.Gosched()
				}
			})
			return nil
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	})
}

func handleView[T tenantry.Object](mgr *tenantry.Manager, opts tenantry.WatchOptions, name string, j *job) error {
	h := j.handler
	view, err := tenantry.Watch[T](mgr, opts)
	if err != nil {
		return err
	}
	j.lists = append(j.lists, func(tenant string) error {
		_, err := view.List(tenant)
		return err
	})
	_, err = view.Handle(name, func(_ context.Context, event tenantry.Event[T]) error {
		if event.Deleted {
			h.observe(event.Object, deleted)
		} else {
			h.observe(event.Object, added)
		}
		return nil
	})
	return err
}

// use lists every kind in some tenants, every second until ctx ends.
func (j *job) use(ctx context.Context, tenants []string) {
	go wait.UntilWithContext(ctx, func(context.Context) {
		for _, tenant := range tenants {
			for _, list := range j.lists {
				if err := list(tenant); err != nil {
					j.fail(err)
				}
			}
		}
	}, time.Second)
}
