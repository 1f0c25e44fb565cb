package informers

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/informers/internal/deliver"
	"github.com/tenantry/tenantry/informers/internal/store"
)

var errReadOnly = errors.New("the store is shared with other views and follows the server alone; write to the API instead")

// indexer is a cache.Indexer over the buckets of all tenants, or of one membership.
type indexer[T Object] struct {
	view      *View[T]
	reader    *store.Reader[T, deliver.Queue[T]]
	only      *bucket[T] // nil for every tenant
	namespace string     // of a one-tenant informer
}

// buckets returns the synced buckets that it covers, or only that of a namespace.
func (x *indexer[T]) buckets(namespace string) []*bucket[T] {
	if namespace == "" && x.namespace == "" && !x.view.closed.Load() {
		return x.view.source.store.SyncedBuckets()
	}
	if namespace == "" {
		namespace = x.namespace
	}
	if b, err := x.bucket(namespace); err == nil {
		return []*bucket[T]{b}
	}
	return nil
}

func (x *indexer[T]) bucket(namespace string) (*bucket[T], error) {
	b, err := x.view.bucket(namespace)
	if x.namespace != "" && (namespace != x.namespace || err == nil && b != x.only) {
		return nil, fmt.Errorf("cannot read namespace %q from the informer of one membership of %q: %w", namespace, x.namespace, ErrNotTenant)
	}
	return b, err
}

func keyOf(namespace, name string) string { return cache.NewObjectName(namespace, name).String() }

func (x *indexer[T]) scan(buckets []*bucket[T], visit store.Visitor) {
	for _, b := range buckets {
		x.reader.Scan(b, visit)
	}
}

func (x *indexer[T]) search(index string, values []string, visit store.Visitor) error {
	if index == cache.NamespaceIndex {
		for _, namespace := range values {
			if (namespace == "") == x.view.source.receiver.ClusterScoped() {
				x.scan(x.buckets(namespace), visit)
			}
		}
		return nil
	}
	if err := x.reader.CheckIndex(index); err != nil {
		return err
	}
	for _, b := range x.buckets("") {
		x.reader.Search(b, index, values, visit)
	}
	return nil
}

func objectsInto(all *[]any) store.Visitor {
	return func(_, _ string, object any) { *all = append(*all, object) }
}

func keysInto(all *[]string) store.Visitor {
	return func(namespace, name string, _ any) { *all = append(*all, keyOf(namespace, name)) }
}

func (x *indexer[T]) List() []any {
	all := []any{}
	x.scan(x.buckets(""), objectsInto(&all))
	return all
}

func (x *indexer[T]) ListKeys() []string {
	all := []string{}
	x.scan(x.buckets(""), keysInto(&all))
	return all
}

func (x *indexer[T]) Get(object any) (item any, exists bool, err error) {
	key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
	if err != nil {
		return nil, false, cache.KeyError{Obj: object, Err: err}
	}
	return x.GetByKey(key)
}

// GetByKey fails for a namespace that it cannot speak for. A lister passes that
// error on, where "does not exist" would become a false NotFound.
func (x *indexer[T]) GetByKey(key string) (item any, exists bool, err error) {
	namespace, name, err := cache.SplitMetaNamespaceKey(key)
	if err != nil {
		return nil, false, err
	}
	b, err := x.bucket(namespace)
	if err != nil || b.Name() != namespace {
		return nil, false, err
	}
	it, err := b.Get(name)
	err = x.view.orClosed(err)
	if err != nil {
		return nil, false, x.view.unavailable(namespace, err)
	}
	item = x.reader.Show(b, name, it)
	return item, item != nil, nil
}

func (x *indexer[T]) Index(index string, object any) ([]any, error) {
	indexFunc := x.GetIndexers()[index]
	if indexFunc == nil {
		return nil, x.reader.CheckIndex(index)
	}
	values, err := indexFunc(object)
	if err != nil {
		return nil, err
	}
	all := []any{}
	err = x.search(index, values, objectsInto(&all))
	return all, err
}

func (x *indexer[T]) ByIndex(index, value string) ([]any, error) {
	all := []any{}
	err := x.search(index, []string{value}, objectsInto(&all))
	return all, err
}

func (x *indexer[T]) IndexKeys(index, value string) ([]string, error) {
	all := []string{}
	err := x.search(index, []string{value}, keysInto(&all))
	slices.Sort(all)
	return all, err
}

func (x *indexer[T]) ListIndexFuncValues(index string) []string {
	values := map[string]bool{}
	if index == cache.NamespaceIndex {
		x.scan(x.buckets(""), func(namespace, _ string, _ any) { values[namespace] = true })
	} else {
		for _, b := range x.buckets("") {
			x.reader.IndexValues(b, index, values)
		}
	}
	return slices.Sorted(maps.Keys(values))
}

func (x *indexer[T]) GetIndexers() cache.Indexers {
	all := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	maps.Copy(all, x.reader.Indexers())
	return all
}

func (x *indexer[T]) AddIndexers(indexers cache.Indexers) error {
	return x.reader.AddIndexers(indexers)
}

// LastStoreSyncResourceVersion is a version up to which every tenant that can be read has
// all its writes. Where tenants have a watch each, a quiet one holds it back until its next bookmark.
func (x *indexer[T]) LastStoreSyncResourceVersion() string {
	var version uint64
	if x.namespace == "" || len(x.buckets("")) > 0 {
		version = x.view.Reached(x.namespace)
	}
	if version == 0 {
		return ""
	}
	return strconv.FormatUint(version, 10)
}

// Bookmark does nothing: only the watches know how far the store has come.
func (x *indexer[T]) Bookmark(string) {}

// Resync does nothing, as in client-go's own store: it has meaning only for queues.
func (x *indexer[T]) Resync() error { return nil }

func (x *indexer[T]) Add(any) error               { return errReadOnly }
func (x *indexer[T]) Update(any) error            { return errReadOnly }
func (x *indexer[T]) Delete(any) error            { return errReadOnly }
func (x *indexer[T]) Replace([]any, string) error { return errReadOnly }
