package ctrlcache

import (
	"context"
	"fmt"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
)

// A screen stands between a stock informer and a handler, and gives it what a view would: the
// events of active tenants, an add for each object of a joiner, and no deletes for a leaver.
type screen struct {
	handler toolscache.ResourceEventHandler
	synced  chan struct{}

	mu sync.Mutex // guards all below, and keeps the handler's calls apart
	// known is what the informer has told so far. Its store may be further on, so a joiner's
	// adds from there could be followed by older events.
	known map[string]map[string]any // by namespace and name
	open  map[string]bool
}

// screened is the registration of a handler behind a screen.
type screened struct {
	milestone
	inner toolscache.ResourceEventHandlerRegistration
	end   context.CancelFunc
}

func (i *informer) addScreened(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	c := i.cache
	s := &screen{handler: handler, synced: make(chan struct{}), known: map[string]map[string]any{}, open: map[string]bool{}}
	p := &part.Part{Name: fmt.Sprintf("handlers/%s#%d", i.kind.gvk.Kind, c.sources.Add(1)), Stage: part.Deliver, Start: s.join, Stop: s.leave}
	if err := c.env.Parts.Add(p); err != nil {
		return nil, err
	}
	inner, err := i.SharedIndexInformer.AddEventHandlerWithOptions(s, options)
	if err != nil {
		c.env.Parts.Retire(p)
		return nil, err
	}
	registered, end := context.WithCancel(context.Background())
	c.env.Services.Go(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(registered, cancel)()
		defer c.env.Parts.Retire(p)
		if awaitAll(ctx, i.kind.removed, c.roster.settled, inner.HasSyncedChecker().Done()) && c.env.Table.Await(ctx, p) {
			close(s.synced)
		}
		awaitAll(ctx, nil, i.kind.removed)
	})
	return &screened{milestone{inner.HasSyncedChecker().Name(), s.synced}, inner, end}, nil
}

func (s *screen) join(_ context.Context, t part.Tenant) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[t.Name] = true
	for _, object := range s.known[t.Name] {
		s.handler.OnAdd(object, !lifecycle.Closed(s.synced))
	}
	return nil
}

func (s *screen) leave(_ context.Context, t part.Tenant, why part.Reason) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasOpen := s.open[t.Name]
	delete(s.open, t.Name)
	if wasOpen && why == part.Deleted { // the informer may hear of these deletes too late
		for _, object := range s.known[t.Name] {
			s.handler.OnDelete(object)
		}
	}
	return nil
}

// pass notes an object's state, and calls tell if its tenant is active.
func (s *screen) pass(object any, deleted bool, tell func()) {
	name, err := toolscache.DeletionHandlingObjectToName(object)
	if err != nil {
		return // the informer could not have stored it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known[name.Namespace] == nil {
		s.known[name.Namespace] = map[string]any{}
	}
	known := s.known[name.Namespace]
	known[name.Name] = object
	if deleted {
		delete(known, name.Name)
	}
	if len(known) == 0 {
		delete(s.known, name.Namespace)
	}
	if s.open[name.Namespace] {
		tell()
	}
}

func (s *screen) OnAdd(object any, initial bool) {
	s.pass(object, false, func() { s.handler.OnAdd(object, initial) })
}

func (s *screen) OnUpdate(old, object any) {
	s.pass(object, false, func() { s.handler.OnUpdate(old, object) })
}

func (s *screen) OnDelete(object any) { s.pass(object, true, func() { s.handler.OnDelete(object) }) }
