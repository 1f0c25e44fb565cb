package informers_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
	"github.com/tenantry/tenantry/leak"
)

type configMapEvent = tenantry.Event[*corev1.ConfigMap]

// blocker returns a channel to block on, and a function that closes it. That
// also happens before a manager that was run earlier stops.
func (f *fixture) blocker() (blocked <-chan struct{}, release func()) {
	c := make(chan struct{})
	release = sync.OnceFunc(func() { close(c) })
	f.Cleanup(release)
	return c, release
}

func TestHandlerThatIgnoresItsTimeoutIsNamedAndLosesItsSlot(t *testing.T) {
	simulate(t, setup{manager: tenantry.Options{Shards: 1, Workers: 1}}, func(f *fixture) {
		f.run("deaf", "other")
		blocked, release := f.blocker()
		served := make(chan struct{})
		f.handle("router", func(e configMapEvent) {
			if e.Tenant.Name == "deaf" {
				<-blocked
			} else {
				close(served)
			}
		})
		f.put("deaf", "x", "1")
		f.put("other", "x", "1")
		pass(29 * time.Second)
		require.False(f, isClosed(served))

		pass(2 * time.Second)
		require.True(f, isClosed(served))
		deaf := f.manager.Snapshot()[0]
		require.True(f, deaf.Degraded)
		require.Contains(f, deaf.Parts[len(deaf.Parts)-1].Error, `"router"`)
		require.Contains(f, f.manager.Ledger(), leak.Entry{Tenant: "deaf", Owner: "router", Kind: leak.Calls, Count: 1, Overdue: true})

		release()
		pass(0)
		f.requireHealthy(2)
	})
}

func TestHandlerThatOutlivesItsViewStaysInTheLedger(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run("a")
		blocked, release := f.blocker()
		f.handle("router", func(configMapEvent) { <-blocked })
		f.put("a", "x", "1")
		f.view.Close()
		pass(time.Minute)
		require.Contains(f, f.manager.Ledger(), leak.Entry{Tenant: "a", Owner: "router", Kind: leak.Calls, Count: 1, Overdue: true})

		release()
		pass(0)
		require.Len(f, f.manager.Ledger(), 1, "the Namespace watch alone")
	})
}

func TestRunNamesAnOverstayingHandlerOfAClusterScopedKind(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		nodes, err := tenantry.Watch[*corev1.Node](f.manager, tenantry.WatchOptions{})
		require.NoError(f, err)
		blocked, _ := f.blocker()
		_, err = nodes.Handle("scheduler", func(context.Context, tenantry.Event[*corev1.Node]) error {
			<-blocked
			return nil
		})
		require.NoError(f, err)
		f.server.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})
		stop := start(f.manager)
		pass(time.Second)
		require.ErrorContains(f, stop(), "scheduler")
	})
}

func TestBlockedHandlerQueuesOneEntryPerObject(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run("a")
		blocked, release := f.blocker()
		seen := make(chan string, 1000)
		f.handle("slow", func(e configMapEvent) {
			<-blocked
			seen <- e.Object.Name + "=" + e.Object.Data["value"]
		})
		f.put("a", "first", "0")
		for i := range 100 {
			n := strconv.Itoa(i)
			f.put("a", "x", n)
			f.put("a", "y", n)
		}
		pass(0)
		require.Equal(f, 2, f.held("a", leak.Queued))

		release()
		pass(0)
		require.Len(f, seen, 3)
		require.Equal(f, []string{"first=0", "x=99", "y=99"}, []string{<-seen, <-seen, <-seen})
	})
}

func TestObjectsThatComeAndGoBehindAHandlerGiveBothEventsUpToABound(t *testing.T) {
	const bound = 1000
	simulate(t, setup{}, func(f *fixture) {
		f.run("a")
		blocked, release := f.blocker()
		seen := map[string][]string{}
		f.handle("slow", func(e configMapEvent) {
			<-blocked
			seen[e.Object.Name] = append(seen[e.Object.Name], e.Object.Data["value"]+" "+strconv.FormatBool(e.Deleted))
		})
		f.put("a", "first", "0")
		comeAndGo := func(name, value string) {
			f.put("a", name, value)
			f.server.Delete(simapi.ConfigMaps, "a", name)
		}
		comeAndGo("twice", "1")
		comeAndGo("twice", "2")
		for _, name := range numbered("brief", bound+50) {
			comeAndGo(name, "1")
		}
		f.put("a", "twice", "3")
		require.Equal(f, bound-1, f.held("a", leak.Queued))

		release()
		pass(0)
		require.Equal(f, []string{"1 false", "1 true", "2 false", "2 true", "3 false"}, seen["twice"])
		require.Equal(f, []string{"1 false", "1 true"}, seen["brief-997"])
		require.Empty(f, seen["brief-998"])
	})
}

func TestEventsCarryTheTenantAsItIsNowAndItsGoroutinesEndWithIt(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run("a")
		var last tenantry.Tenant
		ended := make(chan struct{})
		f.handle("router", func(e configMapEvent) { last = e.Tenant })
		f.put("a", "x", "1")
		require.Empty(f, last.Labels["plan"])

		f.server.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"tenant": "true", "plan": "gold"}}})
		pass(0)
		f.put("a", "x", "2")
		require.Equal(f, "gold", last.Labels["plan"])

		last.Go(func(ctx context.Context) {
			<-ctx.Done()
			close(ended)
		})
		require.Equal(f, 1, f.held("a", leak.Goroutines))
		putNamespace(f.server, "a", false)
		pass(0)
		require.True(f, isClosed(ended))
	})
}

func TestTenantThatHasLeftStartsNoGoroutineForAHandler(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run("a")
		var tenant tenantry.Tenant
		f.handle("router", func(e configMapEvent) { tenant = e.Tenant })
		f.put("a", "x", "1")
		putNamespace(f.server, "a", false)
		pass(0)
		require.Equal(f, "a", tenant.Name)
		tenant.Go(func(context.Context) { f.Error("it started") })
		pass(0)
	})
}
