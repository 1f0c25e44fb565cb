// Package provision keeps a set of objects in every tenant: ServiceAccounts, Roles,
// bindings, quotas, any kind. It repairs drift at once, prunes what leaves the set, and
// cleans up after tenants that leave. It changes an object that it did not create only if
// the manifest says so.
//
// docs/provisioning.md describes the behaviour, what is stored and the rights needed.
package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/apply"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// Name is the subscriber's name, in snapshots, conditions and metrics.
const Name = "provision"

// Options says what to provision.
type Options struct {
	// Objects are copied into every tenant, with their variables replaced, as their
	// tenantry.io/ annotations direct. A cluster-scoped object needs $(NAMESPACE) in its name.
	Objects []*unstructured.Unstructured
	// KeepOnLeave leaves the objects in place when a namespace stops being a tenant.
	KeepOnLeave bool
	// Namespace holds the record: a ConfigMap with the kinds in use and the deletions that
	// are held. It defaults to the manager's coordination namespace, then the Pod's own,
	// then "default".
	Namespace string
	// ForceSweep allows the deletions that are otherwise held as likely mistakes: of everything
	// because Objects is empty, after a mass departure, and after the record was lost.
	ForceSweep bool
	// MaxDeletes bounds the deletes in one hour, over all replicas. More are held until
	// "tenantry approve". Zero is no limit, and a negative number holds every delete.
	MaxDeletes int
}

// Register subscribes provisioning to mgr, ahead of the caches. mgr needs an explicit
// Options.Name, which identifies the objects as its own from one process to the next.
func Register(mgr *tenantry.Manager, opts Options) error {
	_, err := register(mgr, opts)
	return err
}

func register(mgr *tenantry.Manager, opts Options) (*apply.Engine, error) {
	config, err := configure(mgr, opts)
	if err != nil {
		return nil, err
	}
	engine, err := apply.New(config)
	if err != nil {
		return nil, fmt.Errorf("provision: %w", err)
	}
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: Name, BeforeCaches: true, Add: engine.Ensure, Resync: engine.Ensure, Remove: engine.Remove,
		AlwaysRemove: true, Acquired: engine.Took, Annotations: config.Install.Annotations(),
	})
	if err != nil {
		return nil, err
	}
	o := mgr.Options()
	if o.Registerer != nil {
		held := prometheus.GaugeOpts{Name: "tenantry_provision_held_deletions", Help: "Deletions in this replica's shards that wait for approval."}
		if err := o.Registerer.Register(prometheus.NewGaugeFunc(held, func() float64 { return float64(engine.Held()) })); err != nil {
			return nil, fmt.Errorf("provision: cannot register metrics: %w", err)
		}
	}
	for _, t := range config.Install.Templates {
		for _, warning := range t.Warnings {
			o.Logger.WithName(Name).Info("Check a manifest", "object", t.String(), "warning", warning.Error())
		}
	}
	extend.Ledger(mgr).Open(engine.Inventory.Entries)
	mgr.Go(func(ctx context.Context) { engine.Run(ctx, extend.Feeds(mgr)) })
	return engine, nil
}

func configure(mgr *tenantry.Manager, opts Options) (apply.Config, error) {
	o := mgr.Options()
	if !extend.Named(mgr) {
		return apply.Config{}, errors.New("provisioning needs an explicit Options.Name, since installs of one name prune each other's objects")
	}
	if faults := validation.IsDNS1123Label(opts.Namespace); opts.Namespace != "" && len(faults) > 0 {
		return apply.Config{}, fmt.Errorf("provision: Namespace %q: %s", opts.Namespace, faults[0])
	}
	install, err := plan.Compile(o.Name, o.Selector, opts.Objects, opts.KeepOnLeave)
	if err != nil {
		return apply.Config{}, fmt.Errorf("provision: %w", err)
	}
	own, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // absent outside a cluster
	return apply.Config{
		Install: install, Host: host{mgr}, Server: server{extend.Feeds(mgr), extend.Feeds(mgr).Client}, REST: mgr.RESTConfig(), MaxDeletes: opts.MaxDeletes, Force: opts.ForceSweep, Now: time.Now,
		Namespace: cmp.Or(opts.Namespace, cmp.Or(o.Coordination, &tenantry.Coordination{}).Namespace, strings.TrimSpace(string(own)), metav1.NamespaceDefault),
	}, nil
}

type host struct{ *tenantry.Manager }

func (h host) Tenants() int             { return extend.Selected(h.Manager) }
func (h host) Recheck(namespace string) { h.Resync(namespace, Name) }

// Silence spares a replica that owns a shard, since it has nobody to fight over its conditions.
func (h host) Silence(superseded bool) {
	extend.Silence(h.Manager, superseded && h.Options().Coordination == nil)
}

type server struct {
	*feed.Env
	*client.Client
}
