package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/dispatch"
)

// Filter narrows a Reader. An object must pass every test.
type Filter []func(Object) bool

func (f Filter) matches(object Object) bool {
	return !slices.ContainsFunc(f, func(passes func(Object) bool) bool { return !passes(object) })
}

// Reader is how one view or informer sees a store: narrowed, transformed and
// indexed. It keeps no objects of its own unless it has to.
type Reader[T Object, D any] struct {
	store  *Store[T, D]
	source string // its name, for the log
	log    *logr.Logger
	filter Filter
	only   *Bucket[T, D] // nil for every tenant

	mu    sync.Mutex // orders changes of funcs
	funcs atomic.Pointer[funcs]
}

// funcs is a reader's user code. It is replaced, never changed.
type funcs struct {
	transform cache.TransformFunc
	indexers  cache.Indexers
	discarded bool
}

// NewReader returns a reader of one bucket, or of all if only is nil.
func (s *Store[T, D]) NewReader(source string, log *logr.Logger, filter Filter, only *Bucket[T, D]) *Reader[T, D] {
	r := &Reader[T, D]{store: s, source: source, log: log, filter: filter, only: only}
	r.funcs.Store(&funcs{})
	return r
}

func (r *Reader[T, D]) change(edit func(*funcs) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := *r.funcs.Load()
	if err := edit(&next); err != nil {
		return err
	}
	r.funcs.Store(&next)
	return nil
}

// SetTransform sets the function that client-go code sees each object through.
func (r *Reader[T, D]) SetTransform(transform cache.TransformFunc) error {
	return r.change(func(f *funcs) error {
		f.transform = transform
		return nil
	})
}

// Indexers returns the index functions. The map must not be changed.
func (r *Reader[T, D]) Indexers() cache.Indexers { return r.funcs.Load().indexers }

// CheckIndex fails if there is no such index.
func (r *Reader[T, D]) CheckIndex(index string) error {
	if _, ok := r.Indexers()[index]; !ok {
		return fmt.Errorf("index %q does not exist", index)
	}
	return nil
}

// AddIndexers adds all of the indexes, or none if a name is taken.
func (r *Reader[T, D]) AddIndexers(added cache.Indexers) error {
	return r.change(func(f *funcs) error {
		all := cache.Indexers{}
		maps.Copy(all, f.indexers)
		for name, indexer := range added {
			if _, taken := all[name]; taken || name == cache.NamespaceIndex {
				return fmt.Errorf("indexer conflict: %q is already in use", name)
			}
			all[name] = indexer
		}
		f.indexers = all
		return nil
	})
}

// Discard frees what the reader has cached. Later reads work, but cache nothing.
func (r *Reader[T, D]) Discard() {
	if f := r.funcs.Load(); f.transform == nil && len(f.indexers) == 0 {
		return
	}
	_ = r.change(func(f *funcs) error { // it cannot fail
		f.discarded = true
		return nil
	})
	r.store.EachLocked(r.only, func(b *Bucket[T, D]) { delete(b.extra().projections, r) })
}

// Typed returns an item's object, if the reader shows it. No lock may be held.
func (r *Reader[T, D]) Typed(it *Item[T], use Use) (object T, shown bool, err error) {
	if it == nil {
		return object, false, nil
	}
	object, err = r.store.codec.object(it, use)
	return object, err == nil && r.filter.matches(object), err
}

// show returns what client-go code sees of an item, or nil. No lock may be held.
func (r *Reader[T, D]) show(f *funcs, it *Item[T], use Use) any {
	object, shown, err := r.Typed(it, use)
	var result any = object
	if shown && f.transform != nil {
		err = dispatch.Guard(context.Background(), func(context.Context) (err error) {
			result, err = f.transform(object.DeepCopyObject()) // a transform may change its argument
			return err
		})
	}
	if err != nil {
		r.log.Error(err, "Hiding an object that cannot be read or transformed", "source", r.source)
	}
	if err != nil || !shown {
		return nil
	}
	return result
}

// row works out an item's place in a projection. No lock may be held.
func (r *Reader[T, D]) row(f *funcs, it *Item[T]) *row[T] {
	object := r.show(f, it, Once)
	if object == nil {
		return nil
	}
	result := &row[T]{item: it}
	if f.transform != nil {
		result.transformed = object
	}
	for index, indexer := range f.indexers {
		err := dispatch.Guard(context.Background(), func(context.Context) error {
			values, err := indexer(object)
			for _, value := range values {
				result.keys = append(result.keys, indexKey{index, value})
			}
			return err
		})
		if err != nil {
			r.log.Error(err, "Cannot index an object", "source", r.source, "index", index)
		}
	}
	return result
}

// ShowChange returns what client-go code sees of two versions, through one transform.
// Each is nil if it is absent or hidden. No lock may be held, here or in the methods below.
func (r *Reader[T, D]) ShowChange(before, after *Item[T], use Use) (old, now any) {
	f := r.funcs.Load()
	return r.show(f, before, min(use, Briefly)), r.show(f, after, use)
}

// Show returns what client-go code sees of the item that b has under a name, or nil.
func (r *Reader[T, D]) Show(b *Bucket[T, D], name string, it *Item[T]) (object any) {
	if f := r.funcs.Load(); f.transform == nil {
		return r.show(f, it, Read)
	}
	r.read(b, func(p *projection[T]) {
		if found := p.rows[name]; found != nil {
			object = found.transformed
		}
	})
	return object
}

// Visitor is given an object as client-go code sees it.
type Visitor func(namespace, name string, object any)

// Scan visits every object of b that the reader shows.
func (r *Reader[T, D]) Scan(b *Bucket[T, D], visit Visitor) {
	if f := r.funcs.Load(); f.transform == nil {
		items, _, _ := b.Items()
		for _, n := range items {
			if object := r.show(f, n.Item, Read); object != nil {
				visit(b.name, n.Name, object)
			}
		}
		return
	}
	var rows map[string]*row[T]
	r.read(b, func(p *projection[T]) { rows = maps.Clone(p.rows) })
	r.visitRows(b, rows, visit)
}

// Search visits the objects of b that have any of the values in an index.
func (r *Reader[T, D]) Search(b *Bucket[T, D], index string, values []string, visit Visitor) {
	rows, _, _ := r.lookUp(b, index, values...)
	r.visitRows(b, rows, visit)
}

// visitRows passes on the object of each row, or of each item if the rows have none.
func (r *Reader[T, D]) visitRows(b *Bucket[T, D], rows map[string]*row[T], visit Visitor) {
	for name, found := range rows {
		object := found.transformed
		if object == nil {
			object = r.show(&funcs{}, found.item, Read)
		}
		if object != nil {
			visit(b.name, name, object)
		}
	}
}

// ItemsByIndex is [Bucket.Items] for the objects that have a value in an index.
func (r *Reader[T, D]) ItemsByIndex(b *Bucket[T, D], index, value string) (items []Named[T], open bool, unreadable error) {
	rows, open, unreadable := r.lookUp(b, index, value)
	for name, found := range rows {
		items = append(items, Named[T]{name, found.item})
	}
	slices.SortFunc(items, byName)
	return items, open, unreadable
}

// IndexValues adds to values those that b's objects have in an index.
func (r *Reader[T, D]) IndexValues(b *Bucket[T, D], index string, values map[string]bool) {
	r.read(b, func(p *projection[T]) {
		for key := range p.index {
			if key.index == index {
				values[key.value] = true
			}
		}
	})
}
