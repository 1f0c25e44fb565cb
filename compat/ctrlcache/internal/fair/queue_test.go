package fair

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type step struct {
	Op, Name, Priority, Seconds int
}

func TestWithinOneNamespaceItIsTheStockQueue(t *testing.T) {
	metrics, err := StockMetrics(true)
	require.NoError(t, err)
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{rapid.IntRange(0, 4).Draw(t, "op"), rapid.IntRange(0, 3).Draw(t, "name"), rapid.IntRange(-1, 1).Draw(t, "priority"), rapid.IntRange(0, 3).Draw(t, "seconds")}
	}), 20, 80)
	for seed := range 100 {
		synctest.Test(t, func(t *testing.T) {
			limiter := workqueue.DefaultTypedItemBasedRateLimiter[reconcile.Request]()
			ours, stock := New("trial", limiter, metrics), priorityqueue.New[reconcile.Request]("")
			defer ours.ShutDown()
			defer stock.ShutDown()
			for _, s := range steps.Example(seed) {
				request := reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "a", Name: string(rune('a' + s.Name))}}
				switch s.Op {
				case 0, 1:
					o := priorityqueue.AddOpts{Priority: &s.Priority, After: time.Duration(s.Seconds*s.Op) * time.Second}
					ours.AddWithOpts(o, request)
					stock.AddWithOpts(o, request)
				case 2:
					if !ours.turns.empty() {
						got, priority, _ := ours.GetWithPriority()
						want, wantPriority, _ := stock.GetWithPriority()
						require.Equal(t, want, got, "seed %d", seed)
						require.Equal(t, wantPriority, priority)
					}
				case 3:
					ours.Done(request)
					stock.Done(request)
				default:
					time.Sleep(time.Second)
				}
				synctest.Wait()
				time.Sleep(time.Millisecond) // no two delays end together
				synctest.Wait()
				require.Equal(t, stock.Len(), ours.Len(), "seed %d", seed)
			}
		})
	}
}

func TestAProviderWithoutPrioritiesIsRefused(t *testing.T) {
	_, err := metricsFrom(struct{ workqueue.MetricsProvider }{}, true)
	require.ErrorContains(t, err, "no depth by priority")
}

func TestARequestThatIsAlwaysUrgentStarvesNoOther(t *testing.T) {
	metrics, err := StockMetrics(true)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		q := New("starving", workqueue.DefaultTypedItemBasedRateLimiter[reconcile.Request](), metrics)
		defer q.ShutDown()
		busy := reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "a", Name: "busy"}}
		q.AddWithOpts(priorityqueue.AddOpts{Priority: new(-100)}, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "a", Name: "found at the start"}})
		began := time.Now()
		for got := busy; got == busy; time.Sleep(100 * time.Millisecond) {
			require.Less(t, time.Since(began), 2*overdue)
			q.AddWithOpts(priorityqueue.AddOpts{}, busy)
			got, _, _ = q.GetWithPriority()
			q.Done(got)
		}
		require.Greater(t, time.Since(began), overdue)
	})
}
