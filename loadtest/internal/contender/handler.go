package contender

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
)

// A change is what happened to an object. Tenantry does not tell added from updated.
type change int

const (
	added change = iota
	updated
	deleted
)

type observer func(metav1.Object, change)

// A handler is the controller's own code: the same for every contender and kind.
type handler struct {
	expected int
	born     time.Time     // older marks were meant for an earlier contender
	complete chan struct{} // closed when it has seen as many objects as expected
	released chan struct{}
	release  func() // ends the blocking, for good

	mu       sync.Mutex // guards the fields below; not held while a call works or blocks
	seen     fixture.Tally
	deletes  int
	arrivals []probe.Arrival
	joins    []Join
}

// A Join is the moment from which a contender could serve a namespace.
type Join struct {
	Namespace string
	At        time.Time
}

func newHandler(expected int) *handler {
	h := &handler{expected: expected, born: time.Now(), complete: make(chan struct{}), released: make(chan struct{})}
	h.release = sync.OnceFunc(func() { close(h.released) })
	if expected == 0 {
		close(h.complete)
	}
	return h
}

func (h *handler) observe(object metav1.Object, c change) {
	mark := h.note(object, c)
	time.Sleep(mark.Work)
	if mark.Block {
		<-h.released
	}
}

// note records a call, and returns the mark that it must obey.
func (h *handler) note(object metav1.Object, c change) probe.Mark {
	mark, marked := probe.Read(object)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case c == deleted:
		h.deletes++
	case marked && mark.Sent.After(h.born):
		h.arrivals = append(h.arrivals, probe.Arrival{UID: object.GetUID(), Sent: mark.Sent, At: time.Now()})
		return mark
	case c == added:
		h.seen.Add(object.GetUID())
		if h.seen.Count == h.expected {
			close(h.complete)
		}
	}
	return probe.Mark{}
}

func (h *handler) totals() (seen fixture.Tally, deletes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seen, h.deletes
}

func (h *handler) joined(namespace string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.joins = append(h.joins, Join{namespace, time.Now()})
}

func (h *handler) takeJoins() []Join {
	h.mu.Lock()
	defer h.mu.Unlock()
	joins := h.joins
	h.joins = nil
	return joins
}

func (h *handler) countArrivals() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.arrivals)
}

func (h *handler) takeArrivals() []probe.Arrival {
	h.mu.Lock()
	defer h.mu.Unlock()
	arrivals := h.arrivals
	h.arrivals = nil
	return arrivals
}

// await waits until done closes or ctx ends.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
