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

// roster knows which tenants reads may see. It is a part that lies between the
// watches and the subscribers, so it opens when every kind has synced or keeps failing, and before
// any Add, and closes after the last Remove. A part starts once, so a kind that is
// added later does not close it again.
type roster struct {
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

func newRoster(env *informers.Env, t *tenancy) (*roster, error) {
	r := &roster{tenancy: t, stripes: make([]stripe, env.Shards), settled: make(chan struct{})}
	for i := range r.stripes {
		r.stripes[i].tenants = map[string]entry{}
	}
	p := &part.Part{Name: "ctrlcache/reads", Stage: part.Require, Resource: r}
	env.Services.Go(func(ctx context.Context) {
		select {
		case <-env.Assigned:
			if env.Table.Await(ctx, p) {
				close(r.settled)
				sayIfIdle(env, t.manager.Options())
			}
		case <-ctx.Done():
		}
	})
	return r, env.Parts.Add(p)
}

func (r *roster) stripeOf(namespace string) *stripe {
	return &r.stripes[shard.Of(namespace, len(r.stripes))]
}

// sayIfIdle explains the silence of an operator, as in a test whose namespace has no label.
func sayIfIdle(env *informers.Env, o tenantry.Options) {
	if env.Table.Selected() == 0 {
		o.Logger.Info("No namespace is a tenant yet, so no namespaced object is reconciled; give one the labels of the selector", "selector", o.Selector)
	}
}

func (r *roster) edit(namespace string, change func(map[string]entry)) {
	s := r.stripeOf(namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	change(s.tenants)
}

// Reserve leaves a tenant hidden until Open.
func (r *roster) Reserve(t part.Tenant) {
	r.tenancy.joined(t.Name)
	r.edit(t.Name, func(all map[string]entry) { all[t.Name] = entry{joined: time.Now()} })
}

func (r *roster) Open(t part.Tenant, link part.Link) {
	r.edit(t.Name, func(all map[string]entry) { all[t.Name] = entry{all[t.Name].joined, true} })
	link.Report(part.Health{Ready: true})
}

func (r *roster) Close(_ context.Context, t part.Tenant, why part.Reason, done func()) {
	if why == part.Deselected {
		r.tenancy.deselected(t.Name)
	}
	r.edit(t.Name, func(all map[string]entry) { delete(all, t.Name) })
	done()
}

func (r *roster) find(namespace string) entry {
	s := r.stripeOf(namespace)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tenants[namespace]
}

func (r *roster) shows(namespace string) bool { return r.find(namespace).visible }

// age is how long ago a tenant began to join.
func (r *roster) age(namespace string) time.Duration { return time.Since(r.find(namespace).joined) }
