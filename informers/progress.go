package informers

import (
	"context"
	"slices"
)

// covered returns a namespace's bucket, or for the empty name all that are watched.
func (s *source[T]) covered(namespace string) []*bucket[T] {
	if namespace == "" {
		return slices.DeleteFunc(s.store.Buckets(), func(b *bucket[T]) bool { return !s.receiver.Covers(b.Name()) })
	}
	if b := s.store.Find(namespace); b != nil {
		return []*bucket[T]{b}
	}
	return nil
}

// Reached returns a version up to which the view has all the writes of a namespace, or for the
// empty name of every tenant that can be read. It is zero if there is none.
func (v *View[T]) Reached(namespace string) uint64 {
	position := v.source.receiver.Position()
	if namespace != "" {
		if b, err := v.source.store.Readable(namespace); err == nil {
			return max(position, b.Version())
		}
		return 0
	}
	if position > 0 {
		return position // a late joiner's LIST may be ahead of it, but speaks for no other tenant
	}
	var versions []uint64
	for _, b := range v.source.covered("") {
		if synced, _ := b.Trouble(); synced {
			versions = append(versions, b.Version())
		}
	}
	if len(versions) == 0 {
		return 0
	}
	return slices.Min(versions)
}

// Trouble returns the failure that keeps a namespace from syncing. For the empty name it
// returns one only if no tenant has synced.
func (v *View[T]) Trouble(namespace string) (trouble error) {
	for _, b := range v.source.covered(namespace) {
		synced, err := b.Trouble()
		if synced {
			return nil
		}
		if err != nil && trouble == nil {
			trouble = err
		}
	}
	return trouble
}

// Whole reports whether a list of all namespaces has every object of one. If not, cause is nil while it is merely loading.
func (v *View[T]) Whole(namespace string) (whole bool, cause error) {
	b := v.source.store.Find(namespace)
	if b == nil {
		return false, nil
	}
	synced, cause := b.Trouble()
	if synced {
		cause = b.Unreadable()
	}
	return synced && cause == nil, cause
}

// Has reports whether an object is cached, without decoding it.
func (v *View[T]) Has(namespace, name string) bool {
	it, _ := v.source.store.Get(namespace, name)
	return it != nil
}

// OnSharedFailure has handler told of each failed load or watch that all tenants depend on,
// until the view closes.
func (v *View[T]) OnSharedFailure(handler func(error)) {
	stop := v.source.receiver.OnFailure(func(_ context.Context, tenant string, err error) {
		if tenant == "" {
			handler(err)
		}
	})
	v.mu.Lock()
	defer v.mu.Unlock()
	v.own(stop)
}
