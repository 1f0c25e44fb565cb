package informers

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/tenantry/tenantry/informers/internal/deliver"
	"github.com/tenantry/tenantry/informers/internal/receive"
	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
)

// bucket is one tenant's objects of one source, with their delivery.
type bucket[T Object] = store.Bucket[T, deliver.Queue[T]]

// source is a resource with its selectors, shared by equal views. It joins the three
// steps of an object's way, and gives them their place in the manager.
type source[T Object] struct {
	env       *Env
	kind      *kind
	key, name string

	receiver *receive.Source[*bucket[T]]
	store    *store.Store[T, deliver.Queue[T]]
	handlers *deliver.Handlers[T]

	cachePart, handlersPart *part.Part

	views  int           // guarded by the Env's lock
	closed chan struct{} // when its last view is
	synced chan struct{} // see View.Synced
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
		s, err = newSource[T](h, k, key)
		if err != nil {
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
	s := &source[T]{env: h, kind: k, key: key, name: k.name(), closed: make(chan struct{}), synced: make(chan struct{})}
	taken := map[string]bool{}
	for _, other := range h.sources {
		taken[other.Name()] = true
	}
	for n := 2; taken[s.name]; n++ {
		s.name = fmt.Sprintf("%s#%d", k.name(), n)
	}
	s.store = store.New(newCodec[T](k), h.Shards, deliver.Enqueue[T])
	s.handlers = deliver.New(deliver.Config{
		Shards: h.Shards, Workers: h.Workers, Lane: h.Table.Lane,
		Services: h.Services, Metrics: h.Feeds.Metrics, Log: &h.Feeds.Log,
	}, s.store)
	s.receiver = receive.New[*bucket[T]](receive.Config{
		GVK: k.GVK, Query: k.query(s.name), PerTenant: k.Scope == ScopeNamespaced, FallBack: k.Scope == ScopeAuto,
		Only: k.Only, Optional: k.Optional, Feeds: h.Feeds, Services: h.Services,
	}, s.store, s.handlers.StartClusterScoped)
	s.cachePart = &part.Part{Name: "watch/" + s.name, Stage: part.Cache, Resource: s.receiver}
	s.handlersPart = &part.Part{Name: "handlers/" + s.name, Stage: part.Deliver, After: []string{s.cachePart.Name}, Resource: s.handlers}
	if err := h.Parts.Add(s.cachePart); err != nil {
		return nil, err
	}
	if err := h.Parts.Add(s.handlersPart); err != nil {
		h.Parts.Retire(s.cachePart)
		return nil, err
	}
	closeAccount := h.Ledger.Open(s.entries)
	h.Services.Go(func(ctx context.Context) {
		s.run(ctx)
		// The account stays while a bucket does, and past the end of Run, to name what overstays.
		for ctx.Err() == nil && len(s.store.Buckets()) > 0 {
			await(ctx, s.receiver.Emptied())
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
	s.views--
	if s.views == 0 {
		delete(s.env.sources, s.key)
		s.env.Parts.Retire(s.cachePart, s.handlersPart)
		close(s.closed)
	}
}

func (s *source[T]) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	s.env.Services.Go(func(context.Context) {
		defer cancel()
		cooling := time.NewTicker(store.Period)
		defer cooling.Stop()
		for {
			select {
			case <-cooling.C:
				s.store.Cool()
			case <-s.closed:
				return
			case <-ctx.Done():
				return
			}
		}
	})
	s.env.Services.Go(func(context.Context) {
		if await(ctx, s.env.Assigned) && await(ctx, s.receiver.Served()) && s.env.Table.Await(ctx, s.cachePart) {
			close(s.synced)
		}
	})
	// The tenants of the moment have their buckets first, so that one load fills all.
	if await(ctx, s.env.Discovered) && s.env.Table.Flush(ctx) {
		s.receiver.Run(ctx)
	}
	<-ctx.Done()
	if b := s.store.Find(""); b != nil {
		drained := make(chan struct{})
		deliver.Drain(ctx, b, part.Shutdown, func() { close(drained) })
		<-drained // a handler that overstays must be found in the ledger
		s.receiver.CloseBucket(b, func() {})
	}
}

func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (s *source[T]) newReader(f store.Filter, only *bucket[T]) *store.Reader[T, deliver.Queue[T]] {
	return s.store.NewReader(s.name, &s.env.Feeds.Log, f, only)
}

// entries is the source's account in the ledger.
func (s *source[T]) entries() (entries []leak.Entry) {
	s.store.Count(func(b *bucket[T], objects int) {
		stray := b.Name() != "" && !s.env.Table.Standing(b.Name()).Member
		entries = append(entries, leak.Entry{Tenant: b.Name(), Owner: s.name, Kind: leak.Objects, Count: objects, Overdue: stray})
		entries = b.Delivery.AppendEntries(entries, stray)
	})
	return entries
}
