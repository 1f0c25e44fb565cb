package informers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tenantry/tenantry/informers/internal/deliver"
	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/part"
)

// View is one user's handle on a source. Package tenantry documents its methods.
type View[T Object] struct {
	source *source[T]
	filter store.Filter
	reader *store.Reader[T, deliver.Queue[T]]
	closed atomic.Bool

	mu        sync.Mutex // guards onClose, informers and the change of closed
	onClose   map[*func()]struct{}
	informers map[string]*informer[T] // by namespace; "" for all tenants
}

// Watch returns a view of the source that o describes.
func Watch[T Object](h *Env, o Options) (*View[T], error) {
	s, err := acquire[T](h, o)
	if err != nil {
		return nil, err
	}
	return newView(s, nil), nil
}

func newView[T Object](s *source[T], f store.Filter) *View[T] {
	return &View[T]{source: s, filter: f, reader: s.newReader(f, nil), informers: map[string]*informer[T]{}}
}

// Narrow returns a view of the objects that also match two more selectors.
func (v *View[T]) Narrow(labelSelector, fieldSelector string) (*View[T], error) {
	f, err := narrow(v.filter, v.source.kind, labelSelector, fieldSelector)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed.Load() {
		err = ErrClosed
	}
	if err != nil {
		return nil, fmt.Errorf("tenantry: cannot narrow %s: %w", v.source.name, err)
	}
	v.source.retain()
	return newView(v.source, f), nil
}

// Synced closes once the source is served, and each tenant that was there at its
// start has synced, has failed, or waits for something outside the process.
func (v *View[T]) Synced() <-chan struct{} { return v.source.synced }

// Handle registers a handler. stop ends it without waiting, and done closes once
// its last call has returned.
func (v *View[T]) Handle(name string, handle func(ctx context.Context, t part.Tenant, object T, deleted bool) error) (stop func(), done <-chan struct{}, err error) {
	if name == "" {
		return nil, nil, errors.New("tenantry: a handler needs a name")
	}
	h := deliver.Handler[T]{Name: name, Timeout: part.DefaultTimeout}
	h.Deliver = func(ctx context.Context, d deliver.Delta[T]) (bool, error) {
		object, shown, err := v.reader.Typed(d.Now, d.Use)
		if err != nil {
			return false, err
		}
		if shown && (!d.Deleted || len(v.filter) == 0) {
			return false, handle(ctx, d.Tenant(), object, d.Deleted)
		}
		// To a narrowed view, an object that stops matching is deleted.
		old, wasShown, err := v.reader.Typed(d.Old, d.Use)
		if !wasShown {
			return false, err
		}
		if shown {
			old = object
		}
		return !d.Deleted, handle(ctx, d.Tenant(), old, true)
	}
	r, stop, err := v.register(h)
	if err != nil {
		return nil, nil, err
	}
	r.EndListing()
	return stop, r.Done(), nil
}

// register adds a handler that is closed with the view at the latest.
func (v *View[T]) register(h deliver.Handler[T]) (r *deliver.Registration[T], stop func(), err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed.Load() {
		return nil, nil, fmt.Errorf("tenantry: cannot add handler %q: %w", h.Name, ErrClosed)
	}
	r = v.source.handlers.Register(h)
	return r, v.own(r.Close), nil
}

// own runs release when the view closes, or earlier if the result is called. The
// view's lock is held.
func (v *View[T]) own(release func()) func() {
	if v.onClose == nil {
		v.onClose = map[*func()]struct{}{}
	}
	v.onClose[&release] = struct{}{}
	return func() {
		v.mu.Lock()
		delete(v.onClose, &release)
		v.mu.Unlock()
		release()
	}
}

// Close ends the view's handlers, and the source if this was its last view.
func (v *View[T]) Close() {
	v.mu.Lock()
	wasClosed, owned := v.closed.Swap(true), v.onClose
	v.onClose = nil
	v.mu.Unlock()
	for release := range owned {
		(*release)()
	}
	if !wasClosed {
		v.reader.Discard()
		v.source.release()
	}
}
