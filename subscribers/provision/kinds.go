package provision

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/leak"
)

// kinds are those of the config, and the retired ones: in the record, but no longer in the config.
type kinds struct {
	p          *provisioner
	generation atomic.Uint64 // grows with each shard taken
	list       atomic.Pointer[[]*kind]
	follow     func(*kind) // set by start
}

func newKinds(p *provisioner) *kinds {
	all := &kinds{p: p}
	all.generation.Store(1)
	all.list.Store(&[]*kind{})
	for _, t := range p.install.Templates {
		if k := newKind(p, t.GVK, t.Mode == manifest.Patch); all.get(k.key) == nil {
			all.add(k)
		}
	}
	return all
}

func (all *kinds) start(ctx context.Context, workers *sync.WaitGroup) {
	all.follow = func(k *kind) {
		ctx, stop := context.WithCancel(ctx)
		k.stop = stop
		workers.Go(func() { k.run(ctx) })
	}
	for _, k := range all.all() {
		all.follow(k)
	}
}

func (all *kinds) all() []*kind { return *all.list.Load() }

// add and remove are called by the record's loop alone, once it runs.
func (all *kinds) add(k *kind) { all.list.Store(new(append(slices.Clip(all.all()), k))) }

func (all *kinds) remove(k *kind) {
	all.list.Store(new(slices.DeleteFunc(slices.Clone(all.all()), func(other *kind) bool { return other == k })))
}

func (all *kinds) drop(k *kind) {
	all.remove(k)
	k.stop()
	all.p.log.Info("No longer following a kind that left the config", "kind", k.gvk.Kind)
	all.p.recheckAll()
}

func (all *kinds) get(key plan.Key) *kind {
	key.Name = ""
	for _, k := range all.all() {
		if k.key == key {
			return k
		}
	}
	return nil
}

// builtIn reports whether the API server itself serves a kind. An aggregated API might take a create for an update.
func (all *kinds) builtIn(gk schema.GroupKind) bool {
	k := all.get(plan.Key{Kind: gk})
	return k != nil && manifest.BuiltIn(k.gvk)
}

// followRetired opens a view of each recorded kind that has none.
func (all *kinds) followRetired(r *plan.Record) {
	for i, gvk := range slices.Concat(r.Kinds, r.Patched) {
		if k := newKind(all.p, gvk, i >= len(r.Kinds)); all.get(k.key) == nil {
			k.retired = true
			all.add(k)
			all.follow(k)
		}
	}
}

// record brings a record's kinds up to date, and returns the retired ones that leave it.
func (all *kinds) record(r *plan.Record) (finished []*kind) {
	recorded, lines := map[bool][]schema.GroupVersionKind{false: r.Kinds, true: r.Patched}, map[bool][]schema.GroupVersionKind{}
	for _, k := range all.all() {
		patch := k.key.Patch
		listed := slices.DeleteFunc(slices.Clone(recorded[patch]), func(gvk schema.GroupVersionKind) bool { return gvk.GroupKind() != k.key.Kind })
		_, resolved := k.located()
		switch _, err := k.state(1); {
		case k.retired && (k.emptied.Load() || err != nil && len(listed) == 0): // the latter was struck out by hand
			finished = append(finished, k)
		case !k.retired && !patch && manifest.HoldsData(k.key.Kind):
		case len(listed) > 0 && (k.retired || !resolved): // the config's version may be mistyped
			lines[patch] = append(lines[patch], listed...)
		default:
			lines[patch] = append(lines[patch], k.gvk)
		}
	}
	r.Kinds, r.Patched = lines[false], lines[true]
	return finished
}

// gather gives a plan's input the namespace's objects, and says which kinds cannot be seen.
func (all *kinds) gather(ctx context.Context, in *plan.Input, generation uint64) (problems []plan.Problem) {
	in.Have, in.Blind = map[plan.Key]*plan.Live{}, map[schema.GroupKind]bool{}
	for _, k := range all.all() {
		key := k.key
		switch err := k.await(ctx, generation); {
		case err == nil:
			k.view.copyInto(in.Have, in.Tenant)
		case !k.retired:
			in.Blind[key.Kind] = notServed(err)
			problems = append(problems, plan.Problem{Key: key, Severity: plan.Failing, Err: err})
		case !notServed(err):
			problems = append(problems, plan.Problem{Key: key, Severity: plan.Flawed, Err: fmt.Errorf(
				"%w; %s objects are no longer in the config but cannot be pruned: allow it, or remove the kind from ConfigMap %s", err, k.gvk.Kind, all.p.record)})
		}
	}
	return problems
}

// complete returns the kinds that can be swept, unless one that should be is not loaded.
func (all *kinds) complete(generation uint64) (kinds []*kind, complete bool) {
	for _, k := range all.all() {
		switch loaded, err := k.state(generation); {
		case loaded && err == nil:
			kinds = append(kinds, k)
		case err == nil, !k.retired && !notServed(err):
			return nil, false
		}
	}
	return kinds, true
}

func (all *kinds) forget(tenant string) {
	for _, k := range all.all() {
		k.view.forgetTenant(tenant)
	}
}

// entries shows the views' objects in the ledger, and so in the metrics.
func (all *kinds) entries() (entries []leak.Entry) {
	for _, k := range all.all() {
		resource, _ := k.located()
		for tenant, count := range k.view.counts() {
			entries = append(entries, leak.Entry{Tenant: tenant, Owner: k.source(resource), Kind: leak.Objects, Count: count})
		}
	}
	return entries
}
