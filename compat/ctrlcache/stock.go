package ctrlcache

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// serveFromStock gives a piece the one informer of a stock cache of its own, which runs as
// long as the Manager.
func (c *tenantCache) serveFromStock(p *piece, like client.Object) error {
	o := cache.Options{
		HTTPClient: c.options.HTTPClient, Scheme: c.options.Scheme, Mapper: c.options.Mapper, NewInformer: c.options.NewInformer,
		DefaultLabelSelector: p.LabelSelector, DefaultFieldSelector: p.FieldSelector, DefaultTransform: p.Transform,
		DefaultEnableWatchBookmarks: p.EnableWatchBookmarks, SyncPeriod: p.SyncPeriod,
	}
	o.DefaultWatchErrorHandler = func(ctx context.Context, r *toolscache.Reflector, err error) {
		p.failed(err)
		if handler := c.options.DefaultWatchErrorHandler; handler != nil {
			handler(ctx, r, err)
		} else {
			toolscache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}
	if !*p.EnableWatchBookmarks {
		o.NewInformer = withoutStreaming(o.NewInformer)
	}
	if p.namespaces != nil {
		// This sends the requests to that namespace. DefaultNamespaces would too, but hides the informer's store.
		o.DefaultFieldSelector = both(p.FieldSelector, fields.OneTermEqualSelector(namespaceField, p.namespaces[0]))
	}
	stock, err := cache.New(c.manager.RESTConfig(), o)
	if err != nil {
		return err
	}
	made, err := stock.GetInformer(context.Background(), like) // it does not wait before Start
	if err != nil {
		return err
	}
	shared, ok := made.(toolscache.SharedIndexInformer)
	if !ok {
		return fmt.Errorf("ctrlcache: the stock cache made a %T, which has no store", made)
	}
	open, closed := context.WithCancel(context.Background())
	p.store, p.informer, p.synced = stockStore{shared, closed}, shared, shared.HasSyncedChecker().Done()
	c.env.Services.Go(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(open, cancel)()
		_ = stock.Start(ctx) // only a second Start fails
	})
	return nil
}

type newInformer = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// withoutStreaming has informers load by LIST. A streaming list ends with a bookmark, so without
// bookmarks it would never sync.
func withoutStreaming(next newInformer) newInformer {
	if next == nil {
		next = toolscache.NewSharedIndexInformer
	}
	return func(source toolscache.ListerWatcher, like runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return next(unstreamed{source, toolscache.ToListerWatcherWithContext(source)}, like, resync, indexers)
	}
}

type unstreamed struct {
	toolscache.ListerWatcher
	toolscache.ListerWatcherWithContext
}

func (unstreamed) IsWatchListSemanticsUnSupported() bool { return true }

// stockStore reads a stock informer. It knows nothing of tenants: the roster hides the other namespaces.
type stockStore struct {
	informer toolscache.SharedIndexInformer
	stop     context.CancelFunc
}

// ourIndex keeps the store's indexes apart from those of a custom informer.
const ourIndex = "ctrlcache/"

// errAbsent stands for any object's NotFound, until the reader names it.
var errAbsent error = apierrors.NewNotFound(schema.GroupResource{}, "")

func (s stockStore) Close()             { s.stop() }
func (stockStore) Trouble(string) error { return nil } // one load serves all its namespaces

func (s stockStore) Get(namespace, name string) (client.Object, error) {
	item, exists, err := s.informer.GetIndexer().GetByKey(toolscache.NewObjectName(namespace, name).String())
	if err != nil || !exists {
		return nil, cmp.Or(err, errAbsent)
	}
	return asObject(item)
}

func (s stockStore) Has(namespace, name string) bool {
	_, err := s.Get(namespace, name)
	return err == nil
}

func (s stockStore) List(namespace string) ([]client.Object, error) {
	if namespace == "" {
		return inOrder(s.informer.GetIndexer().List(), nil)
	}
	return inOrder(s.informer.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace))
}

func (s stockStore) ByIndex(namespace, index, value string) ([]client.Object, error) {
	return inOrder(s.informer.GetIndexer().ByIndex(ourIndex+index, namespace+"/"+value))
}

func (s stockStore) AddIndex(name string, values func(client.Object) []string) error {
	return s.informer.AddIndexers(toolscache.Indexers{ourIndex + name: func(item any) (keys []string, _ error) {
		object, err := asObject(item)
		if err != nil {
			return nil, err
		}
		for _, value := range values(object) {
			keys = append(keys, "/"+value, object.GetNamespace()+"/"+value)
		}
		return keys, nil
	}})
}

func asObject(item any) (client.Object, error) {
	object, ok := item.(client.Object)
	if !ok {
		return nil, fmt.Errorf("cache contained %T, which is not an Object", item)
	}
	return object, nil
}

func inOrder(items []any, err error) ([]client.Object, error) {
	found := make([]client.Object, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		found[i], err = asObject(items[i])
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, byName)
	return found, nil
}

func byName(a, b client.Object) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}
