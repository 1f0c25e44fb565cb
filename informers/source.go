package informers

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// mode is how a source is served.
type mode uint8

const (
	undecided   mode = iota
	clusterWide      // one feed, split by namespace
	perTenant        // a feed for each tenant
)

// source is a resource with its selectors, shared by equal views. Locks are
// taken in the order source, stripe, shard.
type source[T Object] struct {
	env             *Env
	kind            *kind
	key, name       string
	stripes         []stripe[T]
	cache, handlers *part.Part
	views           int // guarded by the Env's lock

	resource      client.Resource // set before mode leaves undecided
	clusterScoped atomic.Bool
	closed        chan struct{} // when its last view is
	emptied       chan struct{} // signalled when its last bucket goes
	synced        chan struct{} // see View.Synced

	mu         sync.Mutex // guards all below; events and reads never take it
	ctx        context.Context
	mode       mode
	health     *part.Health // of discovery, then of the cluster-wide feed
	serving    func()       // says that the shared load is done, or that there is none
	onFailures map[*failureHandler]struct{}
	audience   *audience[T]
	tasks      map[*bucket[T]]*tasks
	backfills[T]
}

// acquire returns the source that serves o, making it if this is its first view.
func acquire[T Object](h *Env, o Options) (*source[T], error) {
	k, err := newKind[T](h.Scheme, o)
	if err != nil {
		return nil, fmt.Errorf("tenantry: cannot watch %s: %w", reflect.TypeFor[T](), err)
	}
	key := k.key(reflect.TypeFor[T]())
	h.mu.Lock()
	defer h.mu.Unlock()
	s, ok := h.sources[key].(*source[T])
	if !ok {
		if s, err = newSource[T](h, k, key); err != nil {
			return nil, err
		}
		if h.sources == nil {
			h.sources = map[string]namedSource{}
		}
		h.sources[key] = s
	}
	s.views++
	return s, nil
}

func newSource[T Object](h *Env, k *kind, key string) (*source[T], error) {
	s := &source[T]{
		env: h, kind: k, key: key, name: k.name(), health: &part.Health{}, stripes: make([]stripe[T], h.Shards),
		closed: make(chan struct{}), synced: make(chan struct{}), emptied: make(chan struct{}, 1),
		audience: &audience[T]{}, tasks: map[*bucket[T]]*tasks{},
	}
	taken := map[string]bool{}
	for _, other := range h.sources {
		taken[other.Name()] = true
	}
	for n := 2; taken[s.name]; n++ {
		s.name = fmt.Sprintf("%s#%d", k.name(), n)
	}
	for i := range s.stripes {
		s.stripes[i].shard, s.stripes[i].buckets = i, map[string]*bucket[T]{}
	}
	s.cache = &part.Part{Name: "watch/" + s.name, Stage: part.Cache, Resource: cachePart[T]{s}}
	s.handlers = &part.Part{Name: "handlers/" + s.name, Stage: part.Deliver, After: []string{s.cache.Name}, Resource: handlersPart[T]{s}}
	if err := h.Parts.Add(s.cache); err != nil {
		return nil, err
	}
	if err := h.Parts.Add(s.handlers); err != nil {
		h.Parts.Retire(s.cache)
		return nil, err
	}
	closeAccount := h.Ledger.Open(s.entries)
	h.Services.Go(func(ctx context.Context) {
		s.run(ctx)
		// The account stays while a bucket does, and past the end of Run, to name what overstays.
		for ctx.Err() == nil && len(s.buckets()) > 0 {
			await(ctx, s.emptied)
		}
		if ctx.Err() == nil {
			closeAccount()
		}
	})
	return s, nil
}

// Name is the source's name in metrics, statuses and the ledger.
func (s *source[T]) Name() string { return s.name }

// retain adds a view to a source that has one.
func (s *source[T]) retain() {
	s.env.mu.Lock()
	defer s.env.mu.Unlock()
	s.views++
}

func (s *source[T]) release() {
	s.env.mu.Lock()
	defer s.env.mu.Unlock()
	if s.views--; s.views == 0 {
		delete(s.env.sources, s.key)
		s.env.Parts.Retire(s.cache, s.handlers)
		close(s.closed)
	}
}

func (s *source[T]) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	served, serving := context.WithCancel(ctx)
	s.mu.Lock()
	s.ctx, s.serving = ctx, serving
	s.mu.Unlock()
	s.env.Services.Go(func(context.Context) {
		await(ctx, s.closed)
		cancel()
	})
	s.env.Services.Go(func(context.Context) {
		if await(ctx, s.env.Assigned) && await(ctx, served.Done()) && s.env.Table.Await(ctx, s.cache) {
			close(s.synced)
		}
	})
	s.serve(ctx)
	<-ctx.Done()
	if b := s.find(""); b != nil {
		drained := make(chan struct{})
		b.drain(ctx, part.Shutdown, func() { close(drained) })
		<-drained // a handler that overstays must be found in the ledger
		s.closeBucket(b, func() {})
	}
}

func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (s *source[T]) serve(ctx context.Context) {
	// The tenants of the moment have their buckets first, so that one load fills all.
	if !await(ctx, s.env.Discovered) || !s.env.Table.Flush(ctx) || !s.resolve(ctx) {
		return
	}
	if !s.resource.Namespaced {
		s.clusterScoped.Store(true)
		s.reserve("")
	}
	if s.kind.Scope != ScopeNamespaced || !s.resource.Namespaced {
		s.serveClusterWide(ctx)
	}
	if ctx.Err() == nil {
		s.servePerTenant()
	}
}

func (s *source[T]) resolve(ctx context.Context) bool {
	for retry := new(feed.Retry); ctx.Err() == nil; {
		var err error
		if s.resource, err = s.env.Feeds.Client.Resolve(ctx, s.kind.GVK); err == nil {
			s.setHealth(part.Health{})
			return true
		}
		s.env.Feeds.Wait(ctx, retry, err, s.setHealth)
	}
	return false
}

// setHealth passes on a state that all tenants share.
func (s *source[T]) setHealth(h part.Health) {
	s.announce("", h)
	s.mu.Lock()
	defer s.mu.Unlock()
	unchanged := h.Err == nil && s.health.Err == nil && h.Ready == s.health.Ready && h.Waiting == s.health.Waiting
	if unchanged {
		return
	}
	s.health = &h
	for _, b := range s.buckets() {
		b.edit(func() { b.stream = &h })
		if b.name == "" && h.Ready {
			s.startHandlers(b, nil)
		}
	}
	if h.Ready {
		s.serving()
	}
}

type failureHandler func(ctx context.Context, tenant string, err error)

// onFailure has handler told of failed loads and watches, until stop is called.
func (s *source[T]) onFailure(handler failureHandler) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onFailures == nil {
		s.onFailures = map[*failureHandler]struct{}{}
	}
	s.onFailures[&handler] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.onFailures, &handler)
	}
}

// announce passes on a failure. No lock may be held.
func (s *source[T]) announce(tenant string, h part.Health) {
	if h.Err == nil {
		return
	}
	s.env.Feeds.Log.Error(h.Err, "Watch failed", "source", s.name, "tenant", tenant, "failures", h.Failures)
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

func (s *source[T]) stripeOf(namespace string) *stripe[T] {
	return &s.stripes[shard.Of(namespace, len(s.stripes))]
}

func (s *source[T]) find(namespace string) *bucket[T] {
	st := s.stripeOf(namespace)
	st.mu.RLock()
	defer st.mu.RUnlock()
	return st.buckets[namespace]
}

// each visits every bucket under its stripe's read lock.
func (s *source[T]) each(visit func(*bucket[T])) {
	for i := range s.stripes {
		st := &s.stripes[i]
		st.mu.RLock()
		for _, b := range st.buckets {
			visit(b)
		}
		st.mu.RUnlock()
	}
}

func (s *source[T]) buckets() (all []*bucket[T]) {
	s.each(func(b *bucket[T]) { all = append(all, b) })
	return all
}

// eachOf visits one bucket, or all if only is nil, under its stripe's write lock.
func (s *source[T]) eachOf(only *bucket[T], visit func(*bucket[T])) {
	buckets := []*bucket[T]{only}
	if only == nil {
		buckets = s.buckets()
	}
	for _, b := range buckets {
		b.stripe.mu.Lock()
		visit(b)
		b.stripe.mu.Unlock()
	}
}

// entries is the source's account in the ledger.
func (s *source[T]) entries() (entries []leak.Entry) {
	s.each(func(b *bucket[T]) {
		stray := b.name != "" && !s.env.Table.Standing(b.name).Member
		entries = append(entries, leak.Entry{Tenant: b.name, Owner: s.name, Kind: leak.Objects, Count: b.objects.len() + len(b.extra().early), Overdue: stray})
		for box := range b.mailboxes() {
			entries = box.appendEntries(entries, stray)
		}
	})
	return entries
}
