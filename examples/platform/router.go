package main

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/tenantry/tenantry"
)

// router serves /<tenant>/<path> for active tenants.
type router struct {
	manager  *tenantry.Manager
	executor *executor
	triggers *tenantry.View[*trigger]

	mu     sync.RWMutex                 // guards routes
	routes map[string]map[string]string // tenant, then path, to function
}

func newRouter(mgr *tenantry.Manager, e *executor) (*router, error) {
	triggers, err := watch[*trigger](mgr, "HTTPTrigger")
	if err != nil {
		return nil, err
	}
	r := &router{manager: mgr, executor: e, triggers: triggers, routes: map[string]map[string]string{}}
	// Handlers drain before Remove, so no late event can bring a tenant's routes back.
	_, err = triggers.Handle("router", func(ctx context.Context, e tenantry.Event[*trigger]) error { return r.rebuild(ctx, e.Tenant) })
	if err != nil {
		return nil, err
	}
	return r, mgr.Subscribe(tenantry.Subscriber{Name: "router", After: []string{"builder"}, Add: r.rebuild, Remove: r.drop})
}

func (r *router) rebuild(_ context.Context, t tenantry.Tenant) error {
	triggers, err := r.triggers.List(t.Name)
	if err != nil {
		return err
	}
	routes := make(map[string]string, len(triggers))
	for _, trigger := range triggers {
		routes[strings.TrimPrefix(trigger.Spec.Path, "/")] = trigger.Spec.Function
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.routes[t.Name] = routes
	return nil
}

func (r *router) drop(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.routes, t.Name)
	return nil
}

func (r *router) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	tenant, path, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
	r.mu.RLock()
	function, ok := r.routes[tenant][path]
	r.mu.RUnlock()
	if !ok || !r.manager.Active(tenant) {
		http.NotFound(w, req)
		return
	}
	answer, calls, err := r.executor.invoke(tenant, function, req.URL.Query().Get("name"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Instance-Calls", strconv.FormatInt(calls, 10))
	fmt.Fprint(w, answer)
}
