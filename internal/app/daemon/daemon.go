// Package daemon runs a manager, provisioning and the HTTP endpoints from one config.
package daemon

import (
	"context"
	"fmt"
	"net"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// Options is what the command line adds to the config file.
type Options struct {
	Config      *config.Config
	Overrides   []config.Override // those that made Config, for the later states of a stored one
	REST        *rest.Config
	Listen      string // health and metrics; empty for none
	AdminListen string // the status page and pprof; empty for none
	ForceSweep  bool
	SpareRole   string // a ClusterRole, as rights.Spare describes it; empty for none
	Log         logr.Logger

	// Started, if set, is called once the ports are open, just before the manager runs.
	Started func(Running)
}

// Running is a daemon that has started. An address is nil if it was not asked for.
type Running struct {
	Manager         *tenantry.Manager
	Addr, AdminAddr net.Addr
}

// Run serves until ctx ends, and returns once everything has stopped. If the config
// came from the cluster, Run follows its changes.
func Run(ctx context.Context, opts Options) error {
	registry := NewRegistry()
	mgr, target, err := newManager(opts, registry)
	if err != nil {
		return err
	}
	reloader := newReloader(opts, target, registry)
	disconnect := func() {}
	defer func() { disconnect() }()
	return Host(ctx, opts, mgr, registry, func(ctx context.Context, group *errgroup.Group) error {
		if opts.SpareRole != "" {
			keeper, closeKeeper, err := newSpareKeeper(opts)
			if err != nil {
				return err
			}
			disconnect = closeKeeper
			keeper.expect(ctx, opts.Config)
			reloader.expect = keeper.expect
			group.Go(func() error {
				keeper.run(ctx)
				return nil
			})
		}
		if opts.Config.From != nil {
			group.Go(func() error { return follow(ctx, opts, reloader) })
		}
		return nil
	})
}

// NewRegistry has the metrics of the process itself.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Host runs a manager behind the probes, the metrics and the status page, beside whatever start adds to the group.
func Host(ctx context.Context, opts Options, mgr *tenantry.Manager, registry prometheus.Gatherer, start func(context.Context, *errgroup.Group) error) error {
	if err := Reach(ctx, opts.REST); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	public, err := listen("--listen", opts.Listen, publicHandler(ctx, mgr, registry), opts.Log)
	if err != nil {
		return err
	}
	defer public.close()
	admin, err := listen("--admin-listen", opts.AdminListen, adminHandler(mgr), opts.Log)
	if err != nil {
		return err
	}
	defer admin.close()

	opts.Log.Info("starting", "server", opts.REST.Host, "selector", opts.Config.Selector, "namespaces", len(opts.Config.Namespaces),
		"objects", len(opts.Config.Provision.Objects), "listen", public.String(), "adminListen", admin.String())
	if opts.Started != nil {
		opts.Started(Running{Manager: mgr, Addr: public.addr(), AdminAddr: admin.addr()})
	}
	if err := start(ctx, group); err != nil {
		return err
	}
	group.Go(public.serve)
	group.Go(admin.serve)
	group.Go(func() error {
		select {
		case <-mgr.Ready():
			opts.Log.Info("ready", "tenants", len(mgr.Snapshot()))
		case <-ctx.Done():
		}
		return nil
	})
	group.Go(func() error {
		// The ports outlive the drain, so that a liveness probe does not cut it short.
		defer public.close()
		defer admin.close()
		if err := mgr.Run(ctx); err != nil {
			return err
		}
		opts.Log.Info("stopped")
		return nil
	})
	return group.Wait()
}

// newManager does no I/O, so Check can use it to learn what the library would refuse.
// The updater is of use only for a config from the cluster.
func newManager(opts Options, registry prometheus.Registerer) (mgr *tenantry.Manager, target updater, err error) {
	options := opts.manager()
	options.Registerer = registry
	if mgr, err = tenantry.New(opts.REST, options); err != nil {
		return nil, nil, err
	}
	// A named install without objects may have had some, and must then say that it holds them.
	switch {
	case opts.Config.Name == "":
		target = &tenantsOnly{mgr, opts.Config.Namespaces}
	case opts.Config.From == nil:
		err = provision.Register(mgr, opts.provision())
	default:
		target, err = provision.Start(mgr, opts.provision())
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot set up provisioning: %w", err)
	}
	return mgr, target, nil
}

func (o Options) manager() tenantry.Options {
	c := o.Config
	options := tenantry.Options{
		Name: c.Name, Selector: c.Selector, Namespaces: c.Namespaces,
		Shards: c.Shards, Workers: c.Workers, MaxLoads: c.MaxLoads,
		Resync: c.Resync, DrainTimeout: c.DrainTimeout,
		Conditions: c.Conditions, Requires: c.Requires,
		Logger: o.Log,
	}
	if co := c.Coordination; co != nil {
		options.Coordination = &tenantry.Coordination{Namespace: co.Namespace, Identity: co.Identity, LeaseDuration: co.LeaseDuration}
	}
	return options
}

func (o Options) provision() provision.Options {
	p := o.Config.Provision
	return provision.Options{
		Objects: p.Unstructured(), KeepOnLeave: p.KeepOnLeave,
		Namespace: p.Namespace, MaxDeletes: maxDeletes(p.MaxDeletes), ForceSweep: o.ForceSweep,
	}
}

// maxDeletes translates the file's limit for provision.Options, whose zero value is no limit.
func maxDeletes(limit *int) int {
	switch {
	case limit == nil:
		return 0
	case *limit == 0:
		return -1
	}
	return *limit
}
