package provision

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// rememberLeaves is far longer than a write can be in flight, or a watch lag behind.
const rememberLeaves = 5 * time.Minute

// A member is a tenant that the lifecycle has handed to us. Its calls never overlap, so it needs no lock.
type member struct {
	uid        types.UID
	shard      int
	generation uint64 // views loaded in it or later hold the shard's objects
	known      map[plan.Key]types.UID
	since      time.Time // it joined, or began to leave
	leaving    bool
	troubles   troubles
}

// members keeps the lifecycle and the sweeper out of each other's namespaces.
type members struct {
	mu       sync.Mutex // guards all below
	byName   map[string]*member
	sweeping map[string]chan struct{} // each closes when its namespace is swept
	left     map[string]time.Time     // the namespaces that were seen to leave
	takenAt  map[int]uint64           // the generation in which each shard was taken
}

func newMembers() *members {
	return &members{byName: map[string]*member{}, sweeping: map[string]chan struct{}{}, left: map[string]time.Time{}, takenAt: map[int]uint64{}}
}

// join returns the tenant's member, once no sweep is at work in its namespace.
func (all *members) join(ctx context.Context, t tenantry.Tenant) (*member, error) {
	all.mu.Lock()
	m := all.byName[t.Name]
	if m == nil || m.uid != t.UID {
		m = &member{uid: t.UID, shard: t.Shard, generation: max(all.takenAt[t.Shard], 1), known: map[plan.Key]types.UID{}, since: time.Now()}
		all.byName[t.Name] = m
		delete(all.left, t.Name)
	}
	swept := all.sweeping[t.Name]
	all.mu.Unlock()
	if swept != nil {
		select {
		case <-swept:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return m, nil
}

// release ends a membership. left says that the namespace was seen to leave, rather than to move.
func (all *members) release(name string, left bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, name)
	if left {
		all.left[name] = time.Now()
	}
}

// reserve keeps a namespace for the sweep until done is called, unless it is a member.
func (all *members) reserve(name string) (done func(), ok bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName[name] != nil {
		return nil, false
	}
	swept := make(chan struct{})
	all.sweeping[name] = swept
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.sweeping, name)
		close(swept)
	}, true
}

// seenToLeave returns those of the strays that were, and forgets old leaves of other namespaces.
func (all *members) seenToLeave(strays map[string]bool) map[string]time.Time {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.left, func(name string, at time.Time) bool { return !strays[name] && time.Since(at) > rememberLeaves })
	return maps.Clone(all.left)
}

func (all *members) took(shard int, generation uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.takenAt[shard] = generation
	maps.DeleteFunc(all.byName, func(_ string, m *member) bool { return m.shard == shard })
}

func (all *members) has(name string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name] != nil
}

func (all *members) names() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Keys(all.byName))
}
