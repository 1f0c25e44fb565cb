package dispatch

import (
	"container/heap"
	"context"
	"math"
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch/internal/fifo"
)

// fewKeys is how many keys an idle loop keeps room for.
const fewKeys = 32

// Loop visits keys one at a time: those that were woken, in order and with
// repeats merged, and those whose time has come. It uses one timer for all keys.
type Loop[K comparable] struct {
	wake chan struct{}

	mu      sync.Mutex // guards queue, queued, peak and flushes
	queue   fifo.Queue[K]
	queued  map[K]struct{}
	peak    int // of queued
	flushes []chan struct{}

	alarms alarms[K] // used by Run alone
	byKey  map[K]*alarm[K]
}

// NewLoop returns a loop that is not running yet.
func NewLoop[K comparable]() *Loop[K] {
	return &Loop[K]{wake: make(chan struct{}, 1), queued: map[K]struct{}{}, byKey: map[K]*alarm[K]{}}
}

// Wake asks for a visit to key. It never blocks, and may be called under a lock.
func (l *Loop[K]) Wake(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := l.queued[key]; !ok {
		l.queued[key] = struct{}{}
		l.queue.Push(key)
		l.peak = max(l.peak, len(l.queued))
		signal(l.wake)
	}
}

// Flush returns a channel that closes once every key woken so far was visited.
func (l *Loop[K]) Flush() <-chan struct{} {
	done := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushes = append(l.flushes, done)
	signal(l.wake)
	return done
}

// Run visits keys until ctx ends. visit returns the time of the key's next
// visit, or the zero time for none.
func (l *Loop[K]) Run(ctx context.Context, visit func(K) time.Time) {
	timer := time.NewTimer(math.MaxInt64)
	defer timer.Stop()
	for {
		l.arm(timer)
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-timer.C:
		}
		for now := time.Now(); len(l.alarms) > 0 && !l.alarms[0].at.After(now); {
			key := l.alarms[0].key
			l.schedule(key, time.Time{})
			l.Wake(key)
		}
		l.mu.Lock()
		batch, flushes := l.queue.Len(), l.flushes
		l.flushes = nil
		l.mu.Unlock()
		for range batch {
			key := l.take()
			l.schedule(key, visit(key))
		}
		for _, done := range flushes {
			close(done)
		}
	}
}

// arm sets timer for the earliest alarm, unless that is due. In a synctest bubble,
// Go 1.26 runs a timer that is already due on the caller's thread, and two threads
// that do so at once crash the race detector.
func (l *Loop[K]) arm(timer *time.Timer) {
	timer.Stop()
	if len(l.alarms) == 0 {
		return
	}
	if wait := time.Until(l.alarms[0].at); wait > 0 {
		timer.Reset(wait)
	} else {
		signal(l.wake)
	}
}

func (l *Loop[K]) take() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	key, _ := l.queue.Pop()
	delete(l.queued, key)
	if len(l.queued) == 0 && l.peak > fewKeys {
		l.queued, l.peak = map[K]struct{}{}, 0 // a map never shrinks
	}
	return key
}

func (l *Loop[K]) schedule(key K, at time.Time) {
	a := l.byKey[key]
	switch {
	case a == nil && at.IsZero():
	case a == nil:
		a = &alarm[K]{key: key, at: at}
		l.byKey[key] = a
		heap.Push(&l.alarms, a)
	case at.IsZero():
		delete(l.byKey, key)
		heap.Remove(&l.alarms, a.index)
	case !a.at.Equal(at):
		a.at = at
		heap.Fix(&l.alarms, a.index)
	}
}

type alarm[K comparable] struct {
	key   K
	at    time.Time
	index int
}

// alarms is a heap.Interface with the earliest alarm first.
type alarms[K comparable] []*alarm[K]

func (h alarms[K]) Len() int           { return len(h) }
func (h alarms[K]) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h alarms[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *alarms[K]) Push(x any) {
	a, _ := x.(*alarm[K])
	a.index = len(*h)
	*h = append(*h, a)
}

func (h *alarms[K]) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return a
}
