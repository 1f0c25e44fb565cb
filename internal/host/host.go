// Package host is the inside of a Manager, for the packages of this module that
// extend one. It keeps that reach out of the public API.
package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/feed"
	"github.com/tenantry/tenantry/internal/kube"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// ErrStopped is returned for additions to a manager that has stopped.
var ErrStopped = errors.New("tenantry: the manager has stopped")

// Anchor is embedded in the Manager, so that Of can find its Host.
type Anchor struct{ h *Host }

// NewAnchor returns the anchor of h.
func NewAnchor(h *Host) Anchor { return Anchor{h} }

func (a Anchor) host() *Host { return a.h }

// Of returns the Host of a *tenantry.Manager.
func Of(manager interface{ host() *Host }) *Host { return manager.host() }

// Host holds what a manager's components share. Its fields never change.
type Host struct {
	Name           string
	NameIsExplicit bool
	// WatchesNamespaces is false with a static list alone. Tenants then have no
	// UID, and the process may have no right on Namespace objects.
	WatchesNamespaces bool
	// Matches reports whether the selector makes a namespace a tenant.
	Matches func(name string, labels map[string]string) bool
	// CoordinationNamespace is empty without Coordination.
	CoordinationNamespace string
	Shards, Workers       int
	DrainTimeout          time.Duration

	Log     logr.Logger
	Scheme  *runtime.Scheme
	Client  *kube.Client
	Feeds   *feed.Env
	Table   *shard.Table
	Metrics *metrics.Metrics
	Ledger  *leak.Ledger

	// Confirm fails unless a live read shows that the Lease of the namespace's shard
	// is still that epoch's, with time to spare. It is nil without Coordination.
	Confirm func(ctx context.Context, namespace string, epoch uint64) error

	// Discovered closes once the tenants found at start are known, and without
	// Coordination are members too.
	Discovered chan struct{}
	// Assigned closes once this process has taken its first share of the shards.
	Assigned chan struct{}

	// Selection is the selector and the list that the process started with.
	Selection []string
	// Registerer is nil if the metrics go nowhere.
	Registerer prometheus.Registerer
	// Silent leaves the conditions to another process of this name.
	Silent atomic.Bool

	Sources Sources

	services services

	mu       sync.Mutex // guards all below
	parts    []*part.Part
	onTake   []func(shard int)
	started  bool
	stopping bool
}

// AddPart gives every tenant another part, also while running.
func (h *Host) AddPart(p *part.Part) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopping {
		return ErrStopped
	}
	if slices.ContainsFunc(h.parts, func(q *part.Part) bool { return q.Name == p.Name }) {
		return fmt.Errorf("tenantry: the name %q is already in use", p.Name)
	}
	parts := append(slices.Clone(h.parts), p)
	if err := checkOrder(parts, h.started); err != nil {
		return err
	}
	h.parts = parts
	h.Table.AddPart(p)
	return nil
}

// Retire takes resources out of every tenant.
func (h *Host) Retire(parts ...*part.Part) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.parts = slices.DeleteFunc(h.parts, func(p *part.Part) bool { return slices.Contains(parts, p) })
	h.Table.Retire(parts...)
}

// Poke asks for p's Resync of a tenant now. It does nothing before p's first Start.
func (h *Host) Poke(namespace string, p *part.Part) { h.Table.Poke(namespace, p) }

// Hold returns a context that lasts while this process owns the namespace's
// shard. A hand-over waits until done is called. ok is false if it is not owned.
func (h *Host) Hold(namespace string) (ctx context.Context, done func(), ok bool) {
	return h.Table.Hold(namespace)
}

// ShardOf places a namespace.
func (h *Host) ShardOf(namespace string) int { return shard.Of(namespace, h.Shards) }

// Owns reports whether this process owns the namespace's shard.
func (h *Host) Owns(namespace string) bool { return h.Table.Standing(namespace).Owned }

// Selected reports whether the namespace should be a tenant, of any replica. It
// means nothing before Discovered closes, which is before any shard is taken.
func (h *Host) Selected(namespace string) bool { return h.Table.Standing(namespace).Selected }

// Member reports whether the namespace has a membership here, even one that is ending.
func (h *Host) Member(namespace string) bool { return h.Table.Standing(namespace).Member }

// OnTake adds a function to call each time a shard is taken. Owns is already
// true then, but no part of its tenants has started. It must not block.
func (h *Host) OnTake(fn func(shard int)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onTake = append(h.onTake, fn)
}

// Take starts work on a shard.
func (h *Host) Take(index int, epoch uint64) {
	h.mu.Lock()
	listeners := slices.Clone(h.onTake)
	h.mu.Unlock()
	h.Table.Take(index, epoch, func() {
		for _, fn := range listeners {
			fn(index)
		}
	})
}

// Begin marks the start of Run. It fails on a second run, and if a subscriber
// waits for one that was never added.
func (h *Host) Begin() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.started {
		return errors.New("tenantry: Run was already called; make a new Manager to run again")
	}
	if err := checkOrder(h.parts, true); err != nil {
		return err
	}
	h.started = true
	return nil
}

// DrainDeadline is when work that is told to stop now must have ended. The last
// twentieth of DrainTimeout is kept for what follows.
func (h *Host) DrainDeadline() time.Time { return time.Now().Add(h.DrainTimeout - h.DrainTimeout/20) }

// Stopping refuses further parts.
func (h *Host) Stopping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stopping = true
}

// Go runs a service from the start of Run, or from now if that has passed. Its
// context ends after the tenants have stopped, and Run waits for it to return.
// It reports false, and runs nothing, if that end has already come.
func (h *Host) Go(service func(context.Context)) bool { return h.services.add(service) }

// Values returns a context with the values of Run's, that never ends. It is for
// use while running.
func (h *Host) Values() context.Context { return h.services.values }

// StartServices starts what Go was given, and returns the services' group.
func (h *Host) StartServices(ctx context.Context) *dispatch.Group { return h.services.start(ctx) }

// Subscribers names the parts that are made of calls.
func (h *Host) Subscribers() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.parts {
		if p.Resource == nil {
			names = append(names, p.Name)
		}
	}
	return names
}
