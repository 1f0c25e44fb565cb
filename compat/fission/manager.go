package fission

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
	"github.com/tenantry/tenantry/shard"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

// pollPeriod paces the waits here, which read one shard's table and send no request.
const pollPeriod = 10 * time.Millisecond

// NamespaceRecord is a copy of one tenant's state.
type NamespaceRecord = tenantry.TenantStatus

// NamespacePhase is where a tenant is in its lifecycle. See [tenantry.Phase].
type NamespacePhase = tenantry.Phase

// The phases. A failed part is retried, so NamespacePhaseFailed is not final.
const (
	NamespacePhaseDiscovered    = tenantry.PhaseDiscovered
	NamespacePhaseRegistering   = tenantry.PhaseRegistering
	NamespacePhaseActive        = tenantry.PhaseActive
	NamespacePhaseFailed        = tenantry.PhaseFailed
	NamespacePhaseDeregistering = tenantry.PhaseDeregistering
	NamespacePhaseRemoved       = tenantry.PhaseRemoved
)

// NamespacePartState is how far one subscriber or watch has got for a tenant.
type NamespacePartState = shard.PartState

// The states of a part.
const (
	NamespacePartStatePending  = shard.PartPending
	NamespacePartStateReady    = shard.PartReady
	NamespacePartStateFailed   = shard.PartFailed
	NamespacePartStateStopping = shard.PartStopping
	NamespacePartStateStopped  = shard.PartStopped
)

// NamespaceSubscriber is work to do for each tenant, with the guarantees of a [tenantry.Subscriber].
type NamespaceSubscriber struct {
	// Name identifies it in records, logs and metrics. Required.
	Name string
	// AddFunc is repeated until it succeeds. Its context ends when it returns: use
	// [tenantry.Tenant.Go] for work that lasts. Required.
	AddFunc func(context.Context, tenantry.Tenant) error
	// RemoveFunc drops what the process holds for the tenant. It may delete objects
	// only if it is given DispatchRemove, which it never is at a shutdown or a
	// hand-over. Required.
	RemoveFunc func(context.Context, tenantry.Tenant, RemovalStrategy) error
}

// NamespaceManager is a [tenantry.Manager] under the fork's names. It is safe for concurrent use.
type NamespaceManager struct {
	manager  *tenantry.Manager
	resolver *NamespaceResolver
	strategy RemovalStrategy
	accounts bool
	adopter  *adopt.Adopter // nil with neither adoption nor clean-up
	instance string         // the id to use without an adopter
}

// NewNamespaceManager validates c and returns a manager, whose resolver becomes the
// [DefaultNSResolver]. It does no I/O and starts no goroutine.
func NewNamespaceManager(restConfig *rest.Config, c Config) (*NamespaceManager, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	namespaces := preset.Namespaces{Static: c.Namespaces, Function: c.FunctionNamespace, Builder: c.BuilderNamespace}
	c.Namespaces = namespaces.Tenants()
	manager, err := tenantry.New(restConfig, c.Options)
	if err != nil {
		return nil, err
	}
	m := &NamespaceManager{
		manager: manager, resolver: newResolver(manager, namespaces),
		strategy: c.RemovalStrategy, accounts: c.Accounts != nil, instance: strings.ToLower(rand.Text()[:10]),
	}
	if err := provideAccounts(manager, c); err != nil {
		return nil, err
	}
	m.adopter, err = registerAdoption(manager, c)
	if err != nil {
		return nil, err
	}
	defaultResolver.Store(m.resolver)
	return m, nil
}

// RunManagedNamespaceWatcher serves m's tenants until ctx ends. See [tenantry.Manager.Run].
func RunManagedNamespaceWatcher(ctx context.Context, m *NamespaceManager) error {
	return m.manager.Run(ctx)
}

// Manager returns the Manager underneath, for [tenantry.Watch], Ready and the rest.
func (m *NamespaceManager) Manager() *tenantry.Manager { return m.manager }

// Resolver returns m's resolver.
func (m *NamespaceManager) Resolver() *NamespaceResolver { return m.resolver }

// Snapshot describes the tenants in every phase, in order of name.
func (m *NamespaceManager) Snapshot() []NamespaceRecord { return m.manager.Snapshot() }

// Subscribe adds a subscriber, also while running. For each tenant it follows the
// accounts, the caches and adoption.
func (m *NamespaceManager) Subscribe(s NamespaceSubscriber) error {
	if s.AddFunc == nil || s.RemoveFunc == nil {
		return fmt.Errorf("fission: subscriber %q needs both AddFunc and RemoveFunc", s.Name)
	}
	subscriber := tenantry.Subscriber{
		Name: s.Name, Add: s.AddFunc,
		Remove: func(ctx context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			if why == tenantry.Moved || why == tenantry.Shutdown {
				return s.RemoveFunc(ctx, t, TrackOnly)
			}
			return s.RemoveFunc(ctx, t, m.strategy)
		},
	}
	if m.adopter != nil {
		subscriber.After = []string{m.adopter.Name()}
	}
	return m.manager.Subscribe(subscriber)
}

// Upsert makes a namespace a tenant of this process whatever its labels, until
// DispatchRemove or the resolver's RemoveNamespace.
func (m *NamespaceManager) Upsert(namespace string) error {
	_, err := m.manager.AddNamespace(namespace)
	return err
}

// BootstrapAndDispatch is Upsert for several namespaces. It does not wait: the
// subscribers hear of them once the watcher runs. One bad name does not stop the others.
func (m *NamespaceManager) BootstrapAndDispatch(namespaces ...string) error {
	var errs []error
	for _, namespace := range namespaces {
		errs = append(errs, m.Upsert(namespace))
	}
	return errors.Join(errs...)
}

// DispatchRemove takes a namespace off the static list, and waits until it is removed
// under the configured strategy. The removal goes on if ctx ends first. A subscriber
// must not wait for its own tenant: it uses the resolver's RemoveNamespace.
func (m *NamespaceManager) DispatchRemove(ctx context.Context, namespace string) error {
	m.resolver.RemoveNamespace(namespace)
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(context.Context) (bool, error) {
		standing := m.manager.Standing(namespace)
		if standing.Selected {
			return false, errors.New("it matches the selector or was added again; remove its label")
		}
		return !standing.Member, nil
	})
	if err != nil {
		return fmt.Errorf("fission: namespace %q is not removed: %w", namespace, err)
	}
	return nil
}
