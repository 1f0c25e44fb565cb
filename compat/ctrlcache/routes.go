package ctrlcache

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/compat/ctrlcache/internal/relay"
	"github.com/tenantry/tenantry/informers"
)

// routes decide what becomes of a request that only this replica has, and another owns.
type routes interface {
	send(controller string, request reconcile.Request, priority int)
	// opened is told of a controller's new queue, or with no name of a new shard.
	opened(controller string)
}

// relayed takes such a request to its owner.
type relayed struct{ *relay.Relay }

func newRelayed(t *tenancy, env *informers.Env) relayed {
	requestOf := func(r relay.Request) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: r.Namespace, Name: r.Name}}
	}
	o := t.manager.Options()
	r := relay.New(relay.Config{
		Component: o.Name, Namespace: o.Coordination.Namespace, Shards: o.Shards, Feeds: env.Feeds,
		Place: func(r relay.Request) string { return placeOf(requestOf(r)) },
		Owns:  func(place string) bool { return t.manager.Standing(place).Owned },
		Deliver: func(r relay.Request) (taken bool) {
			for _, q := range t.allQueues() {
				if q.name == r.Controller && !q.ShuttingDown() {
					q.add(requestOf(r), priorityqueue.AddOpts{Priority: &r.Priority}, fromEveryReplica)
					taken = true
				}
			}
			return taken
		},
	})
	t.manager.Go(r.Run)
	env.Services.Finally(func(ctx context.Context) {
		if err := r.Flush(ctx); err != nil {
			o.Logger.Error(err, "Cannot pass the last requests to the other replicas")
		}
	})
	return relayed{r}
}

func (r relayed) send(controller string, request reconcile.Request, priority int) {
	r.Send(relay.Request{Controller: controller, Namespace: request.Namespace, Name: request.Name, Priority: priority})
}

func (r relayed) opened(string) { r.Wake() }

// refused reports such a request as an error.
type refused struct{ tenancy *tenancy }

var foreignRequests = sync.OnceValue(func() *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tenantry_foreign_requests_total", Help: "Requests that were dropped under OwnTenantsOnly, since another replica owns them.",
	}, []string{"controller"})
	metrics.Registry.MustRegister(counter)
	return counter
})

func (r refused) send(controller string, request reconcile.Request, _ int) {
	m := r.tenancy.manager
	if m.Standing(placeOf(request)).Member {
		return // its tenant is being handed over, and the next owner reconciles all of it
	}
	foreignRequests().WithLabelValues(controller).Inc()
	m.Options().Logger.Error(errPartOfTenants, "Dropping a request that another replica owns; remove ctrlcache.OwnTenantsOnly to have it run there",
		"controller", controller, "request", request.String())
}

func (r refused) opened(controller string) {
	if controller != "" && r.tenancy.shared {
		foreignRequests().WithLabelValues(controller)
	}
}
