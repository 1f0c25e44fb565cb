package informers_test

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
)

// Few names, so that steps collide. The crowd outnumbers the single backfills by
// enough to share one, and only its first and last members get objects.
var (
	objectNames = []string{"x", "y"}
	crowd       = numbered("crowd", 26)
	drawn       = []string{"a", "b", crowd[0], crowd[len(crowd)-1]}
	everyone    = append([]string{"a", "b"}, crowd...)
)

func TestCachesFollowTheServerUnderAnyInterleaving(t *testing.T) {
	for name, scope := range map[string]tenantry.Scope{"cluster": tenantry.ScopeCluster, "namespaced": tenantry.ScopeNamespaced} {
		t.Run(name+"/protobuf", func(t *testing.T) { checkModel[*corev1.ConfigMap](t, simapi.ConfigMaps, scope) })
		t.Run(name+"/json", func(t *testing.T) { checkModel[*unstructured.Unstructured](t, simapi.Widgets, scope) })
	}
}

func checkModel[T tenantry.Object](t *testing.T, kind simapi.Kind, scope tenantry.Scope) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel[T](t, kind, scope)
			stop := start(m.manager)
			defer func() { require.NoError(t, stop()) }()
			if rapid.Bool().Draw(t, "settled at start") {
				m.settle(t)
			}
			m.check(t)
			t.Repeat(map[string]func(*rapid.T){"": m.check, "step": m.step})
			m.settle(t)
			m.leaveAll(t)
		})
	})
}

// model drives a manager against a server whose LISTs and events arrive only
// when a step lets them.
type model[T tenantry.Object] struct {
	*oracle
	server   *simapi.Server
	manager  *tenantry.Manager
	kind     simapi.Kind
	options  tenantry.WatchOptions
	views    []*modelView[T] // the first is never closed
	tenants  map[string]bool
	uids     map[string]types.UID // of namespaces
	stopHold func()
}

type modelView[T tenantry.Object] struct {
	*tenantry.View[T]
	reader   reader
	handlers []*handler
}

func newModel[T tenantry.Object](t *rapid.T, kind simapi.Kind, scope tenantry.Scope) *model[T] {
	m := &model[T]{
		oracle: &oracle{
			history: map[key][]types.UID{}, joinedAt: map[key]int{},
			added: map[string]bool{}, leaving: map[string]bool{}, deleted: map[types.UID]bool{},
		},
		server:  simapi.New(simapi.Options{OpaqueVersions: rapid.IntRange(0, 7).Draw(t, "versions") == 5}),
		kind:    kind,
		options: tenantry.WatchOptions{LabelSelector: "shown=true", Scope: scope, GVK: kind.GVK, Packed: rapid.Bool().Draw(t, "packed")},
		tenants: map[string]bool{}, uids: map[string]types.UID{},
	}
	var err error
	m.manager, err = tenantry.New(m.server.Config(), tenantry.Options{Selector: selector, Shards: 2, Workers: 2})
	require.NoError(t, err)
	m.hold()
	m.openView(t, m.options)
	m.addHandler(t, m.views[0])
	require.NoError(t, m.manager.Subscribe(m.subscriber(&m.views[0].reader)))
	for _, namespace := range drawn {
		m.write(key{namespace, "x"}, true)
	}
	m.label("a", true)
	return m
}

func (m *model[T]) ofKind(r simapi.Request) bool { return r.Kind == m.kind }

func (m *model[T]) hold() {
	m.stopHold = m.server.Hold(m.ofKind)
	for _, w := range m.server.Watches(m.ofKind) {
		w.Hold()
	}
}

// step repeats the kinds of step that races are made of.
func (m *model[T]) step(t *rapid.T) {
	steps := []func(*rapid.T){
		m.changeObject, m.advanceList, m.advanceWatch, m.changeTenant, m.changeObject, m.advanceList, m.advanceWatch,
		m.raceAJoin, m.breakWatch, m.wait, m.changeObject, m.advanceList, m.changeHandler, m.rareStep,
	}
	steps[rapid.IntRange(0, 1<<20).Draw(t, "step")%len(steps)](t)
}

func (m *model[T]) rareStep(t *rapid.T) {
	switch rapid.SampledFrom([]string{"settle", "view", "crowd", "restart"}).Draw(t, "rare") {
	case "settle":
		m.settle(t)
	case "view":
		m.changeView(t)
	case "crowd":
		joins := !m.tenants[crowd[1]]
		for _, namespace := range crowd {
			m.label(namespace, joins)
			synctest.Wait()
		}
	case "restart":
		m.server.Down()
		time.Sleep(time.Second)
		m.changeObject(t)
		m.server.Compact()
		m.server.Up()
		time.Sleep(time.Second)
	}
}

func (m *model[T]) write(k key, shown bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	object, states := m.kind.New(), m.states(k)
	object.SetNamespace(k.namespace)
	object.SetName(k.name)
	object.SetLabels(map[string]string{"shown": strconv.FormatBool(shown)})
	object.SetAnnotations(map[string]string{"place": strconv.Itoa(len(states)), "home": k.namespace})
	m.server.Put(object)
	if !shown {
		object.SetUID("")
	}
	m.history[k] = append(states, object.GetUID())
}

func (m *model[T]) erase(k key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history[k] = append(m.states(k), "")
	m.server.Delete(m.kind, k.namespace, k.name)
}

func (m *model[T]) changeObject(t *rapid.T) {
	m.changeIn(t, rapid.SampledFrom(drawn).Draw(t, "namespace"))
}

func (m *model[T]) changeIn(t *rapid.T, namespace string) {
	k := key{namespace, rapid.SampledFrom(objectNames).Draw(t, "name")}
	switch rapid.SampledFrom([]string{"put", "delete", "re-create", "hide"}).Draw(t, "change") {
	case "put":
		m.write(k, true)
	case "delete":
		m.erase(k)
	case "re-create":
		m.erase(k)
		m.write(k, true)
	case "hide":
		m.write(k, false)
	}
}

func (m *model[T]) label(namespace string, tenant bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if tenant && !m.tenants[namespace] {
		for _, name := range objectNames {
			m.joinedAt[key{namespace, name}], _ = m.latest(key{namespace, name})
		}
	}
	m.tenants[namespace], m.leaving[namespace] = tenant, m.leaving[namespace] || !tenant
	m.uids[namespace] = putNamespace(m.server, namespace, tenant)
}

func (m *model[T]) changeTenant(t *rapid.T) {
	namespace := rapid.SampledFrom(drawn).Draw(t, "namespace")
	if !m.tenants[namespace] || rapid.Bool().Draw(t, "deselect") {
		m.label(namespace, !m.tenants[namespace])
		return
	}
	for _, name := range objectNames {
		m.erase(key{namespace, name})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tenants[namespace], m.leaving[namespace], m.deleted[m.uids[namespace]] = false, true, true
	m.server.Delete(simapi.Namespaces, "", namespace)
}

// pick tolerates a choice whose length varies with the scheduler.
func pick[E any](t *rapid.T, label string, from []E, use func(E)) {
	if n := rapid.IntRange(0, 63).Draw(t, label); len(from) > 0 {
		use(from[n%len(from)])
	}
}

func (m *model[T]) advanceList(t *rapid.T) {
	how := rapid.SampledFrom([]string{"deliver", "snapshot", "deliver all", "fail"}).Draw(t, "how")
	lists := m.server.HeldLists()
	pick(t, "list", lists, func(l *simapi.List) {
		switch how {
		case "deliver":
			l.Deliver()
		case "snapshot":
			l.Snapshot()
		case "deliver all":
			for _, l := range lists {
				l.Deliver()
			}
		case "fail":
			l.Fail(simapi.Failure{Code: http.StatusInternalServerError})
		}
	})
}

func (m *model[T]) advanceWatch(t *rapid.T) {
	events := rapid.IntRange(1, 12).Draw(t, "events")
	pick(t, "watch", m.server.Watches(m.ofKind), func(w *simapi.Watch) {
		for range events {
			w.Step()
			m.check(t)
		}
	})
}

func (m *model[T]) breakWatch(t *rapid.T) {
	how := rapid.SampledFrom([]string{"cut", "expire", "compact", "bookmark"}).Draw(t, "how")
	pick(t, "watch", m.server.Watches(m.ofKind), func(w *simapi.Watch) {
		switch how {
		case "cut":
			w.Cut()
		case "expire":
			w.Fail(simapi.Failure{Code: http.StatusGone})
		case "compact":
			m.server.Compact()
			w.Cut()
		case "bookmark":
			w.Bookmark()
		}
	})
	m.wait(t)
}

func (m *model[T]) wait(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{time.Second, 100 * time.Millisecond, 0, 11 * time.Second}).Draw(t, "time"))
}

// check holds after every step.
func (m *model[T]) check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, v := range m.views {
		for _, namespace := range drawn {
			err := m.read(&v.reader, namespace)
			switch unsynced := errors.Is(err, tenantry.ErrNotSynced); {
			case err == nil:
			case i == 0 && m.added[namespace], !unsynced && !errors.Is(err, tenantry.ErrNotTenant):
				m.problem("cannot read: %v", err)
			}
		}
	}
	m.noteReadable()
	require.Empty(t, m.problems)
}

// noteReadable tells the first view's handlers what that view shows of the active tenants.
func (m *model[T]) noteReadable() {
	v := m.views[0]
	for _, namespace := range drawn {
		if objects, err := v.reader.list(namespace); err == nil && m.manager.Active(namespace) {
			for _, h := range v.handlers {
				h.owe(objects)
			}
		}
	}
}

// settle lets everything through, and then wants every view and handler to equal the server.
func (m *model[T]) settle(t *rapid.T) {
	m.check(t)
	m.stopHold()
	for _, w := range m.server.Watches(m.ofKind) {
		w.Resume()
	}
	m.check(t)
	for _, l := range m.server.HeldLists() {
		l.Deliver()
	}
	m.mu.Lock()
	for _, h := range m.handlers {
		h.recover()
	}
	m.mu.Unlock()
	m.check(t)
	time.Sleep(25 * time.Second) // two of the longest back-offs
	synctest.Wait()
	m.checkSettled()
	m.check(t)
	m.hold()
}

func (m *model[T]) checkSettled() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.troubled = false
	for _, status := range m.manager.Snapshot() {
		if !m.tenants[status.Name] || status.Phase != tenantry.PhaseActive || status.Degraded || status.Waiting != "" {
			m.problem("not settled: %+v", status)
		}
	}
	for _, namespace := range everyone {
		for _, v := range m.views {
			if m.tenants[namespace] {
				m.readLatest(&v.reader, namespace)
			} else if _, err := v.List(namespace); !errors.Is(err, tenantry.ErrNotTenant) {
				m.problem("%s is no tenant, but its read gave %v", namespace, err)
			}
		}
		for _, h := range m.handlers {
			if m.tenants[namespace] && !h.closed {
				h.knowsLatest(namespace)
			}
		}
	}
	for _, h := range m.handlers {
		if h.closed != isClosed(h.registration.Done()) {
			m.problem("a handler's Done does not match closed=%t", h.closed)
		}
	}
}

func (m *model[T]) leaveAll(t *rapid.T) {
	for _, namespace := range everyone {
		if m.tenants[namespace] {
			m.label(namespace, false)
		}
	}
	m.check(t)
	require.Empty(t, m.manager.Snapshot())
	for _, entry := range m.manager.Ledger() {
		require.Empty(t, entry.Tenant, "left in the ledger: %v", entry)
	}
	for _, v := range m.views {
		v.Close()
	}
	synctest.Wait()
	require.Empty(t, m.server.Watches(m.ofKind))
	require.Len(t, m.manager.Ledger(), 1, "the Namespace watch alone")
}
