package informers

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/dispatch"
)

// lens is how one view or informer sees a source: narrowed, transformed and
// indexed. It keeps no objects of its own unless it has to.
type lens[T Object] struct {
	source *source[T]
	filter filter
	only   *bucket[T] // nil for every tenant

	mu     sync.Mutex // orders changes of optics
	optics atomic.Pointer[optics]
}

// optics is a lens's user code. It is replaced, never changed.
type optics struct {
	transform cache.TransformFunc
	indexers  cache.Indexers
	discarded bool
}

func newLens[T Object](s *source[T], f filter, only *bucket[T]) *lens[T] {
	l := &lens[T]{source: s, filter: f, only: only}
	l.optics.Store(&optics{})
	return l
}

func (l *lens[T]) change(edit func(*optics) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := *l.optics.Load()
	if err := edit(&next); err != nil {
		return err
	}
	l.optics.Store(&next)
	return nil
}

func (l *lens[T]) addIndexers(added cache.Indexers) error {
	return l.change(func(o *optics) error {
		all := cache.Indexers{}
		maps.Copy(all, o.indexers)
		for name, indexer := range added {
			if _, taken := all[name]; taken || name == cache.NamespaceIndex {
				return fmt.Errorf("indexer conflict: %q is already in use", name)
			}
			all[name] = indexer
		}
		o.indexers = all
		return nil
	})
}

// discard frees what the lens has cached. Later reads work, but cache nothing.
func (l *lens[T]) discard() {
	if o := l.optics.Load(); o.transform == nil && len(o.indexers) == 0 {
		return
	}
	_ = l.change(func(o *optics) error { // it cannot fail
		o.discarded = true
		return nil
	})
	l.source.eachOf(l.only, func(b *bucket[T]) { delete(b.extra().projections, l) })
}

// typed returns an item's object, if the lens shows it. No lock may be held.
func (l *lens[T]) typed(it *item[T]) (object T, shown bool, err error) {
	if it == nil {
		return object, false, nil
	}
	object, err = l.source.object(it)
	return object, err == nil && l.filter.matches(object), err
}

// show returns what client-go code sees of an item, or nil. No lock may be held.
func (l *lens[T]) show(o *optics, it *item[T]) any {
	object, shown, err := l.typed(it)
	var result any = object
	if shown && o.transform != nil {
		err = dispatch.Guard(context.Background(), func(context.Context) (err error) {
			result, err = o.transform(object.DeepCopyObject()) // a transform may change its argument
			return err
		})
	}
	if err != nil {
		l.source.env.Feeds.Log.Error(err, "Hiding an object that cannot be read or transformed", "source", l.source.name)
	}
	if err != nil || !shown {
		return nil
	}
	return result
}

// row works out an item's place in a projection. No lock may be held.
func (l *lens[T]) row(o *optics, it *item[T]) *row[T] {
	object := l.show(o, it)
	if object == nil {
		return nil
	}
	r := &row[T]{item: it}
	if o.transform != nil {
		r.transformed = object
	}
	for index, indexer := range o.indexers {
		err := dispatch.Guard(context.Background(), func(context.Context) error {
			values, err := indexer(object)
			for _, value := range values {
				r.keys = append(r.keys, indexKey{index, value})
			}
			return err
		})
		if err != nil {
			l.source.env.Feeds.Log.Error(err, "Cannot index an object", "source", l.source.name, "index", index)
		}
	}
	return r
}
