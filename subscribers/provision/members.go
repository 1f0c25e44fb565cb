package provision

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/part"
)

const (
	// rememberLeaves is far longer than a write can be in flight, or a watch lag behind.
	rememberLeaves = 5 * time.Minute
	// repairBurst is how many times over a tenant's objects are repaired before repairs slow to one a second.
	repairBurst = 20
)

// A member is a tenant that the lifecycle has handed to us. Its calls never overlap, so it needs no lock.
type member struct {
	name       string
	uid        types.UID
	shard      int
	generation uint64 // views loaded in it or later hold the shard's objects

	known         map[ref]types.UID // the objects that were seen to be ours
	distrustViews bool              // they may still show what the last membership deleted
	repairs       *rate.Limiter     // bounds a fight with another controller
}

func (m *member) mayWrite() bool { return m.repairs.Tokens() >= 1 }
func (m *member) wrote()         { m.repairs.Allow() }

// join returns the tenant's member, once no sweep is at work in its namespace.
func (p *provisioner) join(ctx context.Context, t part.Tenant) (*member, error) {
	p.mu.Lock()
	m := p.members[t.Name]
	if m == nil || m.uid != t.UID {
		_, justLeft := p.left[t.Name]
		m = &member{
			name: t.Name, uid: t.UID, shard: t.Shard, generation: max(p.takenAt[t.Shard], 1),
			known: map[ref]types.UID{}, distrustViews: justLeft,
			repairs: rate.NewLimiter(1, repairBurst*len(p.templates)),
		}
		p.members[t.Name] = m
	}
	swept := p.sweeping[t.Name]
	p.mu.Unlock()
	if swept != nil {
		m.distrustViews = true
		select {
		case <-swept:
		case <-ctx.Done():
			return m, context.Cause(ctx)
		}
	}
	return m, nil
}

// release ends a membership. left says that the namespace was seen to leave, rather than to move.
func (p *provisioner) release(name string, left bool) {
	p.mu.Lock()
	delete(p.members, name)
	if left {
		p.left[name] = time.Now()
	}
	p.mu.Unlock()
	p.sweeper.wake()
}

// claim reserves a namespace for the sweep, unless it is a member. The sweep calls done when it has finished.
func (p *provisioner) claim(name string) (done func(deleted bool), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.members[name] != nil {
		return nil, false
	}
	swept := make(chan struct{})
	p.sweeping[name] = swept
	return func(deleted bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.sweeping, name); deleted {
			p.left[name] = time.Now()
		}
		close(swept)
	}, true
}

// took notes that the views lack a shard's objects until they are loaded again.
func (p *provisioner) took(shard int) {
	p.mu.Lock()
	p.takenAt[shard] = p.generation.Add(1)
	maps.DeleteFunc(p.members, func(_ string, m *member) bool { return m.shard == shard })
	p.mu.Unlock()
	for _, k := range p.allKinds() {
		k.reload()
	}
}

// noticed hands a changed object to whoever is responsible for its namespace.
func (p *provisioner) noticed(tenant string, s summary) {
	p.mu.Lock()
	m := p.members[tenant]
	p.mu.Unlock()
	switch {
	case m == nil:
		p.sweeper.wake()
	case !s.intact || s.deleting || s.namespaceUID != m.uid:
		p.host.Poke(tenant, p.part)
	}
}

// recheckAll has every member compared with the views, which costs no request.
func (p *provisioner) recheckAll() {
	p.mu.Lock()
	names := slices.Collect(maps.Keys(p.members))
	p.mu.Unlock()
	for _, name := range names {
		p.host.Poke(name, p.part)
	}
	p.sweeper.wake()
}
