package contender

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/loadtest/internal/fixture"
)

// A handler is the controller's own code: the same for every contender and kind.
type handler struct {
	expected int
	complete chan struct{} // closed when it has seen as many objects as expected

	mu   sync.Mutex // guards seen
	seen fixture.Tally
}

func newHandler(expected int) *handler {
	h := &handler{expected: expected, complete: make(chan struct{})}
	if expected == 0 {
		close(h.complete)
	}
	return h
}

func (h *handler) observe(object metav1.Object) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seen.Add(object.GetUID())
	if h.seen.Count == h.expected {
		close(h.complete)
	}
}

func (h *handler) tally() fixture.Tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seen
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
