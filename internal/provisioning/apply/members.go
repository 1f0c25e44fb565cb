package apply

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// rememberLeaves is far longer than a write can be in flight, or a watch lag behind.
const rememberLeaves = 5 * time.Minute

// A member is a tenant that the lifecycle has handed to us. Its calls never overlap, so it needs no lock.
type member struct {
	uid        types.UID
	shard      int
	generation uint64       // views loaded in it or later hold the shard's objects
	known      []remembered // nil if nothing is to be
	replaced   map[plan.Key]*plan.Live
	since      time.Time // it joined, or began to leave
	leftAt     time.Time // guarded by the lock of all members
	troubles   policy.Troubles
}

// members hands each namespace to the lifecycle or to the sweep, and keeps them out of each other's.
type members struct {
	host  Host
	now   func() time.Time
	woken chan struct{} // asks for a sweep

	mu       sync.Mutex // guards all below
	byName   map[string]*member
	sweeping map[string]chan struct{} // each closes when its namespace is swept
	left     map[string]time.Time     // the namespaces that were seen to leave
	takenAt  map[int]uint64           // the generation in which each shard was taken
}

func (all *members) locked(use func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	use()
}

// join returns the tenant's member, once no sweep is at work in its namespace.
func (all *members) join(ctx context.Context, t tenantry.Tenant, leaving bool) (m *member, err error) {
	var swept chan struct{}
	all.locked(func() {
		if m, swept = all.byName[t.Name], all.sweeping[t.Name]; m == nil || m.uid != t.UID {
			m = &member{uid: t.UID, shard: t.Shard, generation: max(all.takenAt[t.Shard], 1), known: []remembered{}, since: all.now()}
			all.byName[t.Name] = m
			delete(all.left, t.Name)
		}
		if leaving && m.leftAt.IsZero() {
			m.leftAt, m.since, m.troubles = all.now(), all.now(), policy.Troubles{}
		}
	})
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
	all.locked(func() {
		if delete(all.byName, name); left {
			all.left[name] = all.now()
		}
	})
	all.noticed("")
}

// reserve keeps a namespace for the sweep until done is called. done is nil for a member.
func (all *members) reserve(name string) (done func()) {
	all.locked(func() {
		if swept := make(chan struct{}); all.byName[name] == nil {
			all.sweeping[name] = swept
			done = func() {
				all.locked(func() { delete(all.sweeping, name) })
				close(swept)
			}
		}
	})
	return done
}

// seenToLeave returns those of the strays that were, and forgets old leaves of other namespaces.
func (all *members) seenToLeave(strays map[string]bool) (left map[string]time.Time) {
	all.locked(func() {
		maps.DeleteFunc(all.left, func(name string, at time.Time) bool { return !strays[name] && all.now().Sub(at) > rememberLeaves })
		left = maps.Clone(all.left)
	})
	return left
}

// leaving returns one namespace that leaves, and the members that are known to leave with it.
func (all *members) leaving(name string) map[string]int {
	leavers := map[string]int{}
	all.locked(func() {
		for other, m := range all.byName {
			if m.leftAt.IsZero() || all.now().Sub(m.leftAt) < policy.DepartureWindow {
				leavers[other] = 1
			}
		}
	})
	maps.DeleteFunc(leavers, func(other string, _ int) bool { return all.host.Standing(other).Selected })
	leavers[name] = 1
	return leavers
}

// noticed hands a namespace in which something has changed to whoever is responsible for it.
func (all *members) noticed(name string) {
	var m *member
	if all.locked(func() { m = all.byName[name] }); m != nil {
		all.host.Recheck(name)
		return
	}
	select {
	case all.woken <- struct{}{}:
	default:
	}
}

// recheckAll has every namespace planned again, which costs no request where nothing is due.
func (all *members) recheckAll() {
	var names []string
	all.locked(func() { names = slices.Collect(maps.Keys(all.byName)) })
	for _, name := range append(names, "") {
		all.noticed(name)
	}
}
