// Package apply carries plans out. It has the settling loop, the one writer, and a limit on the
// requests in flight for each kind. A preview and an uninstall use the same parts.
package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/pace"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/inventory"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/provisioning/record"
)

const (
	// The record is polled, since watching it would take another right. That finds an
	// approval, a newer config, and a record that was deleted.
	pollEvery       = 5 * time.Second
	pollWhileHeld   = time.Second
	pollIfNotNeeded = 10 * time.Minute

	// The requests that are spent on troubles which turn out to last, over all tenants. A retry
	// that succeeds is free, so recovery is as quick as the lifecycle's own retries.
	retryRate  = 25
	retryBurst = 50

	roomBytes = 1 << 20
)

var errWanted = fmt.Errorf("the namespace is a tenant again, so %w", errStop)

// A Host is the manager that says who the tenants are.
type Host interface {
	Options() tenantry.Options
	Standing(namespace string) tenantry.Standing
	Selects(namespace string, labels map[string]string) bool
	Hold(namespace string) (ctx context.Context, done func(), ok bool)
	Ready() <-chan struct{}
	Tenants() int             // of all replicas
	Recheck(namespace string) // asks for a call of Ensure
	Silence(superseded bool)
}

// Config sets up an Engine.
type Config struct {
	ID         string // of the process
	Install    *plan.Install
	Host       Host
	Server     inventory.Server
	REST       *rest.Config
	Namespace  string // of the record
	MaxDeletes int
	Force      bool
	Now        func() time.Time
	Filter     func(list bool) string // for the watches; see inventory.Config
}

// An Engine provisions for one install. The lifecycle calls it for tenants, and its sweep clears namespaces that are not.
type Engine struct {
	Inventory *inventory.Inventory
	Retries   *rate.Limiter

	*connection
	host    Host
	record  *registrar
	guard   *guard
	members *members
	yielded *semaphore.Weighted
	room    *semaphore.Weighted
	events  *rate.Limiter
	pauses  pauses
	found   map[string]time.Time // the strays that a census has covered; used by the sweep alone
}

// New does no I/O.
func New(c Config) (*Engine, error) {
	objects, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(c.REST))
	core, coreErr := typedcorev1.NewForConfig(c.REST)
	if err := errors.Join(err, coreErr); err != nil {
		return nil, err
	}
	o := c.Host.Options()
	log := o.Logger.WithName("provision")
	all := &members{
		host: c.Host, now: c.Now, woken: make(chan struct{}, 1),
		byName: map[string]*member{}, sweeping: map[string]chan struct{}{}, left: map[string]time.Time{}, takenAt: map[int]uint64{},
	}
	inv := inventory.New(inventory.Config{
		Install: c.Install, Server: c.Server, Log: log, Changed: all.noticed, ChangedAll: all.recheckAll, Filter: c.Filter,
		Owns: func(namespace string) bool { return c.Host.Standing(namespace).Owned },
	})
	r := &registrar{
		Keeper: record.New(core, c.Namespace, o.Name, log), host: c.Host, install: c.Install, inventory: inv, members: all, log: log, now: c.Now,
		count: inv.Count, outsiders: func(ctx context.Context) (map[string]bool, error) { return outsiders(ctx, c) },
		settled: make(chan struct{}), turn: make(chan struct{}, 1), guard: policy.NewGuard(c.Install, o.Selector, o.Namespaces, c.MaxDeletes, c.Force), chosen: o.Selector,
	}
	r.Optional, r.claim = len(c.Install.Templates) == 0, policy.Claim{ID: c.ID, Sharded: o.Coordination != nil}
	return &Engine{
		Inventory: inv, Retries: rate.NewLimiter(retryRate, retryBurst), events: rate.NewLimiter(eventRate, eventBurst), pauses: pauses{names: map[string]bool{}},
		connection: &connection{install: o.Name, objects: objects, core: core, server: c.Server, inventory: inv, log: log, now: c.Now, pacer: pace.New[target, plan.Fingerprint]()},
		host:       c.Host, record: r, guard: &guard{record: r, held: map[string]answer{}}, members: all, yielded: semaphore.NewWeighted(maxYielded), room: semaphore.NewWeighted(roomBytes), found: map[string]time.Time{},
	}, nil
}

// namespaces returns nothing with a static list alone, which has no right to read them.
func namespaces(ctx context.Context, c Config) ([]*metav1.PartialObjectMetadata, error) {
	if c.Host.Options().Selector == "" {
		return nil, nil
	}
	return feed.Collect(ctx, c.Server, feed.Query{Resource: client.Namespaces, Form: feed.Metadata}, func(o *wire.Object) (*metav1.PartialObjectMetadata, error) {
		var ns metav1.PartialObjectMetadata
		return &ns, wire.Unmarshal(o.Format, o.Raw, &ns)
	})
}

func outsiders(ctx context.Context, c Config) (map[string]bool, error) {
	all, err := namespaces(ctx, c)
	if err != nil || all == nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, ns := range all {
		names[ns.Name] = ns.DeletionTimestamp == nil && !c.Host.Selects(ns.Name, ns.Labels)
	}
	return names, nil
}

// Run follows the kinds and the record, and sweeps, until ctx ends.
func (e *Engine) Run(ctx context.Context, feeds *feed.Env) {
	var workers sync.WaitGroup
	defer workers.Wait()
	e.Inventory.Start(ctx, feeds, &workers)
	workers.Go(func() { e.sweepOnDemand(ctx) })
	for failures := 0; ctx.Err() == nil; {
		if err := e.record.change(ctx, nil); err != nil && !errors.Is(err, errStop) {
			failures++
			dispatch.Sleep(ctx, min(dispatch.Backoff(failures), pollEvery)) // or others would take this process for gone
			continue
		}
		pause := pollEvery
		if failures = 0; e.record.forbids(true) != nil {
			pause = pollWhileHeld
		} else if len(e.Inventory.Kinds()) == 0 && e.record.Latest().Volatile {
			pause = pollIfNotNeeded
		}
		for pause > 0 && dispatch.Sleep(ctx, pollWhileHeld) && !e.guard.review() {
			pause -= pollWhileHeld
		}
	}
}

// SignOff takes this process off the record, so that the next need not wait to learn that it has gone. It is the record's last turn.
func (e *Engine) SignOff(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollEvery)
	defer cancel()
	select {
	case e.record.turn <- struct{}{}:
	case <-ctx.Done():
		return
	}
	if _, listed := e.record.Latest().Processes[e.record.claim.ID]; !listed || e.record.Latest().Volatile {
		return
	}
	_ = e.record.Change(ctx, func(_ context.Context, r *policy.Record) error { // if it fails, the next waits
		delete(r.Processes, e.record.claim.ID)
		return nil
	})
}

// Refuse notes in the record why a new config is not in force. nil clears it.
func (e *Engine) Refuse(why error) {
	e.record.update(func() {
		if e.record.refused = ""; why != nil {
			e.record.refused = fmt.Sprintf("%.600s", why)
		}
	})
}

// Held is the number of deletions that are held in this process's shards.
func (e *Engine) Held() int { return e.guard.total() }

// Took notes that the views lack a shard's objects until they are loaded again.
func (e *Engine) Took(shard int) {
	generation := e.Inventory.Reload()
	e.members.locked(func() {
		e.members.takenAt[shard] = generation
		maps.DeleteFunc(e.members.byName, func(_ string, m *member) bool { return m.shard == shard })
	})
}
