package informers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/informers/internal/deliver"
	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// minResync is client-go's own lower bound.
const minResync = time.Second

// listener is one client-go handler of an informer, and its registration.
type listener[T Object] struct {
	registration *deliver.Registration[T]
}

func (l *listener[T]) HasSynced() bool { return lifecycle.Closed(l.registration.Synced()) }

func (l *listener[T]) HasSyncedChecker() cache.DoneChecker {
	return checker{l.registration.Name, l.registration.Synced()}
}

// ShutdownChan is what cache.ShutDownEventHandler waits for.
func (l *listener[T]) ShutdownChan() <-chan struct{} { return l.registration.Done() }

type deletingHandler struct{ cache.ResourceEventHandler }

// DeleteOnLeave marks a handler that wants a delete for each object of a deselected tenant.
func DeleteOnLeave(handler cache.ResourceEventHandler) cache.ResourceEventHandler {
	return deletingHandler{handler}
}

func (i *informer[T]) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (i *informer[T]) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer[T]) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	if handler == nil {
		return nil, errors.New("cannot add a nil handler")
	}
	s := i.view.source
	_, deleteOnLeave := handler.(deletingHandler)
	h := deliver.Handler[T]{Name: "informer/" + s.name, Serial: true, Only: i.only, DeleteOnLeave: deleteOnLeave, Log: options.Logger}
	h.Deliver = func(_ context.Context, d deliver.Delta[T]) (hidden bool, err error) {
		return i.deliver(handler, d), nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.IsStopped() {
		return nil, fmt.Errorf("cannot add a handler: the informer of %s has stopped", i.synced.name)
	}
	r := s.handlers.Register(h)
	if i.only == nil {
		s.env.Services.Go(func(ctx context.Context) {
			if await(ctx, s.synced) && s.env.Table.Await(ctx, s.handlersPart) {
				r.EndListing()
			}
		})
	}
	if options.ResyncPeriod != nil && *options.ResyncPeriod > 0 {
		r.ResyncEvery(max(*options.ResyncPeriod, minResync))
	}
	l := &listener[T]{r}
	i.listeners[l] = struct{}{}
	return l, nil
}

// deliver never sends a DeletedFinalStateUnknown: the last known object is
// always at hand, and many handlers panic on the wrapper.
func (i *informer[T]) deliver(handler cache.ResourceEventHandler, d deliver.Delta[T]) (hidden bool) {
	if d.Old != nil && d.Old != d.Now && !d.Deleted {
		d.Use = store.Read // an object that keeps changing is soon asked for again, as the old one
	}
	old, now := i.reader.ShowChange(d.Old, d.Now, d.Use)
	switch {
	case old == nil && (d.Deleted || now == nil):
	case old == nil:
		handler.OnAdd(now, d.Initial)
	case now == nil:
		handler.OnDelete(old)
		return !d.Deleted
	case d.Deleted:
		handler.OnDelete(now)
	default:
		handler.OnUpdate(old, now)
	}
	return false
}

func (i *informer[T]) RemoveEventHandler(handle cache.ResourceEventHandlerRegistration) error {
	l, ok := handle.(*listener[T])
	if !ok {
		return fmt.Errorf("%T is not a registration of this informer", handle)
	}
	i.mu.Lock()
	_, ours := i.listeners[l]
	delete(i.listeners, l)
	i.mu.Unlock()
	if ours {
		l.registration.Close()
	}
	return nil
}
