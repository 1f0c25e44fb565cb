// Package provision keeps a set of objects in every tenant: ServiceAccounts, Roles,
// bindings, quotas, any kind. It repairs drift at once, prunes what leaves the set, and
// cleans up after tenants that leave. It never changes an object that it did not create.
//
// docs/provisioning.md describes the behaviour, what is stored and the rights needed.
package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/host"
	"github.com/tenantry/tenantry/internal/manifest"
	"github.com/tenantry/tenantry/internal/part"
)

// Name is the subscriber's name, in snapshots, conditions and metrics.
const Name = "provision"

// Options says what to provision.
type Options struct {
	// Objects are copied into every tenant, with $(NAMESPACE) replaced in each string.
	// A cluster-scoped object must have it in its name.
	Objects []*unstructured.Unstructured
	// KeepOnLeave leaves the objects in place when a namespace stops being a tenant.
	KeepOnLeave bool
	// Namespace holds the ConfigMap that records the kinds in use. It defaults to
	// the manager's coordination namespace, then the Pod's own, then "default".
	Namespace string
	// ForceSweep allows the two deletions that are otherwise held as likely mistakes: of
	// everything, because Objects is empty, and from most namespaces, because they left unseen.
	ForceSweep bool
}

// Register subscribes provisioning to mgr, ahead of the caches. mgr needs an explicit
// Options.Name, which identifies the objects as its own from one process to the next.
func Register(mgr *tenantry.Manager, opts Options) error {
	h := host.Of(mgr)
	if !h.NameIsExplicit {
		return errors.New("provisioning needs an explicit Options.Name, since installs of one name prune each other's objects")
	}
	p := &provisioner{
		host: h, log: h.Log.WithName(Name), options: opts,
		members: map[string]*member{}, sweeping: map[string]chan struct{}{},
		left: map[string]time.Time{}, takenAt: map[int]uint64{},
	}
	p.generation.Store(1)
	p.sweeper = &sweeper{p: p, woken: make(chan struct{}, 1), held: map[string]bool{}}
	p.record = &record{p: p, namespace: opts.Namespace, name: manifest.RecordName(h.Name), settled: make(chan struct{})}
	if opts.Namespace == "" {
		p.record.namespace = cmp.Or(h.CoordinationNamespace, ownNamespace())
	} else if faults := validation.IsDNS1123Label(opts.Namespace); len(faults) > 0 {
		return fmt.Errorf("provision: Namespace %q: %s", opts.Namespace, faults[0])
	}
	if err := errors.Join(p.compile(opts.Objects), p.connect(mgr.RESTConfig())); err != nil {
		return fmt.Errorf("provision: %w", err)
	}

	p.part = &part.Part{Name: Name, Stage: part.Grant, Start: p.reconcile, Resync: p.reconcile, Stop: p.stop, AlwaysStop: true}
	if err := h.AddPart(p.part); err != nil {
		return err
	}
	h.Ledger.Open(p.entries)
	h.OnTake(p.took)
	h.Go(p.run)
	return nil
}

func ownNamespace() string {
	name, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // absent outside a cluster
	return cmp.Or(strings.TrimSpace(string(name)), metav1.NamespaceDefault)
}

// A provisioner has three kinds of worker. The lifecycle calls reconcile and stop for
// tenants, the sweeper clears namespaces that are not, and each kind follows its watch.
type provisioner struct {
	host      *host.Host
	log       logr.Logger
	options   Options
	templates []manifest.Template // in the order to apply
	wanted    map[schema.GroupKind]*kind
	objects   dynamic.Interface
	core      typedcorev1.CoreV1Interface
	part      *part.Part
	record    *record
	sweeper   *sweeper

	generation atomic.Uint64 // grows with each shard taken

	mu       sync.Mutex // guards the fields below; never held during a request
	kinds    []*kind    // wanted and retired; replaced, never changed in place
	members  map[string]*member
	sweeping map[string]chan struct{} // each closes when its namespace is swept
	left     map[string]time.Time     // the namespaces that were cleared of late
	takenAt  map[int]uint64           // the generation in which each shard was taken
}

func (p *provisioner) compile(objects []*unstructured.Unstructured) error {
	p.wanted = map[schema.GroupKind]*kind{}
	for i, obj := range objects {
		t, err := manifest.New(obj)
		if err != nil {
			return fmt.Errorf("object at index %d: %w", i, err)
		}
		if slices.ContainsFunc(p.templates, t.Same) {
			return fmt.Errorf("object at index %d: %s is listed twice; rename or remove one", i, t)
		}
		k := p.wanted[t.GVK.GroupKind()]
		if k == nil {
			k = p.newKind(t.GVK)
			p.wanted[t.GVK.GroupKind()], p.kinds = k, append(p.kinds, k)
		} else if k.gvk != t.GVK {
			return fmt.Errorf("object at index %d: %s is %s, but an earlier one is %s; use one version for each kind", i, t, t.GVK.Version, k.gvk.Version)
		}
		p.templates, k.templates = append(p.templates, t), append(k.templates, t)
	}
	slices.SortStableFunc(p.templates, func(a, b manifest.Template) int { return cmp.Compare(rank(a.GVK), rank(b.GVK)) })
	return nil
}

// rank puts roles before their bindings, which the server checks against them.
func rank(gvk schema.GroupVersionKind) int {
	if manifest.IsRole(gvk.GroupKind()) {
		return 0
	}
	return 1
}

func (p *provisioner) connect(config *rest.Config) (err error) {
	if p.objects, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	p.core, err = typedcorev1.NewForConfig(config)
	return err
}

func (p *provisioner) run(ctx context.Context) {
	select {
	case <-p.host.Discovered: // a load before this would keep nothing, and be repeated
	case <-ctx.Done():
		return
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	for _, k := range p.wanted {
		workers.Go(func() { k.run(ctx) })
	}
	workers.Go(func() { p.sweeper.run(ctx) })
	p.record.run(ctx, func(k *kind) {
		ctx, stop := context.WithCancel(ctx)
		k.stop = stop
		workers.Go(func() { k.run(ctx) })
	})
}

func (p *provisioner) holdsEverything() bool { return len(p.templates) == 0 && !p.options.ForceSweep }

func (p *provisioner) refTo(t manifest.Template, tenant string) ref {
	return ref{p.wanted[t.GVK.GroupKind()], manifest.Expand(t.Name, tenant)}
}

func (p *provisioner) allKinds() []*kind {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.kinds
}

// addRetired returns a new view for a kind in the record, or nil if it has one.
func (p *provisioner) addRetired(gvk schema.GroupVersionKind) *kind {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(p.kinds, func(k *kind) bool { return k.gvk.GroupKind() == gvk.GroupKind() }) {
		return nil
	}
	k := p.newKind(gvk)
	p.kinds = append(slices.Clip(p.kinds), k)
	return k
}

func (p *provisioner) dropRetired(kinds []*kind) {
	if len(kinds) == 0 {
		return
	}
	p.mu.Lock()
	p.kinds = slices.DeleteFunc(slices.Clone(p.kinds), func(k *kind) bool { return slices.Contains(kinds, k) })
	p.mu.Unlock()
	for _, k := range kinds {
		k.stop()
		p.log.Info("no longer following a kind that left the config", "kind", k.gvk.Kind)
	}
	p.recheckAll()
}
