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
	"sync"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/pace"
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
	// ForceSweep allows the two deletions that are otherwise held as likely mistakes: of
	// everything, because Objects is empty, and from most namespaces, because they left unseen.
	ForceSweep bool
	// MaxDeletes bounds the deletes in one hour, over all replicas. More are held until
	// "tenantry approve". Zero is no limit, and a negative number holds every delete.
	MaxDeletes int
}

// A provisioner has four kinds of worker. The lifecycle calls it for tenants, the sweeper
// clears namespaces that are not, each kind follows its watch, and the record has a loop.
// The first two only gather a plan's input: package plan decides, and a writer acts.
type provisioner struct {
	manager *tenantry.Manager
	log     logr.Logger
	install *plan.Install
	owns    func(namespace string) bool // whether the views hold its objects

	feeds   *feed.Env
	objects rest.Interface
	core    typedcorev1.CoreV1Interface
	retries *rate.Limiter
	yielded *semaphore.Weighted
	seats   *seats
	pacer   *pace.Pacer[target, write]

	kinds     *kinds
	originals map[originalKey]*original
	members   *members
	record    *record
	gate      *gate
	sweeper   *sweeper
}

// Register subscribes provisioning to mgr, ahead of the caches. mgr needs an explicit
// Options.Name, which identifies the objects as its own from one process to the next.
func Register(mgr *tenantry.Manager, opts Options) error {
	p, err := newProvisioner(mgr, opts)
	if err != nil {
		return err
	}
	return p.register()
}

func (p *provisioner) register() error {
	mgr, o := p.manager, p.manager.Options()
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: Name, BeforeCaches: true, Add: p.reconcile, Resync: p.reconcile, Remove: p.remove,
		AlwaysRemove: true, Acquired: p.took, Annotations: p.install.Annotations(),
	})
	if err != nil {
		return err
	}
	if o.Registerer != nil {
		held := prometheus.GaugeOpts{Name: "tenantry_provision_held_deletions", Help: "Deletions in this replica's shards that wait for approval."}
		if err := o.Registerer.Register(prometheus.NewGaugeFunc(held, func() float64 { return float64(p.gate.total()) })); err != nil {
			return fmt.Errorf("provision: cannot register metrics: %w", err)
		}
	}
	for _, t := range p.install.Templates {
		for _, warning := range t.Warnings {
			p.log.Info("Check a manifest", "object", t.String(), "warning", warning.Error())
		}
	}
	extend.Ledger(mgr).Open(p.kinds.entries)
	mgr.Go(p.run)
	return nil
}

// newProvisioner does no I/O.
func newProvisioner(mgr *tenantry.Manager, opts Options) (*provisioner, error) {
	o := mgr.Options()
	if !extend.Named(mgr) {
		return nil, errors.New("provisioning needs an explicit Options.Name, since installs of one name prune each other's objects")
	}
	if faults := validation.IsDNS1123Label(opts.Namespace); opts.Namespace != "" && len(faults) > 0 {
		return nil, fmt.Errorf("provision: Namespace %q: %s", opts.Namespace, faults[0])
	}
	install, err := plan.Compile(o.Name, o.Selector, opts.Objects, opts.KeepOnLeave)
	p := &provisioner{
		manager: mgr, feeds: extend.Feeds(mgr), log: o.Logger.WithName(Name), install: install, pacer: pace.New[target, write](), members: newMembers(),
		retries: newRetryBudget(), yielded: semaphore.NewWeighted(maxYielded),
		owns: func(namespace string) bool { return mgr.Standing(namespace).Owned },
	}
	if err := errors.Join(err, p.connect(mgr.RESTConfig())); err != nil {
		return nil, fmt.Errorf("provision: %w", err)
	}
	p.seats = newSeats(func(ctx context.Context, path string) error {
		return p.objects.Get().Throttle(nil).MaxRetries(0).AbsPath(path).Do(ctx).Error()
	})
	p.kinds, p.originals, p.sweeper = newKinds(p), newOriginals(p), newSweeper(p)
	p.record = newRecord(p, cmp.Or(opts.Namespace, cmp.Or(o.Coordination, &tenantry.Coordination{}).Namespace, ownNamespace()))
	p.gate = newGate(p, plan.Gate{Config: install.Config(o.Selector, o.Namespaces, opts.MaxDeletes), Empty: len(install.Templates) == 0, Force: opts.ForceSweep})
	return p, nil
}

func ownNamespace() string {
	name, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // absent outside a cluster
	return cmp.Or(strings.TrimSpace(string(name)), metav1.NamespaceDefault)
}

func (p *provisioner) connect(config *rest.Config) (err error) {
	if p.objects, err = rest.UnversionedRESTClientFor(dynamic.ConfigFor(config)); err != nil {
		return err
	}
	p.core, err = typedcorev1.NewForConfig(config)
	return err
}

func (p *provisioner) run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	p.kinds.start(ctx, &workers)
	for _, o := range p.originals {
		workers.Go(func() { o.run(ctx) })
	}
	workers.Go(func() { p.sweeper.run(ctx) })
	workers.Go(func() { p.seats.run(ctx) })
	p.record.run(ctx)
}

// took notes that the views lack a shard's objects until they are loaded again.
func (p *provisioner) took(shard int) {
	p.members.took(shard, p.kinds.generation.Add(1))
	for _, k := range p.kinds.all() {
		k.reload()
	}
}

// noticed hands a namespace in which something has changed to whoever is responsible for it.
func (p *provisioner) noticed(namespace string) {
	if p.members.has(namespace) {
		p.manager.Resync(namespace, Name)
	} else {
		p.sweeper.wake()
	}
}

// recheckAll has every namespace planned again, which costs no request where nothing is due.
func (p *provisioner) recheckAll() {
	for _, name := range p.members.names() {
		p.manager.Resync(name, Name)
	}
	p.sweeper.wake()
}
