package shard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/part"
)

const (
	modelShards = 2
	modelResync = 40 * time.Second
)

var (
	anyName  = rapid.SampledFrom([]string{"a", "b", "c"})
	anyPart  = rapid.SampledFrom([]string{"grant", "cache", "first", "second", "late"})
	anyKind  = rapid.SampledFrom([]callKind{callStart, callStop, callResync})
	anyFault = rapid.SampledFrom([]fault{fails, forGood, timesOut, blocks, panics, crashes, lingers, takesAWhile})
	anyWait  = rapid.SampledFrom([]time.Duration{10 * time.Millisecond, 110 * time.Millisecond, time.Second, 3 * time.Second, 15 * time.Second})
)

// model is the cluster and the program around a Table.
type model struct {
	world
	wanted   map[string]Namespace
	released [modelShards]bool
	drains   []<-chan struct{}
	late     *part.Part
	view     []*part.Part // resources that were added while running
	serial   int
}

func TestLifecycleKeepsItsGuaranteesInAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m, stop := newModel()
			defer stop()
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "join": m.join, "leave": m.leave, "flap": m.flap, "delete": m.delete, "recreate": m.recreate,
				"break": m.breakPart, "break all": m.breakEverywhere, "heal": func(*rapid.T) { m.heal() },
				"subscribe": m.subscribe, "toggle view": m.toggleView, "toggle shard": m.toggleShard, "wait": m.wait,
			})
			if rapid.Bool().Draw(t, "converges before the shutdown") {
				m.converge(t)
			}
			m.shutDown(t)
		})
	})
}

func newModel() (m *model, stop func()) {
	m = &model{wanted: map[string]Namespace{}}
	m.uids, m.faults, m.healed = map[string]types.UID{}, map[site]fault{}, make(chan struct{})
	m.lives, m.retired = map[*member]*life{}, map[*part.Part]bool{}
	// Not in starting order, so that the table has to find it.
	m.base = []*part.Part{
		m.subscriber("second", part.Subscribe, "first"), m.subscriber("grant", part.Grant),
		m.resource("handlers", part.Deliver, "cache"), m.subscriber("first", part.Subscribe), m.resource("cache", part.Cache),
	}
	table, stopTable := startTable(Config{Shards: modelShards, Workers: 1, Resync: modelResync, Changed: m.changed}, m.base...)
	m.table = table
	return m, func() {
		m.heal()
		stopTable()
	}
}

func (m *model) unique() string {
	m.serial++
	return strconv.Itoa(m.serial)
}

// want selects a namespace under new labels, and creates it if need be.
func (m *model) want(name string) {
	ns := Namespace{Name: name, Labels: map[string]string{"version": m.unique()}}
	m.locked(func() {
		if m.uids[name] == "" {
			m.uids[name] = types.UID(m.unique())
		}
		ns.UID = m.uids[name]
	})
	m.wanted[name] = ns
	m.table.Want(ns)
}

func (m *model) drop(name string, reason part.Reason) {
	delete(m.wanted, name)
	m.table.Drop(name, reason)
}

// join is also a relabelling, if the namespace is a tenant already.
func (m *model) join(t *rapid.T) {
	m.want(anyName.Draw(t, "tenant"))
	m.maybeWait(t)
}

func (m *model) leave(t *rapid.T) {
	m.drop(anyName.Draw(t, "tenant"), part.Deselected)
	m.maybeWait(t)
}

func (m *model) flap(t *rapid.T) {
	name := anyName.Draw(t, "tenant")
	m.drop(name, part.Deselected)
	m.want(name)
	m.maybeWait(t)
}

func (m *model) delete(t *rapid.T) {
	name := anyName.Draw(t, "tenant")
	m.locked(func() { delete(m.uids, name) })
	if rapid.Bool().Draw(t, "listed by name") {
		m.wanted[name] = Namespace{Name: name, Missing: true}
		m.table.Want(m.wanted[name])
	} else {
		m.drop(name, part.Deleted)
	}
}

func (m *model) recreate(t *rapid.T) {
	name := anyName.Draw(t, "tenant")
	m.locked(func() { delete(m.uids, name) })
	m.want(name)
	m.maybeWait(t)
}

func (m *model) breakPart(t *rapid.T) {
	at, f := site{anyName.Draw(t, "tenant"), anyPart.Draw(t, "part"), anyKind.Draw(t, "call")}, anyFault.Draw(t, "fault")
	m.locked(func() { m.faults[at] = f })
}

func (m *model) breakEverywhere(t *rapid.T) {
	name, kind, f := anyPart.Draw(t, "part"), anyKind.Draw(t, "call"), anyFault.Draw(t, "fault")
	m.locked(func() {
		for _, tenant := range []string{"a", "b", "c"} {
			m.faults[site{tenant, name, kind}] = f
		}
	})
}

func (m *model) heal() {
	m.locked(func() {
		clear(m.faults)
		close(m.healed)
		m.healed = make(chan struct{})
	})
}

func (m *model) subscribe(*rapid.T) {
	if m.late == nil {
		m.late = m.subscriber("late", part.Subscribe, "first")
		m.table.AddPart(m.late)
	}
}

func (m *model) toggleView(*rapid.T) {
	if m.view == nil {
		name := "cache " + m.unique()
		m.view = []*part.Part{m.resource(name, part.Cache), m.resource("handlers of "+name, part.Deliver, name)}
		m.table.AddPart(m.view[0])
		m.table.AddPart(m.view[1])
		return
	}
	m.locked(func() { m.retired[m.view[0]], m.retired[m.view[1]] = true, true })
	m.table.Retire(m.view...)
	m.view = nil
}

func (m *model) toggleShard(t *rapid.T) {
	if index := rapid.IntRange(0, modelShards-1).Draw(t, "shard"); m.released[index] {
		m.take(index)
	} else {
		m.release(index, part.Moved)
	}
}

func (m *model) take(index int) {
	m.released[index] = false
	m.serial++
	m.table.Take(index, uint64(m.serial), func() {})
}

func (m *model) release(index int, reason part.Reason) {
	m.released[index] = true
	m.locked(func() {
		for _, l := range m.lives {
			for _, r := range l.parts {
				r.releasing = r.releasing || Of(l.name, modelShards) == index
			}
		}
	})
	m.drains = append(m.drains, m.table.Release(index, reason, time.Now().Add(drainTimeout)))
}

func (m *model) wait(t *rapid.T) { pass(anyWait.Draw(t, "time")) }

func (m *model) maybeWait(t *rapid.T) {
	if rapid.Bool().Draw(t, "waits") {
		m.wait(t)
	}
}

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range []string{"a", "b", "c"} {
		l, _ := m.current(name)
		m.checkEnded(name, l)
		if !m.table.Active(name) {
			continue
		}
		m.require(m.wanted[name].UID == l.uid && !m.released[Of(name, modelShards)], "%s is active, but not wanted here", name)
		for _, p := range m.base {
			m.require(p.Stage == part.Deliver || l.parts[p] != nil && l.parts[p].wasReady, "%s is active without %s", name, p.Name)
		}
	}
	require.Empty(t, m.violations)
}

// converge ends the faults, and demands that the table comes to match the cluster.
func (m *model) converge(t *rapid.T) {
	m.heal()
	for index, released := range m.released {
		if released {
			m.take(index)
		}
	}
	// A permanent failure waits for a resync, and may have begun just before the faults ended.
	pass(2 * modelResync)
	m.check(t)
	for _, drained := range m.drains {
		require.True(t, closed(drained), "a release never finished")
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(m.wanted)), m.table.Members())
	parts := slices.Concat(m.base, m.view)
	if m.late != nil {
		parts = append(parts, m.late)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, ns := range m.wanted {
		status, _ := m.table.Status(name)
		if ns.Missing {
			require.Equal(t, Discovered, status.Phase)
			continue
		}
		require.True(t, status.Phase == Active && status.UID == ns.UID && !status.Degraded && !status.Stuck, "%+v", status)
		l, _ := m.current(name)
		for _, p := range parts {
			r, what := l.parts[p], fmt.Sprintf("%s of %s", p.Name, name)
			require.True(t, r != nil && r.ready(), what)
			require.True(t, p.Resource != nil || maps.Equal(r.labels, ns.Labels) && r.goroutines == 1, what)
		}
		for p, r := range l.parts {
			require.True(t, !m.retired[p] || r.finished(), "%s is retired, but open for %s", p.Name, name)
		}
	}
}

func (m *model) shutDown(t *rapid.T) {
	for index := range modelShards {
		m.release(index, part.Shutdown)
	}
	m.wait(t)
	m.check(t)
	m.heal()
	pass(drainTimeout)
	m.check(t)
	for _, drained := range m.drains {
		require.True(t, closed(drained), "a release never finished: %+v", m.table.Snapshot())
	}
	require.Empty(t, m.table.Members())
	require.Empty(t, m.table.Entries())
	require.True(t, m.table.Await(context.Background(), nil))
}
