package informers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/host"
	"github.com/tenantry/tenantry/internal/part"
)

// View is one user's handle on a source. Package tenantry documents its methods.
type View[T Object] struct {
	source *source[T]
	closed atomic.Bool

	mu      sync.Mutex // guards onClose and the change of closed
	onClose map[*func()]struct{}
}

// Watch returns a view of the source that o describes.
func Watch[T Object](h *host.Host, o Options) (*View[T], error) {
	s, err := acquire[T](h, o)
	if err != nil {
		return nil, err
	}
	return &View[T]{source: s}, nil
}

// Synced closes once each tenant that was there at the source's start has synced,
// failed, or is waiting for something outside the process.
func (v *View[T]) Synced() <-chan struct{} { return v.source.synced }

// Get returns one object.
func (v *View[T]) Get(namespace, name string) (T, error) {
	var none T
	s := v.source
	if s.clusterScoped.Load() {
		namespace = ""
	}
	st := s.stripeOf(namespace)
	st.mu.RLock()
	b := st.buckets[namespace]
	if b == nil || !b.synced || v.closed.Load() {
		st.mu.RUnlock()
		return none, v.unavailable(namespace, b != nil)
	}
	it := b.objects[name]
	var err error
	if len(b.bad) > 0 {
		err = b.bad[name]
	}
	st.mu.RUnlock()
	switch {
	case err != nil:
		return none, err
	case it == nil:
		return none, apierrors.NewNotFound(s.resource.GroupResource(), name)
	}
	return s.object(it)
}

// unavailable says why a namespace cannot be read.
func (v *View[T]) unavailable(namespace string, hasBucket bool) error {
	s, cause := v.source, ErrNotTenant
	switch {
	case v.closed.Load():
		cause = ErrClosed
	case hasBucket || !isClosed(s.host.Discovered), namespace == "" && !isClosed(s.synced):
		cause = ErrNotSynced
	default:
		if standing := s.host.Table.Standing(namespace); standing.Selected && standing.Owned {
			cause = ErrNotSynced
		}
	}
	return fmt.Errorf("cannot read %s in namespace %q: %w", s.name, namespace, cause)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// readable returns the buckets that a read of a namespace covers: its own, or
// for the empty name those of all the tenants that have synced.
func (v *View[T]) readable(namespace string) ([]*bucket[T], error) {
	s := v.source
	if s.clusterScoped.Load() {
		namespace = ""
	} else if namespace == "" && isClosed(s.synced) && !v.closed.Load() {
		return s.syncedBuckets(), nil
	}
	st := s.stripeOf(namespace)
	st.mu.RLock()
	b := st.buckets[namespace]
	synced := b != nil && b.synced
	st.mu.RUnlock()
	if !synced || v.closed.Load() {
		return nil, v.unavailable(namespace, b != nil)
	}
	return []*bucket[T]{b}, nil
}

func (s *source[T]) syncedBuckets() (synced []*bucket[T]) {
	s.each(func(b *bucket[T]) {
		if b.synced {
			synced = append(synced, b)
		}
	})
	slices.SortFunc(synced, func(a, b *bucket[T]) int { return cmp.Compare(a.name, b.name) })
	return synced
}

type named[T Object] struct {
	name string
	item *item[T]
}

// items copies a bucket's contents. ok is false if the tenant has left since it was found.
func (b *bucket[T]) items() (items []named[T], ok bool, unreadable error) {
	b.stripe.mu.RLock()
	defer b.stripe.mu.RUnlock()
	items = make([]named[T], 0, len(b.objects))
	for name, it := range b.objects {
		items = append(items, named[T]{name, it})
	}
	return items, !b.closed, b.unreadable()
}

// List returns a namespace's objects, in order of name.
func (v *View[T]) List(namespace string) ([]T, error) {
	return v.collect(namespace, (*bucket[T]).items)
}

func (v *View[T]) collect(namespace string, pick func(*bucket[T]) ([]named[T], bool, error)) ([]T, error) {
	buckets, err := v.readable(namespace)
	if err != nil {
		return nil, err
	}
	if v.source.clusterScoped.Load() {
		namespace = ""
	}
	objects := []T{}
	for _, b := range buckets {
		items, ok, err := pick(b)
		switch {
		case !ok && b.name == namespace:
			return nil, v.unavailable(namespace, false)
		case err != nil && b.name == namespace: // one tenant's bad object does not spoil a list of all
			return nil, err
		}
		slices.SortFunc(items, func(a, b named[T]) int { return cmp.Compare(a.name, b.name) })
		objects = slices.Grow(objects, len(items))
		for _, n := range items {
			object, err := v.source.object(n.item)
			if err != nil {
				return nil, err
			}
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// Handle registers a handler. stop ends it without waiting, and done closes once
// its last call has returned.
func (v *View[T]) Handle(name string, handle func(ctx context.Context, t part.Tenant, object T, deleted bool) error) (stop func(), done <-chan struct{}, err error) {
	if name == "" {
		return nil, nil, errors.New("tenantry: a handler needs a name")
	}
	r := &registration[T]{name: name, timeout: part.DefaultTimeout}
	r.deliver = func(ctx context.Context, d delta[T]) (bool, error) {
		object, err := v.source.object(d.now)
		if err != nil {
			return false, err
		}
		return false, handle(ctx, d.tenant, object, d.deleted)
	}
	if stop, err = v.register(r); err != nil {
		return nil, nil, err
	}
	r.endListing()
	return stop, r.done, nil
}

// register adds a handler that is closed with the view at the latest.
func (v *View[T]) register(r *registration[T]) (stop func(), err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed.Load() {
		return nil, fmt.Errorf("tenantry: cannot add handler %q: %w", r.name, ErrClosed)
	}
	v.source.register(r)
	return v.own(r.close), nil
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
		v.source.release()
	}
}
