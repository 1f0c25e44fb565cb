package informers

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
)

// Get returns one object.
func (v *View[T]) Get(namespace, name string) (T, error) {
	var none T
	s := v.source
	if s.clusterScoped.Load() {
		namespace = ""
	}
	st := s.stripeOf(namespace)
	st.mu.RLock()
	it, err := v.itemIn(st.buckets[namespace], name)
	st.mu.RUnlock()
	if it == nil {
		return none, v.miss(namespace, name, err)
	}
	object, shown, err := v.lens.typed(it)
	if !shown {
		return none, v.miss(namespace, name, err)
	}
	return object, nil
}

// itemIn returns nil and no error if the object does not exist. The stripe's lock is held.
func (v *View[T]) itemIn(b *bucket[T], name string) (*item[T], error) {
	if err := v.check(b); err != nil {
		return nil, err
	}
	if b.more != nil && b.more.bad[name] != nil {
		return nil, b.more.bad[name]
	}
	return b.objects.get(name), nil
}

// check returns a bare sentinel if b cannot be read. The stripe's lock is held.
func (v *View[T]) check(b *bucket[T]) error {
	switch {
	case v.closed.Load():
		return ErrClosed
	case b == nil || b.closed:
		return ErrNotTenant
	case !b.synced:
		return ErrNotSynced
	}
	return nil
}

func (v *View[T]) miss(namespace, name string, cause error) error {
	if cause == nil {
		return apierrors.NewNotFound(v.source.resource.GroupResource(), name)
	}
	return v.unavailable(namespace, cause)
}

// bucket returns a namespace's bucket, if it can be read.
func (v *View[T]) bucket(namespace string) (*bucket[T], error) {
	if v.source.clusterScoped.Load() {
		namespace = ""
	}
	st := v.source.stripeOf(namespace)
	st.mu.RLock()
	b := st.buckets[namespace]
	err := v.check(b)
	st.mu.RUnlock()
	if err != nil {
		return nil, v.unavailable(namespace, err)
	}
	return b, nil
}

// unavailable says why a namespace cannot be read. One without a bucket may
// still be a tenant, or turn out to be one.
func (v *View[T]) unavailable(namespace string, cause error) error {
	s := v.source
	if errors.Is(cause, ErrNotTenant) {
		standing := s.env.Table.Standing(namespace)
		if !isClosed(s.env.Discovered) || namespace == "" && !isClosed(s.synced) || standing.Selected && standing.Owned {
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
	if s := v.source; namespace == "" && isClosed(s.synced) && !s.clusterScoped.Load() && !v.closed.Load() {
		return s.syncedBuckets(), nil
	}
	b, err := v.bucket(namespace)
	return []*bucket[T]{b}, err
}

func (s *source[T]) syncedBuckets() (synced []*bucket[T]) {
	s.each(func(b *bucket[T]) {
		if b.synced && !b.closed {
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
	items = make([]named[T], 0, b.objects.len())
	for name, it := range b.objects.all() {
		items = append(items, named[T]{name, it})
	}
	return items, !b.closed, b.unreadable()
}

// List returns a namespace's objects, in order of name.
func (v *View[T]) List(namespace string) ([]T, error) {
	return v.collect(namespace, (*bucket[T]).items)
}

// AddIndex adds an index over the view's objects, present and future.
func (v *View[T]) AddIndex(name string, values func(T) []string) error {
	return v.lens.addIndexers(cache.Indexers{name: func(object any) ([]string, error) {
		typed, _ := object.(T)
		return values(typed), nil
	}})
}

// ByIndex is List for the objects that have a value in an index.
func (v *View[T]) ByIndex(namespace, index, value string) ([]T, error) {
	if err := v.lens.checkIndex(index); err != nil {
		return nil, err
	}
	return v.collect(namespace, func(b *bucket[T]) (items []named[T], open bool, unreadable error) {
		rows, open, unreadable := v.lens.lookUp(b, index, value)
		for name, r := range rows {
			items = append(items, named[T]{name, r.item})
		}
		return items, open, unreadable
	})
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
			return nil, v.unavailable(namespace, ErrNotTenant)
		case err != nil && b.name == namespace: // one tenant's bad object does not spoil a list of all
			return nil, err
		}
		slices.SortFunc(items, func(a, b named[T]) int { return cmp.Compare(a.name, b.name) })
		objects = slices.Grow(objects, len(items))
		for _, n := range items {
			object, shown, err := v.lens.typed(n.item)
			if err != nil {
				return nil, err
			}
			if shown {
				objects = append(objects, object)
			}
		}
	}
	return objects, nil
}
