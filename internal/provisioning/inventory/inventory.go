// Package inventory knows what is in the cluster: our objects of each kind, and the sources of copies.
package inventory

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/leak"
)

// A Server finds and lists resources.
type Server interface {
	feed.Lister
	Resolve(context.Context, schema.GroupVersionKind) (client.Resource, error)
	Versions(context.Context, schema.GroupKind) ([]string, error)
}

// Config sets up an Inventory. Every field is required.
type Config struct {
	Install *plan.Install
	Server  Server
	Log     logr.Logger
	Owns    func(namespace string) bool // whether to hold its objects
	// Filter has the server leave out namespaces that are not owned. Taking a shard must be followed by Reload.
	Filter func(list bool) string
	// Changed is told of news for one namespace, or with "" for the sweep alone. ChangedAll is told of news for any.
	Changed    func(namespace string)
	ChangedAll func()
}

// An Inventory follows the kinds of the config, and the retired ones: in the record, but no longer in the config.
// Run keeps it up to date, or Load fills it once. Follow and Drop are called by one goroutine at a time.
type Inventory struct {
	config     Config
	generation atomic.Uint64 // grows with each shard taken
	kinds      atomic.Pointer[[]*Kind]
	sources    map[plan.SourceKey]*source
	start      func(*Kind)
}

// New does no I/O.
func New(config Config) *Inventory {
	inv := &Inventory{config: config, sources: map[plan.SourceKey]*source{}, start: func(*Kind) {}}
	inv.generation.Store(1)
	inv.kinds.Store(&[]*Kind{})
	for _, t := range config.Install.Templates {
		inv.add(t.GVK, t.Mode == manifest.Patch, false)
		if t.CopyFrom.Name != "" {
			inv.sources[plan.SourceKey{Kind: t.GVK.GroupKind(), Name: t.CopyFrom}] = newSource(&inv.config, t.GVK, t.CopyFrom)
		}
	}
	return inv
}

func (inv *Inventory) add(gvk schema.GroupVersionKind, patch, retired bool) {
	c := &inv.config
	k := &Kind{config: c, generation: &inv.generation, gvk: gvk, key: plan.Key{Kind: gvk.GroupKind(), Patch: patch}, retired: retired, stop: func() {}}
	k.store, k.stream = newStore(), newStream(k.locate, func(err error) {
		if err != nil {
			c.Log.Error(err, "Cannot follow a provisioned kind; retrying", "kind", gvk.Kind, "apiVersion", gvk.GroupVersion().String())
		}
		c.ChangedAll()
	})
	if inv.Kind(k.key) == nil {
		inv.kinds.Store(new(append(slices.Clip(inv.Kinds()), k)))
		inv.start(k)
	}
}

// Start opens the watches, which end with ctx.
func (inv *Inventory) Start(ctx context.Context, feeds *feed.Env, workers *sync.WaitGroup) {
	inv.start = func(k *Kind) {
		ctx, stop := context.WithCancel(ctx)
		k.stop = stop
		workers.Go(func() { k.run(ctx, feeds, k) })
	}
	for _, k := range inv.Kinds() {
		inv.start(k)
	}
	for _, s := range inv.sources {
		workers.Go(func() { s.run(ctx, feeds, s) })
	}
}

// Load lists everything once. also are kinds to read if the user may.
func (inv *Inventory) Load(ctx context.Context, also ...schema.GroupVersionKind) error {
	required := len(inv.Kinds())
	inv.Follow(&policy.Record{Kinds: also})
	for i, k := range inv.Kinds() {
		if err := k.loadOnce(ctx, inv.config.Server, k); i >= required && apierrors.IsForbidden(err) {
			inv.Drop(k.State(0))
		} else if err != nil && !client.NotServed(err) {
			return err
		}
	}
	for key, s := range inv.sources {
		if err := s.loadOnce(ctx, inv.config.Server, s); err != nil && !client.NotServed(err) {
			return fmt.Errorf("cannot read the source %s: %w", key.Name, err)
		}
	}
	return nil
}

// Kinds returns all that are followed.
func (inv *Inventory) Kinds() []*Kind { return *inv.kinds.Load() }

// Kind returns an object's, or nil.
func (inv *Inventory) Kind(key plan.Key) *Kind {
	for _, k := range inv.Kinds() {
		if k.key.Kind == key.Kind && k.key.Patch == key.Patch {
			return k
		}
	}
	return nil
}

// States describes the kinds, for those who need the objects of every shard taken so far.
func (inv *Inventory) States() (states []policy.Kind, generation uint64) {
	generation = inv.generation.Load()
	for _, k := range inv.Kinds() {
		states = append(states, k.State(generation))
	}
	return states, generation
}

// Follow adds each kind of a record that is not followed yet.
func (inv *Inventory) Follow(r *policy.Record) {
	for i, gvk := range slices.Concat(r.Kinds, r.Patched) {
		inv.add(gvk, i >= len(r.Kinds), true)
	}
}

// Drop stops following a retired kind.
func (inv *Inventory) Drop(state policy.Kind) {
	k := inv.Kind(plan.Key{Kind: state.GVK.GroupKind(), Patch: state.Patch})
	inv.kinds.Store(new(slices.DeleteFunc(slices.Clone(inv.Kinds()), func(other *Kind) bool { return other == k })))
	k.stop()
}

// Reload is for a shard that was taken. The generation that it returns has the shard's objects.
func (inv *Inventory) Reload() (generation uint64) {
	generation = inv.generation.Add(1)
	for _, k := range inv.Kinds() {
		var f *feed.Feed
		if k.update(func() { f = k.feed }); f != nil {
			f.Reload()
		}
	}
	return generation
}

// Gather gives a plan's input what a tenant has and should have. It returns a problem, with
// a key that has no name, for each kind that cannot be listed. record is where retired kinds are listed.
func (inv *Inventory) Gather(ctx context.Context, in *plan.Input, tenant plan.Tenant, generation uint64, record fmt.Stringer) (problems []plan.Problem) {
	in.Install, in.Tenant, in.Have, in.Blind = inv.config.Install, tenant.Name, map[plan.Key]*plan.Live{}, map[schema.GroupKind]bool{}
	catalog := plan.Catalog{Namespaced: map[schema.GroupKind]bool{}, Sources: map[plan.SourceKey]plan.Source{}}
	for _, k := range inv.Kinds() {
		switch err := k.await(ctx, generation, k.gvk.Kind); {
		case err == nil:
			catalog.Namespaced[k.key.Kind] = k.Resource().Namespaced
			k.copyInto(in.Have, tenant.Name)
		case !k.retired:
			in.Blind[k.key.Kind] = client.NotServed(err)
			problems = append(problems, plan.Problem{Key: k.key, Severity: plan.Failing, Err: err})
		case !client.NotServed(err):
			problems = append(problems, plan.Problem{Key: k.key, Severity: plan.Flawed, Err: fmt.Errorf(
				"%w; %s objects are no longer in the config but cannot be pruned: allow it, or remove the kind from ConfigMap %s", err, k.gvk.Kind, record)})
		}
	}
	for key, s := range inv.sources {
		catalog.Sources[key] = s.get(ctx)
	}
	in.Want = in.Install.Render(tenant, catalog)
	return problems
}

// Pending counts, for each namespace of this process's shards, the objects that take a step once they are not wanted.
func (inv *Inventory) Pending() map[string]int { return inv.Tally((*plan.Live).Pending) }

// Tally counts any objects in the same way.
func (inv *Inventory) Tally(counted func(*plan.Live) bool) map[string]int {
	counts := map[string]int{}
	for _, k := range inv.Kinds() {
		if k.State(0).Err == nil {
			k.tally(counts, counted)
		}
	}
	return counts
}

// Count is Pending for the whole cluster, without storage, or each replica would find its own share
// of a sweep small enough. A kind is left out if listing it fails in a way that is bearable.
func (inv *Inventory) Count(ctx context.Context, bearable func(error) bool) (counts map[string]int, partial bool, err error) {
	counts = map[string]int{}
	for _, k := range inv.Kinds() {
		if manifest.HoldsData(k.key.Kind) || k.retired && k.State(0).Err != nil {
			continue
		}
		if err := k.count(ctx, counts); err != nil && !client.NotServed(err) {
			if partial = true; !bearable(err) {
				return nil, false, err
			}
		}
	}
	return counts, partial, nil
}

// Retire marks the retired kinds that have no objects left in any shard. It reports whether it has, and whether others wait for that.
func (inv *Inventory) Retire(ctx context.Context) (marked, waiting bool) {
	for _, k := range inv.Kinds() {
		if state, counts := k.State(1), map[string]int{}; state.Retired && state.Loaded && state.Err == nil {
			k.tally(counts, (*plan.Live).Pending)
			emptied := len(counts) == 0 && k.count(ctx, counts) == nil && len(counts) == 0
			k.emptied.Store(emptied)
			marked, waiting = marked || emptied, waiting || !emptied
		}
	}
	return marked, waiting
}

// Entries shows the objects in the ledger, and so in the metrics.
func (inv *Inventory) Entries() (entries []leak.Entry) {
	for _, k := range inv.Kinds() {
		counts, owner := map[string]int{}, k.name(k.Resource().GroupResource())
		k.tally(counts, func(*plan.Live) bool { return true })
		for tenant, count := range counts {
			entries = append(entries, leak.Entry{Tenant: tenant, Owner: owner, Kind: leak.Objects, Count: count})
		}
	}
	return entries
}
