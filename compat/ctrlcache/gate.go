package ctrlcache

import (
	"context"
	"sync"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/host"
	"github.com/tenantry/tenantry/internal/part"
)

// gate knows which tenants reads may see. It is a part that lies between the
// watches and the subscribers, so it opens when every kind has synced and before
// any Add, and closes after the last Remove. A part starts once, so a kind that is
// added later does not close it again.
type gate struct {
	host    *host.Host
	stripes []stripe // one per shard
	// settled closes once each tenant found at start is visible, has failed, or
	// waits for something outside the process.
	settled chan struct{}
}

type stripe struct {
	mu      sync.RWMutex // guards visible
	visible map[string]bool
}

func newGate(h *host.Host) (*gate, error) {
	g := &gate{host: h, stripes: make([]stripe, h.Shards), settled: make(chan struct{})}
	for i := range g.stripes {
		g.stripes[i].visible = map[string]bool{}
	}
	p := &part.Part{Name: "ctrlcache/reads", Stage: part.Require, Resource: g}
	h.Go(func(ctx context.Context) {
		select {
		case <-h.Assigned:
			if h.Table.Await(ctx, p) {
				close(g.settled)
			}
		case <-ctx.Done():
		}
	})
	return g, h.AddPart(p)
}

func (g *gate) stripeOf(namespace string) *stripe { return &g.stripes[g.host.ShardOf(namespace)] }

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

// check says why a namespace is hidden, if it is.
func (g *gate) check(namespace string) error {
	switch {
	case g.shows(namespace):
		return nil
	case g.host.Selected(namespace):
		return tenantry.ErrNotSynced
	}
	return tenantry.ErrNotTenant
}
