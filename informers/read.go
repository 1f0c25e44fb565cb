package informers

import (
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// Get returns one object.
func (v *View[T]) Get(namespace, name string) (T, error) {
	var none T
	s := v.source
	if s.receiver.ClusterScoped() {
		namespace = ""
	}
	it, err := s.store.Get(namespace, name)
	err = v.orClosed(err)
	if it == nil || err != nil {
		return none, v.miss(namespace, name, err)
	}
	object, shown, err := v.reader.Typed(it, store.Read)
	if !shown {
		return none, v.miss(namespace, name, err)
	}
	return object, nil
}

// orClosed puts ErrClosed in place of a read's outcome if the view is closed. It is
// asked after the read, which the closing of the last view would make fail in another way.
func (v *View[T]) orClosed(err error) error {
	if v.closed.Load() {
		return ErrClosed
	}
	return err
}

func (v *View[T]) miss(namespace, name string, cause error) error {
	if cause == nil {
		return apierrors.NewNotFound(v.source.receiver.Resource(), name)
	}
	return v.unavailable(namespace, cause)
}

// bucket returns a namespace's bucket, if it can be read.
func (v *View[T]) bucket(namespace string) (*bucket[T], error) {
	if v.source.receiver.ClusterScoped() {
		namespace = ""
	}
	b, err := v.source.store.Readable(namespace)
	err = v.orClosed(err)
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
		if !lifecycle.Closed(s.env.Discovered) || namespace == "" && !lifecycle.Closed(s.synced) || standing.Selected && standing.Owned {
			cause = ErrNotSynced
		}
	}
	return fmt.Errorf("cannot read %s in namespace %q: %w", s.name, namespace, cause)
}

// readable returns the buckets that a read of a namespace covers: its own, or
// for the empty name those of all the tenants that have synced.
func (v *View[T]) readable(namespace string) ([]*bucket[T], error) {
	if s := v.source; namespace == "" && lifecycle.Closed(s.synced) && !s.receiver.ClusterScoped() && !v.closed.Load() {
		return s.store.SyncedBuckets(), nil
	}
	b, err := v.bucket(namespace)
	return []*bucket[T]{b}, err
}

// List returns a namespace's objects, in order of name.
func (v *View[T]) List(namespace string) ([]T, error) {
	return v.collect(namespace, (*bucket[T]).Items)
}

// AddIndex adds an index over the view's objects, present and future.
func (v *View[T]) AddIndex(name string, values func(T) []string) error {
	return v.reader.AddIndexers(cache.Indexers{name: func(object any) ([]string, error) {
		typed, _ := object.(T)
		return values(typed), nil
	}})
}

// ByIndex is List for the objects that have a value in an index.
func (v *View[T]) ByIndex(namespace, index, value string) ([]T, error) {
	if err := v.reader.CheckIndex(index); err != nil {
		return nil, err
	}
	return v.collect(namespace, func(b *bucket[T]) ([]store.Named[T], bool, error) {
		return v.reader.ItemsByIndex(b, index, value)
	})
}

// Captured is one version of an object, which need not be decoded yet.
type Captured[T Object] struct {
	Namespace, Name string
	// Object reports false for an object that a narrowed view does not show.
	Object func() (T, bool, error)
}

// Capture is List for a caller that may never look at the objects. They outlast the view.
func (v *View[T]) Capture(namespace string) (all []Captured[T], err error) {
	err = v.each(namespace, (*bucket[T]).Items, func(b *bucket[T], items []store.Named[T]) error {
		for _, n := range items {
			all = append(all, Captured[T]{b.Name(), n.Name, func() (T, bool, error) { return v.reader.Typed(n.Item, store.Read) }})
		}
		return nil
	})
	return all, err
}

// picker takes some of a bucket's items, as Bucket.Items takes all.
type picker[T Object] func(*bucket[T]) (items []store.Named[T], open bool, unreadable error)

func (v *View[T]) collect(namespace string, pick picker[T]) ([]T, error) {
	objects := []T{}
	err := v.each(namespace, pick, func(_ *bucket[T], items []store.Named[T]) error {
		objects = slices.Grow(objects, len(items))
		for _, n := range items {
			object, shown, err := v.reader.Typed(n.Item, store.Read)
			if err != nil {
				return err
			}
			if shown {
				objects = append(objects, object)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

// each visits the buckets that a read of a namespace covers, with their items in order of name.
func (v *View[T]) each(namespace string, pick picker[T], visit func(*bucket[T], []store.Named[T]) error) error {
	buckets, err := v.readable(namespace)
	if err != nil {
		return err
	}
	if v.source.receiver.ClusterScoped() {
		namespace = ""
	}
	for _, b := range buckets {
		items, ok, err := pick(b)
		switch {
		case !ok && b.Name() == namespace:
			return v.unavailable(namespace, ErrNotTenant)
		case err != nil && b.Name() == namespace: // one tenant's bad object does not spoil a list of all
			return err
		}
		if err := visit(b, items); err != nil {
			return err
		}
	}
	return nil
}
