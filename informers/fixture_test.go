package informers_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
	"github.com/tenantry/tenantry/leak"
)

const selector = "tenant=true"

var (
	lists   = simapi.Is(simapi.VerbList, simapi.ConfigMaps)
	watches = simapi.Is(simapi.VerbWatch, simapi.ConfigMaps)
)

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("%s-%02d", prefix, i))
	}
	return names
}

func putNamespace(s *simapi.Server, name string, tenant bool) types.UID {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tenant": strconv.FormatBool(tenant)}}}
	s.Put(ns)
	return ns.UID
}

// start runs a manager. stop returns what Run did.
func start(m *tenantry.Manager) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- m.Run(ctx) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// pass lets fake time go by, and everything that it sets off finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// fixture is a manager with a view of ConfigMaps, inside a synctest bubble.
type fixture struct {
	*testing.T
	server  *simapi.Server
	manager *tenantry.Manager
	view    *tenantry.View[*corev1.ConfigMap]
	stop    func() error

	mu       sync.Mutex // guards requests
	requests []simapi.Request
}

type setup struct {
	server  simapi.Options
	manager tenantry.Options
	scope   tenantry.Scope
}

func simulate(t *testing.T, s setup, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, server: simapi.New(s.server)}
		f.server.Observe(func(r simapi.Request) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.requests = append(f.requests, r)
		})
		s.manager.Selector = selector
		var err error
		f.manager, err = tenantry.New(f.server.Config(), s.manager)
		require.NoError(t, err)
		f.view, err = tenantry.Watch[*corev1.ConfigMap](f.manager, tenantry.WatchOptions{Scope: s.scope})
		require.NoError(t, err)
		test(f)
	})
}

func inBothScopes(t *testing.T, s setup, test func(*fixture)) {
	for name, scope := range map[string]tenantry.Scope{"cluster": tenantry.ScopeCluster, "namespaced": tenantry.ScopeNamespaced} {
		s.scope = scope
		t.Run(name, func(t *testing.T) { simulate(t, s, test) })
	}
}

// run starts the manager with the given tenants.
func (f *fixture) run(tenants ...string) {
	for _, name := range tenants {
		putNamespace(f.server, name, true)
	}
	f.stop = start(f.manager)
	f.Cleanup(func() { require.NoError(f, f.stop()) })
	synctest.Wait()
}

func (f *fixture) join(tenants ...string) {
	for _, name := range tenants {
		putNamespace(f.server, name, true)
		synctest.Wait()
	}
}

func (f *fixture) put(namespace, name, value string) {
	f.server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{"value": value}})
	synctest.Wait()
}

func (f *fixture) value(namespace, name string) string {
	f.Helper()
	object, err := f.view.Get(namespace, name)
	require.NoError(f, err)
	return object.Data["value"]
}

func (f *fixture) handle(name string, h func(tenantry.Event[*corev1.ConfigMap])) {
	_, err := f.view.Handle(name, func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
		h(e)
		return nil
	})
	require.NoError(f, err)
}

func (f *fixture) sent(match simapi.Match) (requests []simapi.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.requests {
		if match(r) {
			requests = append(requests, r)
		}
	}
	return requests
}

// held sums a tenant's ledger entries of one kind.
func (f *fixture) held(tenant string, kind leak.Kind) (count int) {
	for _, e := range f.manager.Ledger() {
		if e.Tenant == tenant && e.Kind == kind {
			count += e.Count
		}
	}
	return count
}

// requireHealthy wants n tenants, all active and none degraded.
func (f *fixture) requireHealthy(n int) {
	f.Helper()
	snapshot := f.manager.Snapshot()
	require.Len(f, snapshot, n)
	for _, status := range snapshot {
		require.True(f, status.Phase == tenantry.PhaseActive && !status.Degraded, "%+v", status)
	}
}
