package ctrlcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func requestFor(namespace, name string) ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// series returns the lines of a metric that have some text.
func series(name, text string) (lines []string) {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, name) && strings.Contains(line, text) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func TestTenantsTakeTurnsAndPrioritiesHoldWithinEach(t *testing.T) {
	t.Parallel()
	mgr := newFixture(t).manager()
	for name, c := range map[string]struct {
		use          *bool
		order, depth string
	}{
		"prioritised": {nil, "a3 b6 c5 a0 b4 a1 a2", `priority="-100"} 5`},
		"unranked":    {new(false), "a0 b4 c5 a1 b6 a2 a3", `priority=""} 7`},
	} {
		options := ctrlcache.ControllerOptions(mgr, controller.Options{UsePriorityQueue: c.use, MaxConcurrentReconciles: 7})
		assert.Equal(t, 7, options.MaxConcurrentReconciles)
		queue := options.NewQueue(name, workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]()).(priorityqueue.PriorityQueue[ctrl.Request])
		defer queue.ShutDown()
		for i, namespace := range []string{"a", "a", "a", "a", "b", "c", "b"} {
			queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(-100)}, requestFor(namespace, fmt.Sprint(i)))
		}
		queue.Add(requestFor("a", "3"))
		queue.Add(requestFor("b", "6"))
		assert.Contains(t, series("workqueue_depth", name), fmt.Sprintf(`workqueue_depth{controller=%q,name=%[1]q,%s`, name, c.depth))
		var order []string
		for queue.Len() > 0 {
			request, _ := queue.Get()
			order = append(order, request.Namespace+request.Name)
			queue.Done(request)
		}
		assert.Equal(t, c.order, strings.Join(order, " "))
	}
}

func TestAfterARestartANewObjectIsNext(t *testing.T) {
	f := newFleet(t, 1)
	tenant := f.members[0]
	for i := range 30 {
		f.configMap(tenant, fmt.Sprint("old-", i))
	}
	for _, mgr := range []ctrl.Manager{f.manager(), f.replica(ctrl.Options{})} {
		began, finish := make(chan string, 100), make(chan struct{})
		options := ctrlcache.ControllerOptions(mgr)
		newQueue, made := options.NewQueue, make(chan workqueue.TypedRateLimitingInterface[ctrl.Request], 1)
		options.NewQueue = func(name string, limiter workqueue.TypedRateLimiter[ctrl.Request]) workqueue.TypedRateLimitingInterface[ctrl.Request] {
			queue := newQueue(name, limiter)
			made <- queue
			return queue
		}
		require.NoError(t, onConfigMaps(mgr).WithOptions(options).Complete(ctrlcache.Bind(mgr, reconcile.Func(func(_ context.Context, r ctrl.Request) (ctrl.Result, error) {
			began <- r.Name
			<-finish
			return ctrl.Result{}, nil
		}))))
		stop := f.run(mgr.Start)
		clustertest.Receive(t, "the first Reconcile", began)
		queue, existing := <-made, len(f.names(mgr.GetClient()))
		clustertest.Eventually(t, "the rest wait", func() bool { return queue.Len() >= existing-1 })
		waiting, name := queue.Len(), fmt.Sprint("new-", existing)
		f.configMap(tenant, name)
		clustertest.Eventually(t, "the new one waits too", func() bool { return queue.Len() > waiting })
		close(finish)
		assert.Equal(t, name, clustertest.Receive(t, "the second Reconcile", began))
		stop()
	}
}
