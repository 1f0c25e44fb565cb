package dispatch

import (
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch/internal/fifo"
)

// task is one turn on a lane. A tenant keeps at most one task in a lane and
// submits it again if it has more to do, which is what makes a lane fair.
type task interface {
	Run(*Slot)
}

// Pool is the set of one shard's lanes.
type Pool struct {
	group   *Group
	delayed func(seconds float64)

	mu    sync.Mutex // guards lanes
	lanes map[*Lane]struct{}
}

// NewPool returns a pool whose workers join group. It tells delayed how long
// each task waited for a worker.
func NewPool(group *Group, delayed func(seconds float64)) *Pool {
	return &Pool{group: group, delayed: delayed, lanes: map[*Lane]struct{}{}}
}

// Lane opens a lane that runs at most workers tasks at once.
func (p *Pool) Lane(workers int) *Lane {
	l := &Lane{pool: p, limit: workers}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lanes[l] = struct{}{}
	return l
}

// Load sums the pool's lanes: tasks that wait, workers that are busy, and the
// age of the task that has waited longest.
func (p *Pool) Load() (queued, busy int, oldest time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.lanes {
		l.mu.Lock()
		queued += l.queue.Len()
		busy += l.busy
		if l.queue.Len() > 0 {
			oldest = max(oldest, time.Since(l.queue.Peek().since))
		}
		l.mu.Unlock()
	}
	return queued, busy, oldest
}

// Lane runs the tasks of one subscriber or handler in order of arrival. Its
// workers start on demand and end when it is empty.
type Lane struct {
	pool  *Pool
	limit int

	mu    sync.Mutex // guards queue and busy; never held while a task runs
	queue fifo.Queue[waiting]
	busy  int // at most limit; less than limit only if no task lacks a worker
}

type waiting struct {
	task  task
	since time.Time
}

// Submit queues a task. It never blocks, and may be called under a lock.
func (l *Lane) Submit(t task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.Push(waiting{t, time.Now()})
	l.startWorker()
}

// Close takes the lane out of its pool's figures. Queued tasks still run.
func (l *Lane) Close() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	delete(l.pool.lanes, l)
}

func (l *Lane) startWorker() {
	if l.busy == l.limit {
		return
	}
	if first, ok := l.queue.Pop(); ok {
		l.busy++
		l.pool.group.Go(func() { l.work(first) })
	}
}

// growStack takes a new goroutine's stack to 8 KiB while there is little on it to move.
// Left to grow by itself it is copied twice in the middle of a call, and on a quiet
// lane every event has a new worker.
//
//go:noinline
func growStack(at int) byte {
	var room [4 << 10]byte
	return room[at]
}

func (l *Lane) work(next waiting) {
	growStack(0)
	slot := &Slot{lane: l}
	defer slot.Release() // deferred, because user code may call runtime.Goexit
	for more := true; more; next, more = slot.next() {
		l.pool.delayed(time.Since(next.since).Seconds())
		next.task.Run(slot)
	}
}

// Slot is a worker's place in its lane.
type Slot struct {
	lane     *Lane
	released bool        // guarded by lane.mu
	watchdog *time.Timer // shared by the slot's calls, of which none follows one that set it off
	overdue  func()
}

func (s *Slot) next() (waiting, bool) {
	s.lane.mu.Lock()
	defer s.lane.mu.Unlock()
	if s.released {
		return waiting{}, false
	}
	return s.lane.queue.Pop()
}

// Release gives the slot to another worker, while its task is still running.
func (s *Slot) Release() {
	s.lane.mu.Lock()
	defer s.lane.mu.Unlock()
	if !s.released {
		s.released = true
		s.lane.busy--
		s.lane.startWorker()
	}
}
