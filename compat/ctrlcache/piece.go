package ctrlcache

import (
	"context"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// objects answers reads with shared objects, in order of namespace and name. Its
// methods are those of an [informers.View].
type objects interface {
	Get(namespace, name string) (client.Object, error)
	List(namespace string) ([]client.Object, error)
	ByIndex(namespace, index, value string) ([]client.Object, error)
	Trouble(namespace string) error
}

// A store is objects that follow the server: a view, or a stock informer's.
type store interface {
	objects
	Has(namespace, name string) bool
	AddIndex(name string, values func(client.Object) []string) error
	Close()
}

// refusalsToFail is more than one, since a right that was just granted may not have reached the authorizer.
const refusalsToFail = 2

// A piece serves one area of one kind.
type piece struct {
	area
	store    store
	informer toolscache.SharedIndexInformer
	synced   <-chan struct{}

	view  *informers.View[client.Object] // the store, unless the area is stock
	query informers.Options              // of the view

	// These tell of the load that all of the piece depends on.
	failure  atomic.Pointer[error]
	refusals atomic.Int64
	refused  chan struct{}

	last atomic.Pointer[snapshot] // set when the cache is told to stop
}

func (c *tenantCache) newPiece(k *kind, like client.Object, a area) (*piece, error) {
	p := &piece{area: a, refused: make(chan struct{})}
	if a.stock {
		return p, c.serveFromStock(p, like)
	}
	p.query = informers.Options{
		Like: like, GVK: k.gvk, LabelSelector: a.LabelSelector.String(), FieldSelector: a.FieldSelector.String(), Optional: true,
		// Operators may read managedFields, and have cache.TransformStripManagedFields if they do not.
		KeepManagedFields: true, Transform: inPlace(a.Transform), Packed: c.tunings[k.gvk].packed, Scope: c.tunings[k.gvk].scope,
	}
	// As in the stock cache, naming namespaces takes no right outside them.
	only := a.namespaces
	if name, exact := a.FieldSelector.RequiresExactMatch(namespaceField); exact && only == nil && k.namespaced {
		only = []string{name}
	}
	if only != nil {
		p.query.Scope, p.query.Only = informers.ScopeNamespaced, map[string]bool{}
		for _, name := range only {
			p.query.Only[name] = true
		}
	}
	view, err := informers.Watch[client.Object](c.env, p.query)
	if err != nil {
		return nil, err
	}
	view.OnSharedFailure(p.failed)
	p.view, p.store, p.informer, p.synced = view, view, view.Informer(), view.Synced()
	if handler := c.options.DefaultWatchErrorHandler; handler != nil {
		if err := p.informer.SetWatchErrorHandlerWithContext(handler); err != nil {
			view.Close()
			return nil, fmt.Errorf("ctrlcache: cannot set the watch error handler of %s: %w", k.gvk.Kind, err)
		}
	}
	return p, nil
}

func (p *piece) failed(err error) {
	p.failure.Store(&err)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		refusals := p.refusals.Add(1)
		if refusals == refusalsToFail {
			close(p.refused)
		}
	}
}

// cause is the last failure of the piece's shared load, or nil.
func (p *piece) cause() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// awaitReadable waits until a piece has synced, or the server has refused to load it.
func (c *tenantCache) awaitReadable(ctx context.Context, k *kind, p *piece) error {
	if lifecycle.Closed(p.synced) {
		return nil
	}
	select {
	case <-p.synced:
		return nil
	case <-p.refused:
	case <-k.removed:
	case <-c.stopped:
		return c.stoppedError()
	case <-ctx.Done():
		return k.timedOut(p.cause())
	}
	return k.notSynced(p.cause())
}

// timedOut is the stock cache's error, with the cause if one is known.
func (k *kind) timedOut(cause error) error {
	message := fmt.Sprintf("failed waiting for %s Informer to sync", k.goType)
	if cause != nil {
		message += ": " + cause.Error()
	}
	return apierrors.NewTimeoutError(message, 0)
}

// notSynced takes only the text of its cause: the 404 of a kind that is not served must not
// pass for an object's NotFound.
func (k *kind) notSynced(cause error) error {
	if cause == nil {
		return fmt.Errorf("cannot read %s: %w", k.gvk.Kind, tenantry.ErrNotSynced)
	}
	return fmt.Errorf("cannot read %s: %w: %s", k.gvk.Kind, tenantry.ErrNotSynced, cause.Error())
}
