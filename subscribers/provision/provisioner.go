package provision

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/provisioning/apply"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/leak"
)

// A Provisioner is provisioning whose config can change while it runs. It is safe for concurrent use.
type Provisioner struct {
	manager *tenantry.Manager
	id      string
	current atomic.Pointer[term]

	mu     sync.Mutex // is held for an update
	listed []string
}

// A term is the time of one config, which has an engine of its own.
type term struct {
	*apply.Engine
	chosen chan struct{} // closed once the manager has its tenants, which its census needs
	over   context.Context
	end    context.CancelFunc
}

// Start is Register for a program that will call Update.
func Start(mgr *tenantry.Manager, opts Options) (*Provisioner, error) { return start(mgr, opts, true) }

func start(mgr *tenantry.Manager, opts Options, updates bool) (*Provisioner, error) {
	o := mgr.Options()
	p := &Provisioner{manager: mgr, id: rand.Text()[:10], listed: o.Namespaces}
	t, annotations, err := p.begin(opts, o.Selector, o.Namespaces)
	if err != nil {
		return nil, err
	}
	close(t.chosen)
	if p.current.Store(t); updates {
		annotations = []string{tenantry.AnyAnnotation}
	}
	ensure := func(ctx context.Context, tenant tenantry.Tenant) error {
		return p.call(ctx, func(ctx context.Context, t *term) error { return t.Ensure(ctx, tenant) })
	}
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: Name, BeforeCaches: true, AlwaysRemove: true, Add: ensure, Resync: ensure, Annotations: append(annotations, manifest.PausedAnnotation),
		Acquired: func(shard int) { p.current.Load().Took(shard) },
		Remove: func(ctx context.Context, tenant tenantry.Tenant, why tenantry.Reason) error {
			return p.call(ctx, func(ctx context.Context, t *term) error { return t.Remove(ctx, tenant, why) })
		},
	})
	if err != nil {
		return nil, err
	}
	if o.Registerer != nil {
		gauge := func(name, help string, read func(*term) int) error {
			return o.Registerer.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read(p.current.Load())) }))
		}
		if err := errors.Join(gauge("tenantry_provision_held_deletions", "Deletions in this replica's shards that wait for approval.", (*term).Held),
			gauge("tenantry_provision_paused_tenants", "Namespaces in this replica's shards that are paused.", (*term).Paused)); err != nil {
			return nil, fmt.Errorf("provision: cannot register metrics: %w", err)
		}
	}
	extend.Ledger(mgr).Open(func() []leak.Entry { return p.current.Load().Inventory.Entries() })
	extend.Finally(mgr, func(ctx context.Context) { p.current.Load().SignOff(ctx) })
	mgr.Go(p.run)
	return p, nil
}

// begin does no I/O. It also returns the annotations of a Namespace that the config reads.
func (p *Provisioner) begin(opts Options, selector string, listed []string) (*term, []string, error) {
	config, err := configure(p.manager, opts, selector, listed)
	if err != nil {
		return nil, nil, err
	}
	config.ID = p.id
	t := &term{chosen: make(chan struct{})}
	if t.Engine, err = apply.New(config); err != nil {
		return nil, nil, fmt.Errorf("provision: %w", err)
	}
	for _, template := range config.Install.Templates {
		for _, warning := range template.Warnings {
			p.manager.Options().Logger.WithName(Name).Info("Check a manifest", "object", template.String(), "warning", warning.Error())
		}
	}
	t.over, t.end = context.WithCancel(context.Background())
	return t, config.Install.Annotations(), nil
}

// call ends work with its term, and does it again in the next, so that no tenant sees an update as a fault.
func (p *Provisioner) call(ctx context.Context, work func(context.Context, *term) error) error {
	for {
		t := p.current.Load()
		inner, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(t.over, cancel)
		err := work(inner, t)
		stop()
		if cancel(); t.over.Err() == nil || ctx.Err() != nil {
			return err
		}
	}
}

func (p *Provisioner) run(ctx context.Context) {
	_ = p.call(ctx, func(ctx context.Context, t *term) error { // it never fails
		<-t.chosen
		t.Run(ctx, extend.Feeds(p.manager))
		return nil
	})
}

// Update replaces the options, and the manager's Selector and Namespaces. A tenant gets one write for each
// object that changes, and notices nothing else. If Update fails, nothing has changed.
func (p *Provisioner) Update(opts Options, selector string, namespaces []string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	selector, namespaces = strings.TrimSpace(selector), slices.Clone(namespaces)
	if _, err := labels.Parse(selector); err != nil {
		return fmt.Errorf("provision: bad selector %q: %w", selector, err)
	} else if (selector == "") != (p.manager.Options().Selector == "") {
		return errors.New("provision: adding or removing the selector needs a restart, since only a selector reads Namespaces")
	} else if i := slices.IndexFunc(namespaces, func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 }); i >= 0 {
		return fmt.Errorf("provision: %q is not the name of a namespace", namespaces[i])
	}
	t, _, err := p.begin(opts, selector, namespaces)
	if err != nil {
		return err
	}
	p.current.Swap(t).end()
	for _, name := range namespaces {
		_, _ = p.manager.AddNamespace(name) // it has been checked, as has the selector
	}
	if selector != "" {
		_ = p.manager.SetSelector(selector)
	}
	for _, name := range p.listed {
		if !slices.Contains(namespaces, name) {
			p.manager.RemoveNamespace(name)
		}
	}
	p.listed = namespaces
	close(t.chosen)
	for _, tenant := range p.manager.Snapshot() {
		p.manager.Resync(tenant.Name, Name)
	}
	return nil
}

// Refuse notes in the record why a new config is not in force, for "tenantry status". nil or an Update clears it.
func (p *Provisioner) Refuse(why error) { p.current.Load().Refuse(why) }
