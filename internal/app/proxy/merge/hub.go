// Package merge makes one cluster-wide list and watch out of a watch in each tenant. It keeps the
// server's bytes, and knows nothing of HTTP.
package merge

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	shelf   *shelf         // nil unless objects are kept
	running sync.WaitGroup // the feeds

	mu      sync.Mutex // guards all below, and comes before a source's lock
	sources map[Key]*Source
	closed  bool

	entering sync.RWMutex // is also held to change tenants, so that a request into one never waits for the shelf
	tenants  map[string]membership
}

type membership struct {
	ctx context.Context
	end context.CancelFunc
}

// New subscribes to a manager. With a file, a tenant's objects stay as last seen when it leaves, and are stored there. The caller closes the hub.
func New(manager *tenantry.Manager, feeds *feed.Env, file string) (h *Hub, err error) {
	h = &Hub{manager: manager, feeds: feeds, tenants: map[string]membership{}, sources: map[Key]*Source{}}
	if err := manager.Subscribe(tenantry.Subscriber{Name: subscriber, Add: h.add, Remove: h.remove, Resync: h.check}); err != nil {
		return nil, err
	}
	manager.Go(h.tidy)
	if file != "" {
		h.shelf, err = openShelf(file, feeds.Log)
	}
	return h, err
}

// Close ends the sources, and waits for their watches.
func (h *Hub) Close() error {
	h.mu.Lock()
	h.closed = true
	for _, s := range h.sources {
		s.update(func() { s.end(ErrExpired) })
	}
	h.mu.Unlock()
	if h.running.Wait(); h.shelf == nil {
		return nil
	}
	return h.shelf.db.Close()
}

// Enter returns a context that ends before the tenant's leaving is reported. It is false for any other namespace.
func (h *Hub) Enter(namespace string) (context.Context, bool) {
	h.entering.RLock()
	defer h.entering.RUnlock()
	m, ok := h.tenants[namespace]
	return m.ctx, ok
}

func (h *Hub) add(_ context.Context, t tenantry.Tenant) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, added := h.tenants[t.Name]; added {
		return nil
	}
	var m membership
	m.ctx, m.end = context.WithCancel(context.Background())
	h.entering.Lock()
	h.tenants[t.Name] = m
	h.entering.Unlock()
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
		h.entering.Lock()
		delete(h.tenants, t.Name)
		h.entering.Unlock()
	}
	h.leave(t.Name, why == tenantry.Shutdown || h.shelf != nil && why != tenantry.Deleted)
	return nil
}

// leave is called with the lock held.
func (h *Hub) leave(namespace string, keep bool) {
	for _, s := range h.sources {
		s.leave(namespace, keep)
	}
	if !keep {
		h.shelf.drop(namespace)
	}
}

// Names are the namespaces of which a hub with a file may keep objects.
func (h *Hub) Names() []string {
	names := h.shelf.namespaces()
	for _, s := range h.all() {
		s.update(func() {
			for name := range s.shares {
				names[name] = true
			}
		})
	}
	return slices.Collect(maps.Keys(names))
}

// Gone reports what was kept of a namespace as deleted, now that it really is.
func (h *Hub) Gone(namespace string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leave(namespace, false)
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
	if resume || h.closed {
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
	const every = 10 * time.Second
	for age := every; dispatch.Sleep(ctx, every); age += every {
		h.mu.Lock()
		if h.dropIdle(linger); age%time.Hour == 0 { // by when the client has opened its sources again
			h.shelf.expire(slices.Collect(maps.Keys(h.sources)), time.Now())
		}
		h.mu.Unlock()
	}
}
