package informers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/tools/cache"
)

// minResync is client-go's own lower bound.
const minResync = time.Second

// listener is one client-go handler of an informer, and its registration.
type listener[T Object] struct {
	registration *registration[T]
}

func (l *listener[T]) HasSynced() bool { return isClosed(l.registration.synced) }

func (l *listener[T]) HasSyncedChecker() cache.DoneChecker {
	return checker{l.registration.name, l.registration.synced}
}

// ShutdownChan is what cache.ShutDownEventHandler waits for.
func (l *listener[T]) ShutdownChan() <-chan struct{} { return l.registration.done }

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
	r := &registration[T]{name: "informer/" + s.name, serial: true, only: i.lens.only, deleteOnLeave: deleteOnLeave, log: options.Logger}
	r.deliver = func(_ context.Context, d delta[T]) (hidden bool, err error) { return i.deliver(handler, d), nil }
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.IsStopped() {
		return nil, fmt.Errorf("cannot add a handler: the informer of %s has stopped", i.synced.name)
	}
	s.register(r)
	if r.only == nil {
		s.env.Services.Go(func(ctx context.Context) {
			if await(ctx, s.synced) && s.env.Table.Await(ctx, s.handlers) {
				r.endListing()
			}
		})
	}
	if options.ResyncPeriod != nil && *options.ResyncPeriod > 0 {
		r.resyncEvery(max(*options.ResyncPeriod, minResync))
	}
	l := &listener[T]{r}
	i.listeners[l] = struct{}{}
	return l, nil
}

// deliver never sends a DeletedFinalStateUnknown: the last known object is
// always at hand, and many handlers panic on the wrapper.
func (i *informer[T]) deliver(handler cache.ResourceEventHandler, d delta[T]) (hidden bool) {
	o := i.lens.optics.Load()
	old, now := i.lens.show(o, d.old), i.lens.show(o, d.now)
	switch {
	case old == nil && (d.deleted || now == nil):
	case old == nil:
		handler.OnAdd(now, d.initial)
	case now == nil:
		handler.OnDelete(old)
		return !d.deleted
	case d.deleted:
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
		l.registration.close()
	}
	return nil
}

// resyncEvery replays the cache to the handler, as updates from each object to itself.
func (r *registration[T]) resyncEvery(period time.Duration) {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	if isClosed(r.closing) {
		return
	}
	r.resync = time.AfterFunc(period, func() {
		r.source.eachOf(r.only, func(b *bucket[T]) {
			if b.audience == nil || b.draining || isClosed(r.closing) {
				return
			}
			for name, it := range b.objects.all() {
				if box := b.mailbox(r); box.changes.get(name) == nil {
					box.put(name, it, it, false)
				}
			}
		})
		r.resyncEvery(period)
	})
}
