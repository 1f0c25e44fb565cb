// Package shard places tenants on independently locked shards and takes each
// through its lifecycle. Programs use it through package tenantry.
//
// This is the engine, which may change in any release. No program needs to import it.
package shard

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
)

// Of places a namespace: xxhash(name) mod shards.
func Of(namespace string, shards int) int {
	return int(xxhash.Sum64String(namespace) % uint64(shards))
}

// Config sets up a Table. Every field is required.
type Config struct {
	Shards, Workers      int
	Resync, DrainTimeout time.Duration
	Budget               *dispatch.Budget
	Metrics              *metrics.Metrics
	Log                  logr.Logger
	// Changed is told of each tenant whose phase or health may have changed. It must not block.
	Changed func(namespace string)
}

// Table is all the shards. It has no lock of its own.
type Table struct {
	config Config
	shards []*shard
	ctx    context.Context // parent of every call's; set by Start
}

// NewTable returns a table that owns no shard.
func NewTable(config Config) *Table {
	t := &Table{config: config, shards: make([]*shard, config.Shards)}
	for i := range t.shards {
		s := &shard{
			table: t, index: i, loop: dispatch.NewLoop[string](), group: dispatch.NewGroup(),
			wanted: map[string]*Namespace{}, members: map[string]*member{},
		}
		s.pool = dispatch.NewPool(s.group, config.Metrics.DispatchDelay.WithLabelValues(strconv.Itoa(i)).Observe)
		t.shards[i] = s
	}
	return t
}

func (t *Table) shardOf(namespace string) *shard { return t.shards[Of(namespace, len(t.shards))] }

// Start runs the loops until ctx ends. It comes before Take.
func (t *Table) Start(ctx context.Context) {
	t.ctx = ctx
	for _, s := range t.shards {
		s.group.Go(func() { s.loop.Run(ctx, s.visit) })
	}
}

// Wait reports whether every loop, worker and goroutine ended before ctx did.
func (t *Table) Wait(ctx context.Context) bool {
	return !slices.ContainsFunc(t.shards, func(s *shard) bool { return !s.group.Wait(ctx) })
}

// Want makes ns a tenant, or updates it. A new UID ends the old membership first.
func (t *Table) Want(ns Namespace) { t.shardOf(ns.Name).want(&ns) }

// Drop ends a namespace's membership, if it has one.
func (t *Table) Drop(namespace string, reason part.Reason) {
	t.shardOf(namespace).drop(namespace, reason)
}

// Take starts work on a shard's tenants. It calls owned when the shard counts as
// owned but no tenant has been admitted yet.
func (t *Table) Take(index int, epoch uint64, owned func()) { t.shards[index].take(epoch, owned) }

// Release cancels the work on a shard's tenants and gives each part one try at
// stopping, until the deadline. The channel closes once all of it has ended. Another
// call can bring the deadline forward.
func (t *Table) Release(index int, reason part.Reason, deadline time.Time) <-chan struct{} {
	return t.shards[index].release(reason, deadline)
}

// Retain returns a context that lasts while this process owns the namespace's
// shard. A hand-over waits until done is called. ok is false if it is not owned.
func (t *Table) Retain(namespace string) (ctx context.Context, done func(), ok bool) {
	s := t.shardOf(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner == nil {
		return nil, nil, false
	}
	s.retained++
	return s.owner.ctx, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retained--
		s.checkDrained()
	}), true
}

// AddPart gives every tenant, present and future, another part.
func (t *Table) AddPart(p *part.Part) {
	var series [callKinds]metrics.Call
	for kind, name := range callNames {
		if p.Resource == nil {
			series[kind] = t.config.Metrics.Call(p.Name, strings.ToLower(name))
		}
	}
	for _, s := range t.shards {
		spec := &partSpec{Part: p, shard: s, metrics: series}
		if p.Resource == nil {
			spec.lane = s.pool.Lane(t.config.Workers)
		}
		s.addPart(spec)
	}
}

// Retire closes resources for every tenant, without waiting.
func (t *Table) Retire(parts ...*part.Part) {
	for _, s := range t.shards {
		s.retire(parts)
	}
}

// Poke asks for one part's Resync of one tenant.
func (t *Table) Poke(namespace string, spec *part.Part) {
	s := t.shardOf(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.members[namespace]; m != nil && m.exit == nil {
		if p := m.find(spec); p != nil {
			p.permanent = false
			p.askResync(time.Now())
			s.loop.Wake(namespace)
		}
	}
}

// Lane opens a lane of workers in a shard.
func (t *Table) Lane(index, workers int) *dispatch.Lane { return t.shards[index].pool.Lane(workers) }

// Flush waits until the loops have acted on every change so far.
func (t *Table) Flush(ctx context.Context) bool {
	return t.all(ctx, func(s *shard) <-chan struct{} { return s.loop.Flush() })
}

// Await waits until each present tenant is active, has failed, or waits for
// something outside the process. Given a part, it asks that of the part alone.
func (t *Table) Await(ctx context.Context, spec *part.Part) bool {
	return t.all(ctx, func(s *shard) <-chan struct{} { return s.await(spec) })
}

func (t *Table) all(ctx context.Context, ask func(*shard) <-chan struct{}) bool {
	answers := make([]<-chan struct{}, len(t.shards))
	for i, s := range t.shards {
		answers[i] = ask(s)
	}
	for _, done := range answers {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

// Active reports whether the namespace is an active tenant.
func (t *Table) Active(namespace string) bool {
	s := t.shardOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := s.members[namespace]
	return m != nil && m.phase == Active && m.exit == nil
}

// ActiveNames returns the names of the active tenants.
func (t *Table) ActiveNames() (names []string) {
	for i, s := range t.shards {
		s.mu.RLock()
		names = slices.Grow(names, len(s.members)*(len(t.shards)-i)) // the shards are about equal
		for name, m := range s.members {
			if m.phase == Active && m.exit == nil {
				names = append(names, name)
			}
		}
		s.mu.RUnlock()
	}
	return names
}

// Standing is a namespace's relation to this process.
type Standing struct {
	Owned    bool // its shard is owned
	Selected bool // it should be a tenant, of whichever replica owns its shard
	Member   bool // it has a membership here, possibly one that is ending
}

// Standing looks a namespace up.
func (t *Table) Standing(namespace string) Standing {
	s := t.shardOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return Standing{Owned: s.owner != nil, Selected: s.wanted[namespace] != nil, Member: s.members[namespace] != nil}
}

// Selected counts the namespaces that should be tenants, of whichever replica.
func (t *Table) Selected() (n int) {
	for _, s := range t.shards {
		s.mu.RLock()
		n += len(s.wanted)
		s.mu.RUnlock()
	}
	return n
}

// Members returns the names of all tenants here, including those that are leaving.
func (t *Table) Members() (names []string) {
	for _, s := range t.shards {
		s.mu.RLock()
		names = slices.AppendSeq(names, maps.Keys(s.members))
		s.mu.RUnlock()
	}
	return names
}
