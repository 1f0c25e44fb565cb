// Package merge makes one cluster-wide list and watch out of a watch in each tenant. It keeps the
// server's bytes, and knows nothing of HTTP.
package merge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
)

const (
	// MaxSources bounds the combinations of resource, selectors and encoding. An unused one makes room.
	MaxSources = 256
	// linger is how long a source outlasts its last reader, and history how long a change can be resumed from.
	linger  = 5 * time.Minute
	history = 2 * time.Minute

	subscriber = "proxy"
)

// A Key names a source. The server applies the selectors, so they mean just what they do there.
type Key struct {
	Resource       client.Resource
	Labels, Fields string
	Form           feed.Form
}

// A Hub has the tenants and the sources.
type Hub struct {
	manager *tenantry.Manager
	feeds   *feed.Env
	shelf   shelf // empty unless objects are kept

	mu      sync.Mutex // guards all below, and comes before a source's lock
	tenants map[string]membership
	sources map[Key]*Source
}

type membership struct {
	ctx context.Context
	end context.CancelFunc
}

// New subscribes to a manager. With keep, a tenant's objects stay as last seen when it leaves, and are stored in the folder.
func New(manager *tenantry.Manager, feeds *feed.Env, keep bool, folder string) (*Hub, error) {
	h := &Hub{manager: manager, feeds: feeds, tenants: map[string]membership{}, sources: map[Key]*Source{}}
	if keep {
		h.shelf = shelf(folder)
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return nil, err
		}
	}
	manager.Go(h.tidy)
	if keep && manager.Options().Selector != "" {
		manager.Go(feeds.New(feed.Query{Source: "proxy/kept", Resource: client.Namespaces, Form: feed.Metadata}, deletions{h}).Run)
	}
	return h, manager.Subscribe(tenantry.Subscriber{Name: subscriber, Add: h.add, Remove: h.remove, Resync: h.check})
}

// Enter returns a context that ends before the tenant's leaving is reported. It is false for any other namespace.
func (h *Hub) Enter(namespace string) (context.Context, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m, ok := h.tenants[namespace]
	return m.ctx, ok
}

func (h *Hub) add(_ context.Context, t tenantry.Tenant) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, added := h.tenants[t.Name]; added {
		return nil
	}
	if err := h.shelf.clear(t.Name); err != nil {
		return err
	}
	var m membership
	m.ctx, m.end = context.WithCancel(context.Background())
	h.tenants[t.Name] = m
	for _, s := range h.sources {
		s.join(t.Name)
	}
	return nil
}

func (h *Hub) remove(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if m, added := h.tenants[t.Name]; added {
		m.end()
		delete(h.tenants, t.Name)
	}
	keep := h.shelf != "" && why != tenantry.Deleted
	var errs []error
	for _, s := range h.sources {
		if s.leave(t.Name, keep || why == tenantry.Shutdown); keep {
			errs = append(errs, h.shelf.save(s, t.Name)) // also at a shutdown, since the tenant may leave before the next start
		}
	}
	return errors.Join(errs...)
}

// check puts the troubles of a tenant's watches into its status.
func (h *Hub) check(_ context.Context, t tenantry.Tenant) error {
	var troubles []error
	for _, s := range h.all() {
		troubles = append(troubles, s.trouble(t.Name))
	}
	return errors.Join(troubles...)
}

func (h *Hub) all() []*Source {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.sources))
}

// Sources counts them.
func (h *Hub) Sources() int { return len(h.all()) }

// Open returns a key's source, which the caller releases. If there is none it starts one, or with resume returns [ErrExpired].
func (h *Hub) Open(key Key, resume bool) (*Source, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sources[key]; s != nil && s.retain() {
		return s, nil
	}
	if resume {
		return nil, ErrExpired
	}
	if h.dropIdle(linger); len(h.sources) >= MaxSources {
		h.dropIdle(0)
	}
	if len(h.sources) >= MaxSources {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("the proxy serves at most %d combinations of resource, selectors and encoding at once", MaxSources), 1)
	}
	s := newSource(h, key)
	if err := h.shelf.restore(s); err != nil {
		return nil, err
	}
	h.sources[key] = s
	for name := range h.tenants {
		s.join(name)
	}
	return s, nil
}

func (h *Hub) dropIdle(after time.Duration) {
	maps.DeleteFunc(h.sources, func(_ Key, s *Source) bool { return s.endIfIdle(after) })
}

func (h *Hub) tidy(ctx context.Context) {
	for dispatch.Sleep(ctx, 10*time.Second) {
		h.mu.Lock()
		h.dropIdle(linger)
		h.mu.Unlock()
	}
}
