package ctrlcache

import (
	"maps"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/shard"
)

const (
	// A request that every replica gets is remembered for whichever owns it next. Those whose
	// objects are gone are forgotten after rememberGone, once there are more than fewRemembered.
	rememberGone  = 10 * time.Minute
	fewRemembered = 1024
)

// ControllerOptions returns the options of a controller whose reconciler is wrapped by [Bind].
// Add your own to them, but leave NewQueue and NeedLeaderElection as they are.
//
// Its queue takes tenants in turn, so that one with many requests delays no other, and drops a
// tenant's requests when it leaves. It has no priorities. With Coordination the controller needs
// no leader election, so that every replica reconciles the tenants that it owns.
func ControllerOptions(mgr manager.Manager) controller.Options {
	c, err := unwrap(mgr.GetCache())
	if err != nil {
		_ = failAtStart(mgr, err) // Bind reports it to each request as well
		return controller.Options{}
	}
	options := controller.Options{NewQueue: c.tenancy.newQueue}
	if c.tenancy.shared {
		options.NeedLeaderElection = new(false)
	}
	return options
}

// queue is client-go's work queue with tenants taking turns, less the requests that are not this replica's.
type queue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	tenancy *tenancy
	shards  int

	mu         sync.Mutex // guards all below
	remembered map[reconcile.Request]time.Time
	pruneAt    int
}

func (t *tenancy) newQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	base := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Request]{Name: name, Queue: &turns{waiting: map[string][]reconcile.Request{}}})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Request]{Name: name, Queue: base})
	q := &queue{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[reconcile.Request]{DelayingQueue: delaying}),

		tenancy: t, shards: t.manager.Options().Shards, remembered: map[reconcile.Request]time.Time{}, pruneAt: fewRemembered,
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queues = append(t.queues, q)
	return q
}

// Get skips what is no longer, or never was, this replica's to do.
func (q *queue) Get() (request reconcile.Request, shutdown bool) {
	for {
		request, shutdown = q.TypedRateLimitingInterface.Get()
		if shutdown || q.due(request) {
			return request, shutdown
		}
		q.Forget(request)
		q.Done(request)
	}
}

func (q *queue) due(request reconcile.Request) bool {
	t := q.tenancy
	everywhere := request.Namespace == "" || t.cache.pinned(request.Namespace)
	if t.shared && everywhere {
		q.remember(request) // before the look at the shard, so that taking it meanwhile finds the request
	}
	if t.shared && !t.manager.Standing(placeOf(request)).Owned {
		return false
	}
	return everywhere || !t.hasLeft(request.Namespace)
}

func (q *queue) remember(request reconcile.Request) {
	q.mu.Lock()
	q.remembered[request] = time.Now()
	var all map[reconcile.Request]time.Time
	if len(q.remembered) > q.pruneAt {
		all, q.pruneAt = maps.Clone(q.remembered), 2*len(q.remembered)
	}
	q.mu.Unlock()
	if all == nil {
		return
	}
	maps.DeleteFunc(all, func(r reconcile.Request, at time.Time) bool {
		return time.Since(at) < rememberGone || q.tenancy.cache.holds(r.NamespacedName)
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.remembered, func(r reconcile.Request, at time.Time) bool { return all[r].Equal(at) })
	q.pruneAt = max(fewRemembered, 2*len(q.remembered))
}

// acquired queues a shard's requests that no tenant's joining will bring.
func (q *queue) acquired(index int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for request := range q.remembered {
		if shard.Of(placeOf(request), q.shards) == index {
			q.Add(request)
		}
	}
}

// turns is the order of a queue: one request of each namespace that has any, round and round.
// The work queue's lock guards it.
type turns struct {
	order   []string // the namespaces that have requests
	waiting map[string][]reconcile.Request
	size    int
}

func (t *turns) Touch(reconcile.Request) {}

func (t *turns) Len() int { return t.size }

func (t *turns) Push(request reconcile.Request) {
	if len(t.waiting[request.Namespace]) == 0 {
		t.order = append(t.order, request.Namespace)
	}
	t.waiting[request.Namespace] = append(t.waiting[request.Namespace], request)
	t.size++
}

func (t *turns) Pop() reconcile.Request {
	namespace := t.order[0]
	requests := t.waiting[namespace]
	t.order, t.size = t.order[1:], t.size-1
	if len(requests) == 1 {
		delete(t.waiting, namespace)
	} else {
		t.waiting[namespace], t.order = requests[1:], append(t.order, namespace)
	}
	return requests[0]
}
