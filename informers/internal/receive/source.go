// Package receive is the first step of an object's way. It decides how many watches serve
// a resource, runs them, and loads the tenants that join late. It hands objects to a
// [Store] still encoded, and knows nothing of their type or of who reads them.
//
// A tenant that joins a running cluster-wide watch gets a LIST of its own, a backfill, and
// its events are set aside meanwhile. Those newer than the LIST are then applied on top, and
// older ones that arrive later are ignored. A relist supersedes the backfills in flight, and
// a burst of joiners shares one cluster-wide LIST. If an API's resourceVersions are not
// numbers they cannot be compared, so a join causes a relist.
//
// It has one lock, the source's, which is the first in the order source, handlers,
// partition, shard. That lock is taken when a tenant joins or leaves, when a load begins or
// ends, and when a watch's health changes: never for an event or a read.
//
// The only user code that it calls is a [FailureHandler], with no lock held.
package receive

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
)

// mode is how a source is served.
type mode uint8

const (
	undecided   mode = iota
	clusterWide      // one feed, split by namespace
	perTenant        // a feed for each tenant
)

// Config says what a source watches, and how.
type Config struct {
	GVK   schema.GroupVersionKind
	Query feed.Query // the source fills in Resource and Namespace
	// PerTenant asks for a watch in each tenant. FallBack allows that once the
	// cluster-wide watch is forbidden. Neither applies to a cluster-scoped kind.
	PerTenant, FallBack bool
	// Only, if set, names the tenants that get a watch of their own. The others are empty.
	Only map[string]bool
	// Optional lets a tenant become active although its load keeps failing.
	Optional bool

	Feeds    *feed.Env
	Services *lifecycle.Services
}

// Source keeps a store's buckets equal to the server. It is the [part.Resource] of a watch.
type Source[B Bucket] struct {
	config         Config
	store          Store[B]
	onClusterReady func(B)

	resource      client.Resource // set before mode leaves undecided
	clusterScoped atomic.Bool
	position      atomic.Uint64
	emptied       chan struct{}
	served        chan struct{}
	markServed    func() // closes served, once

	mu         sync.Mutex // guards all below; events and reads never take it
	ctx        context.Context
	mode       mode
	health     *part.Health // of discovery, then of the cluster-wide feed
	onFailures map[*FailureHandler]struct{}
	tasks      map[B]*tasks
	backfills[B]
}

// New returns a source that is not running yet. onClusterReady is called, under the
// source's lock, when the one bucket of a cluster-scoped kind is ready: no tenant's
// lifecycle covers that bucket.
func New[B Bucket](config Config, store Store[B], onClusterReady func(B)) *Source[B] {
	s := &Source[B]{
		config: config, store: store, onClusterReady: onClusterReady,
		emptied: make(chan struct{}, 1), served: make(chan struct{}),
		health: &part.Health{}, tasks: map[B]*tasks{},
	}
	s.markServed = sync.OnceFunc(func() { close(s.served) })
	return s
}

// Resource is known once any bucket has synced.
func (s *Source[B]) Resource() schema.GroupResource { return s.resource.GroupResource() }

// ClusterScoped reports whether the kind has turned out to have no namespaces.
func (s *Source[B]) ClusterScoped() bool { return s.clusterScoped.Load() }

// Position is the version up to which the cluster-wide feed has been applied, or zero.
func (s *Source[B]) Position() uint64 { return s.position.Load() }

// Covers reports whether a tenant's objects are watched.
func (s *Source[B]) Covers(namespace string) bool {
	return s.config.Only == nil || s.config.Only[namespace]
}

// Served closes when the shared load is done, or once it is clear that there is none.
func (s *Source[B]) Served() <-chan struct{} { return s.served }

// Emptied is signalled when the last bucket goes.
func (s *Source[B]) Emptied() <-chan struct{} { return s.emptied }

// Run lists and watches until ctx ends.
func (s *Source[B]) Run(ctx context.Context) {
	s.mu.Lock()
	s.ctx = ctx
	s.mu.Unlock()
	if !s.resolve(ctx) {
		return
	}
	if !s.resource.Namespaced {
		s.clusterScoped.Store(true)
		s.addBucket("")
	}
	if !s.config.PerTenant || !s.resource.Namespaced {
		s.serveClusterWide(ctx)
	}
	if ctx.Err() == nil {
		s.servePerTenant()
	}
	<-ctx.Done()
}

func (s *Source[B]) query(namespace string) feed.Query {
	q := s.config.Query
	q.Resource, q.Namespace = s.resource, namespace
	return q
}

func (s *Source[B]) resolve(ctx context.Context) bool {
	for retry := new(feed.Retry); ctx.Err() == nil; {
		resource, err := s.config.Feeds.Client.Resolve(ctx, s.config.GVK)
		if err == nil {
			s.resource = resource
			s.setHealth(part.Health{})
			return true
		}
		s.config.Feeds.Wait(ctx, retry, err, s.setHealth)
	}
	return false
}

// setHealth passes on a state that all tenants share.
func (s *Source[B]) setHealth(h part.Health) {
	s.reportFailure("", h)
	s.mu.Lock()
	defer s.mu.Unlock()
	unchanged := h.Err == nil && s.health.Err == nil && h.Ready == s.health.Ready && h.Waiting == s.health.Waiting
	if unchanged {
		return
	}
	s.health = &h
	for _, b := range s.store.Buckets() {
		b.SetHealth(&h)
		if b.Name() == "" && h.Ready {
			s.onClusterReady(b)
		}
	}
	if h.Ready {
		s.markServed()
	}
}

// FailureHandler is told of a failed load or watch. tenant is empty if all share it.
type FailureHandler func(ctx context.Context, tenant string, err error)

// OnFailure has handler told of failed loads and watches, until stop is called.
func (s *Source[B]) OnFailure(handler FailureHandler) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onFailures == nil {
		s.onFailures = map[*FailureHandler]struct{}{}
	}
	s.onFailures[&handler] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.onFailures, &handler)
	}
}

// reportFailure passes on a failure. No lock may be held.
func (s *Source[B]) reportFailure(tenant string, h part.Health) {
	if h.Err == nil {
		return
	}
	s.config.Feeds.Log.Error(h.Err, "Watch failed", "source", s.config.Query.Source, "tenant", tenant, "failures", h.Failures)
	s.mu.Lock()
	ctx, handlers := s.ctx, slices.Collect(maps.Keys(s.onFailures))
	s.mu.Unlock()
	for _, handler := range handlers {
		_ = dispatch.Guard(ctx, func(ctx context.Context) error { // which logs a panic
			(*handler)(ctx, tenant, h.Err)
			return nil
		})
	}
}
