package ctrlcache

import (
	"context"
	"sync"
	"time"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// gate knows which tenants reads may see. It is a part that lies between the
// watches and the subscribers, so it opens when every kind has synced or keeps failing, and before
// any Add, and closes after the last Remove. A part starts once, so a kind that is
// added later does not close it again.
type gate struct {
	tenancy *tenancy
	stripes []stripe // one per shard
	// settled closes once each tenant found at start is visible, has failed, or
	// waits for something outside the process.
	settled chan struct{}
}

type stripe struct {
	mu      sync.RWMutex // guards tenants
	tenants map[string]entry
}

type entry struct {
	joined  time.Time
	visible bool
}

func newGate(env *informers.Env, t *tenancy) (*gate, error) {
	g := &gate{tenancy: t, stripes: make([]stripe, env.Shards), settled: make(chan struct{})}
	for i := range g.stripes {
		g.stripes[i].tenants = map[string]entry{}
	}
	p := &part.Part{Name: "ctrlcache/reads", Stage: part.Require, Resource: g}
	env.Services.Go(func(ctx context.Context) {
		select {
		case <-env.Assigned:
			if env.Table.Await(ctx, p) {
				close(g.settled)
				sayIfIdle(env, t.manager.Options())
			}
		case <-ctx.Done():
		}
	})
	return g, env.Parts.Add(p)
}

func (g *gate) stripeOf(namespace string) *stripe {
	return &g.stripes[shard.Of(namespace, len(g.stripes))]
}

// sayIfIdle explains the silence of an operator, as in a test whose namespace has no label.
func sayIfIdle(env *informers.Env, o tenantry.Options) {
	if env.Table.Selected() == 0 {
		o.Logger.Info("No namespace is a tenant yet, so no namespaced object is reconciled; give one the labels of the selector", "selector", o.Selector)
	}
}

func (g *gate) edit(namespace string, change func(map[string]entry)) {
	s := g.stripeOf(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	change(s.tenants)
}

// Reserve leaves a tenant hidden until Open.
func (g *gate) Reserve(t part.Tenant) {
	g.tenancy.joined(t.Name)
	g.edit(t.Name, func(all map[string]entry) { all[t.Name] = entry{joined: time.Now()} })
}

func (g *gate) Open(t part.Tenant, link part.Link) {
	g.edit(t.Name, func(all map[string]entry) { all[t.Name] = entry{all[t.Name].joined, true} })
	link.Report(part.Health{Ready: true})
}

func (g *gate) Close(_ context.Context, t part.Tenant, why part.Reason, done func()) {
	if why == part.Deselected {
		g.tenancy.deselected(t.Name)
	}
	g.edit(t.Name, func(all map[string]entry) { delete(all, t.Name) })
	done()
}

func (g *gate) find(namespace string) entry {
	s := g.stripeOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tenants[namespace]
}

func (g *gate) shows(namespace string) bool { return g.find(namespace).visible }

// age is how long ago a tenant began to join.
func (g *gate) age(namespace string) time.Duration { return time.Since(g.find(namespace).joined) }
