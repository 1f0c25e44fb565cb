package ctrlcache

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/compat/ctrlcache/internal/fair"
)

// ControllerOptions returns the options of a controller whose reconciler is wrapped by [Bind]. If the
// controller has options of its own, pass them in. Their NewQueue is replaced.
//
// Its queue takes tenants in turn, so that one with many requests delays no other, and drops a
// tenant's requests when it leaves. Within a tenant, priorities hold as in the stock queue. With
// Coordination the controller needs no leader election, and each request runs on the replica that owns it.
func ControllerOptions(mgr manager.Manager, own ...controller.Options) controller.Options {
	var options controller.Options
	if len(own) > 0 {
		options = own[0]
	}
	priorities := ptr.Deref(cmp.Or(options.UsePriorityQueue, mgr.GetControllerOptions().UsePriorityQueue), true)
	c, err := unwrap(mgr.GetCache())
	var metrics fair.Metrics
	switch {
	case err != nil:
	case len(own) > 1:
		err = fmt.Errorf("ctrlcache: ControllerOptions takes one controller.Options, and was given %d", len(own))
	default:
		metrics, err = fair.StockMetrics(priorities)
		err = unsupported(err)
	}
	if err != nil {
		_ = failAtStart(mgr, err) // Bind reports a wrong cache to each request as well
		return options
	}
	t := c.tenancy
	t.update(func() { t.optioned++ })
	options.NewQueue = func(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
		q := &queue{Queue: fair.New(name, limiter, metrics), name: name, priorities: priorities, tenancy: t}
		t.update(func() { t.queues = append(t.queues, q) })
		t.routes.opened(name)
		return q
	}
	if t.shared {
		options.NeedLeaderElection = new(false)
	}
	return options
}

// queue is a fair queue, less the requests that are not this replica's to run now.
type queue struct {
	*fair.Queue
	name       string
	priorities bool
	tenancy    *tenancy
	backlog    backlog
}

var _ priorityqueue.PriorityQueue[reconcile.Request] = (*queue)(nil)

func (q *queue) Add(request reconcile.Request) { q.AddWithOpts(priorityqueue.AddOpts{}, request) }

func (q *queue) AddAfter(request reconcile.Request, after time.Duration) {
	q.AddWithOpts(priorityqueue.AddOpts{After: after}, request)
}

func (q *queue) AddRateLimited(request reconcile.Request) {
	q.AddWithOpts(priorityqueue.AddOpts{RateLimited: true}, request)
}

func (q *queue) AddWithOpts(o priorityqueue.AddOpts, requests ...reconcile.Request) {
	from := fromThisReplica
	if q.tenancy.shared {
		from = originOfCall()
	}
	for _, request := range requests {
		q.add(request, o, from)
	}
}

func (q *queue) add(request reconcile.Request, o priorityqueue.AddOpts, from origin) {
	t := q.tenancy
	if !q.priorities {
		o.Priority = nil
	}
	if !t.shared {
		q.Queue.AddWithOpts(o, request)
		return
	}
	// Before the look at the shard, so that taking it meanwhile finds the request.
	priority := ptr.Deref(o.Priority, 0)
	q.remember(request, priority, from == fromEveryReplica)
	switch delayed := o.After > 0 || o.RateLimited; {
	case t.owns(request):
		q.Queue.AddWithOpts(o, request)
	case from == fromEveryReplica:
	case delayed && q.Working(request): // a Reconcile that has lost its shard
		q.passOnIfUnknown(request, priority)
	case delayed && t.seesAll:
		q.backlog.markUnknown(request) // so that it is passed on when it is due
		q.Queue.AddWithOpts(o, request)
	default:
		t.routes.send(q.name, request, priority)
	}
}

// remember keeps a request for whenever this replica comes to own it. Where a replica
// caches only its own tenants, the events of a tenant that it takes bring that one's requests.
func (q *queue) remember(request reconcile.Request, priority int, knownToAll bool) {
	if t := q.tenancy; t.seesAll || t.everywhere(request) {
		q.backlog.note(request, priority, knownToAll, t.cache.holds)
	}
}

func (q *queue) passOnIfUnknown(request reconcile.Request, priority int) {
	if t := q.tenancy; t.seesAll && !q.backlog.knownToAll(request) {
		t.routes.send(q.name, request, priority)
	}
}

func (q *queue) Get() (request reconcile.Request, shutdown bool) {
	request, _, shutdown = q.GetWithPriority()
	return request, shutdown
}

// GetWithPriority skips what is not this replica's to run now.
func (q *queue) GetWithPriority() (request reconcile.Request, priority int, shutdown bool) {
	for t := q.tenancy; ; {
		request, priority, shutdown = q.Queue.GetWithPriority()
		switch {
		case shutdown:
			return request, priority, true
		case !t.owns(request):
			q.passOnIfUnknown(request, priority)
		case t.mayRun(request):
			return request, priority, false
		}
		q.Forget(request)
		q.Done(request)
	}
}

// replay queues those of a namespace's requests that the last owner may have left undone, and that pass a test.
func (q *queue) replay(namespace string, passes func(reconcile.Request) bool) {
	for request, priority := range q.backlog.in(namespace) {
		if !q.priorities {
			priority = 0
		}
		if passes(request) {
			q.Queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, request)
		}
	}
}
