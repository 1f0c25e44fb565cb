// Package fair is a work queue for controller-runtime in which namespaces take turns. Within a namespace it
// behaves as the stock priority queue does: a request is there once, with the highest priority and the
// shortest delay that it was given, and is never handed out while it is being worked on.
package fair

import (
	"math"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A Queue is a priorityqueue.PriorityQueue.
type Queue struct {
	limiter workqueue.TypedRateLimiter[reconcile.Request]
	series  series

	mu       sync.Mutex // guards all below
	arrived  sync.Cond
	items    map[reconcile.Request]*item
	working  map[reconcile.Request]time.Time // since when
	turns    turns
	due      int
	reporter *time.Timer // set while work is under way
	shutDown bool
}

// An item is delayed, or else due. One that is due has its place in the turns, unless it is being worked on.
type item struct {
	request  reconcile.Request
	priority int
	at       time.Time   // when it will be due, or became so
	timer    *time.Timer // while it is delayed
	place
}

// New returns an empty queue, which has no goroutine.
func New(name string, limiter workqueue.TypedRateLimiter[reconcile.Request], metrics Metrics) *Queue {
	q := &Queue{limiter: limiter, series: metrics.seriesOf(name), items: map[reconcile.Request]*item{}, working: map[reconcile.Request]time.Time{}}
	q.arrived.L = &q.mu
	return q
}

// AddWithOpts adds requests.
func (q *Queue) AddWithOpts(o priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, request := range requests {
		after := o.After
		if o.RateLimited {
			if limited := q.limiter.When(request); after == 0 || limited < after {
				after = limited
			}
		}
		q.add(request, ptr.Deref(o.Priority, 0), after)
	}
}

func (q *Queue) add(request reconcile.Request, priority int, after time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shutDown {
		return
	}
	if after > 0 {
		q.series.retries.Inc()
	}
	it, at := q.items[request], time.Now().Add(after)
	if it != nil && it.timer == nil {
		q.raise(it, priority)
		return
	}
	if it == nil {
		it = &item{request: request, priority: math.MinInt, at: at}
		q.items[request] = it
	}
	if priority > it.priority {
		it.priority = priority
		q.turns.stamp(it)
	}
	switch {
	case after <= 0:
		q.makeDue(it)
	case it.timer == nil:
		it.timer = time.AfterFunc(after, func() { q.ripen(it) })
	case at.Before(it.at):
		it.at = at
		it.timer.Reset(after)
	}
}

func (q *Queue) raise(it *item, priority int) {
	if priority <= it.priority {
		return
	}
	q.series.depth.Dec(it.priority)
	q.series.depth.Inc(priority)
	it.priority = priority
	q.turns.stamp(it)
	if _, working := q.working[it.request]; !working {
		q.turns.move(it)
	}
}

func (q *Queue) ripen(it *item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it.timer != nil && !q.shutDown {
		q.turns.stamp(it)
		q.makeDue(it)
	}
}

func (q *Queue) makeDue(it *item) {
	if it.timer != nil {
		it.timer.Stop()
	}
	it.timer, it.at = nil, time.Now()
	q.due++
	q.series.adds.Inc()
	q.series.depth.Inc(it.priority)
	if _, working := q.working[it.request]; !working {
		q.turns.push(it)
		q.arrived.Signal()
	}
}

// GetWithPriority waits for the next request.
func (q *Queue) GetWithPriority() (_ reconcile.Request, priority int, shutDown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.turns.empty() && !q.shutDown {
		q.arrived.Wait()
	}
	if q.shutDown {
		return reconcile.Request{}, 0, true
	}
	it, now := q.turns.pop(), time.Now()
	delete(q.items, it.request)
	q.due--
	if q.due == 0 && len(q.items) == 0 {
		q.items = map[reconcile.Request]*item{} // a map never shrinks, and a start queues every object
	}
	q.working[it.request] = now
	q.series.depth.Dec(it.priority)
	q.series.latency.Observe(now.Sub(it.at).Seconds())
	if q.reporter == nil {
		q.reporter = time.AfterFunc(reportEvery, q.report)
	}
	return it.request, it.priority, false
}

// Done follows each request that was handed out.
func (q *Queue) Done(request reconcile.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	since, working := q.working[request]
	if !working {
		return
	}
	delete(q.working, request)
	q.series.work.Observe(time.Since(since).Seconds())
	if it := q.items[request]; it != nil && it.timer == nil {
		q.turns.push(it)
		q.arrived.Signal()
	}
}

// ShutDown drops what waits, and ends every GetWithPriority.
func (q *Queue) ShutDown() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if it.timer != nil {
			it.timer.Stop()
		} else {
			q.series.depth.Dec(it.priority)
		}
	}
	if q.reporter != nil {
		q.reporter.Stop()
	}
	q.shutDown, q.items, q.turns, q.due = true, nil, turns{}, 0
	q.arrived.Broadcast()
}

// ShutDownWithDrain is ShutDown, as in the stock queue.
func (q *Queue) ShutDownWithDrain() { q.ShutDown() }

// ShuttingDown reports whether ShutDown was called.
func (q *Queue) ShuttingDown() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.shutDown
}

// Len counts the requests that are due.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.due
}

// Forget resets a request's back-off.
func (q *Queue) Forget(request reconcile.Request) { q.limiter.Forget(request) }

// NumRequeues counts a request's failures in a row.
func (q *Queue) NumRequeues(request reconcile.Request) int { return q.limiter.NumRequeues(request) }

// Working reports whether a request has been handed out, and is not done.
func (q *Queue) Working(request reconcile.Request) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, working := q.working[request]
	return working
}
