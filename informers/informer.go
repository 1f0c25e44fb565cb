package informers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/internal/lifecycle"
)

var errStarted = errors.New("the informer has already started")

// informer is a cache.SharedIndexInformer over a view. The manager drives the
// watches, so it works whether or not Run is called.
type informer[T Object] struct {
	indexer[T]
	synced  checker
	stopped chan struct{}

	mu        sync.Mutex // guards all below, and the closing of stopped
	running   bool
	listeners map[*listener[T]]struct{}
	releases  []func()
	onError   cache.WatchErrorHandlerWithContext
}

// checker is a cache.DoneChecker.
type checker struct {
	name string
	done <-chan struct{}
}

func (c checker) Name() string          { return c.name }
func (c checker) Done() <-chan struct{} { return c.done }

// Informer returns the view's informer for all tenants.
func (v *View[T]) Informer() cache.SharedIndexInformer { return v.informerFor("", nil) }

// InformerIn returns the view's informer for one tenant's present membership.
func (v *View[T]) InformerIn(namespace string) cache.SharedIndexInformer {
	if namespace == "" {
		return v.Informer()
	}
	return v.informerFor(namespace, v.source.store.Find(namespace))
}

func (v *View[T]) informerFor(namespace string, only *bucket[T]) *informer[T] {
	s := v.source
	v.mu.Lock()
	defer v.mu.Unlock()
	if i := v.informers[namespace]; i != nil && i.only == only && !i.IsStopped() {
		return i
	}
	i := &informer[T]{
		indexer: indexer[T]{view: v, reader: s.newReader(v.filter, only), only: only, namespace: namespace},
		synced:  checker{s.name, s.synced}, stopped: make(chan struct{}), listeners: map[*listener[T]]struct{}{},
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	alive := !v.closed.Load()
	if namespace != "" {
		i.synced = checker{name: s.name + " in " + namespace}
		alive = alive && only != nil
		if alive {
			i.synced.done, alive = only.Notify(i.stop)
		}
	} else if alive {
		alive = s.env.Services.Go(func(ctx context.Context) {
			await(ctx, i.stopped)
			i.stop()
		})
	}
	if !alive {
		close(i.stopped)
		return i
	}
	v.informers[namespace] = i
	i.releases = append(i.releases, v.own(i.stop), i.reader.Discard, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.informers[namespace] == i {
			delete(v.informers, namespace)
		}
	})
	return i
}

// stop ends the handlers without waiting for them.
func (i *informer[T]) stop() {
	i.mu.Lock()
	if i.IsStopped() {
		i.mu.Unlock()
		return
	}
	close(i.stopped)
	listeners, releases := slices.Collect(maps.Keys(i.listeners)), i.releases
	i.releases = nil
	i.mu.Unlock()
	for _, l := range listeners {
		l.registration.Close()
	}
	for _, release := range releases {
		release()
	}
}

func (i *informer[T]) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext ties the informer to ctx. It returns once ctx has ended, or the
// informer has stopped for another reason, and its handlers have returned.
func (i *informer[T]) RunWithContext(ctx context.Context) {
	i.mu.Lock()
	again := i.running
	i.running = true
	i.mu.Unlock()
	if again {
		return
	}
	await(ctx, i.stopped)
	i.stop()
	i.mu.Lock()
	listeners := slices.Collect(maps.Keys(i.listeners))
	i.mu.Unlock()
	for _, l := range listeners {
		<-l.ShutdownChan()
	}
}

func (i *informer[T]) IsStopped() bool                     { return lifecycle.Closed(i.stopped) }
func (i *informer[T]) HasSynced() bool                     { return lifecycle.Closed(i.synced.done) }
func (i *informer[T]) HasSyncedChecker() cache.DoneChecker { return i.synced }
func (i *informer[T]) GetStore() cache.Store               { return &i.indexer }
func (i *informer[T]) GetIndexer() cache.Indexer           { return &i.indexer }
func (i *informer[T]) GetController() cache.Controller     { return i }
func (i *informer[T]) LastSyncResourceVersion() string     { return i.LastStoreSyncResourceVersion() }

func (i *informer[T]) AddIndexers(indexers cache.Indexers) error {
	if i.IsStopped() {
		return fmt.Errorf("cannot add indexers: the informer of %s has stopped", i.synced.name)
	}
	return i.indexer.AddIndexers(indexers)
}

func (i *informer[T]) SetTransform(transform cache.TransformFunc) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.running {
		return errStarted
	}
	return i.reader.SetTransform(transform)
}

func (i *informer[T]) SetWatchErrorHandler(handler cache.WatchErrorHandler) error {
	return i.SetWatchErrorHandlerWithContext(func(_ context.Context, r *cache.Reflector, err error) { handler(r, err) })
}

func (i *informer[T]) SetWatchErrorHandlerWithContext(handler cache.WatchErrorHandlerWithContext) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.running || i.IsStopped() {
		return errStarted
	}
	if i.onError == nil {
		i.releases = append(i.releases, i.view.source.receiver.OnFailure(i.failed))
	}
	i.onError = handler
	return nil
}

func (i *informer[T]) failed(ctx context.Context, tenant string, err error) {
	i.mu.Lock()
	handler := i.onError
	i.mu.Unlock()
	if s := i.view.source; handler != nil && (tenant == "" || i.namespace == "" || tenant == i.namespace) {
		// Handlers expect a Reflector, for its name and type. This one never runs.
		handler(ctx, cache.NewReflectorWithOptions(&cache.ListWatch{}, s.kind.newObject(), &i.indexer, cache.ReflectorOptions{Name: s.name}), err)
	}
}
