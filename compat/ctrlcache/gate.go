package ctrlcache

import (
	"context"
	"sync"

	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// gate knows which tenants reads may see. It is a part that lies between the
// watches and the subscribers, so it opens when every kind has synced or keeps failing, and before
// any Add, and closes after the last Remove. A part starts once, so a kind that is
// added later does not close it again.
type gate struct {
	table   *shard.Table
	stripes []stripe // one per shard
	// settled closes once each tenant found at start is visible, has failed, or
	// waits for something outside the process.
	settled chan struct{}
}

type stripe struct {
	mu      sync.RWMutex // guards visible
	visible map[string]bool
}

func newGate(env *informers.Env) (*gate, error) {
	g := &gate{table: env.Table, stripes: make([]stripe, env.Shards), settled: make(chan struct{})}
	for i := range g.stripes {
		g.stripes[i].visible = map[string]bool{}
	}
	p := &part.Part{Name: "ctrlcache/reads", Stage: part.Require, Resource: g}
	env.Services.Go(func(ctx context.Context) {
		select {
		case <-env.Assigned:
			if env.Table.Await(ctx, p) {
				close(g.settled)
			}
		case <-ctx.Done():
		}
	})
	return g, env.Parts.Add(p)
}

func (g *gate) stripeOf(namespace string) *stripe {
	return &g.stripes[shard.Of(namespace, len(g.stripes))]
}

// Reserve has nothing to prepare: a tenant is hidden until Open.
func (g *gate) Reserve(part.Tenant) {}

func (g *gate) Open(t part.Tenant, link part.Link) {
	s := g.stripeOf(t.Name)
	s.mu.Lock()
	s.visible[t.Name] = true
	s.mu.Unlock()
	link.Report(part.Health{Ready: true})
}

func (g *gate) Close(_ context.Context, t part.Tenant, _ part.Reason, done func()) {
	s := g.stripeOf(t.Name)
	s.mu.Lock()
	delete(s.visible, t.Name)
	s.mu.Unlock()
	done()
}

func (g *gate) shows(namespace string) bool {
	s := g.stripeOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.visible[namespace]
}
