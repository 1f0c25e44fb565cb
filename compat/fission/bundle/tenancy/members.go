package tenancy

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry"
)

// members is the tenants that Fission may work for, and what it wants to hear of them.
type members struct {
	mu      sync.RWMutex // guards all below; never held while a hook runs
	serving map[string]membership
	resets  []func(namespace string)
	joins   []func(namespace string) error
}

// A membership's context ends when its tenant leaves, or the process stops.
type membership struct {
	ctx context.Context
	end context.CancelFunc
}

func (c *component) subscribe(service string) error {
	subscriber := tenantry.Subscriber{Name: "fission", Add: c.add, Remove: c.remove}
	var err error
	switch service {
	case executor:
		subscriber.After, err = c.registerAdoption()
	case router:
		err = c.followExecutor()
	}
	if err != nil {
		return err
	}
	return c.manager.Subscribe(subscriber)
}

func (c *component) add(_ context.Context, t tenantry.Tenant) error {
	c.reset(t.Name) // a request that outlived the last membership may have left something
	c.mu.RLock()
	joins := slices.Clone(c.joins)
	c.mu.RUnlock()
	for _, join := range joins {
		if err := join(t.Name); err != nil {
			return err
		}
	}
	ctx, end := context.WithCancel(c.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serving[t.Name] = membership{ctx, end}
	return nil
}

func (c *component) remove(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
	c.mu.Lock()
	m, served := c.serving[t.Name]
	delete(c.serving, t.Name)
	c.mu.Unlock()
	if served {
		m.end()
	}
	c.reset(t.Name)
	return nil
}

func (c *component) reset(namespace string) {
	c.mu.RLock()
	resets := slices.Clone(c.resets)
	c.mu.RUnlock()
	for _, reset := range resets {
		reset(namespace)
	}
}

// membership returns a context that has already ended if the namespace is not served.
func (c *component) membership(namespace string) context.Context {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if m, served := c.serving[namespace]; served {
		return m.ctx
	}
	ctx, end := context.WithCancel(c.ctx)
	end()
	return ctx
}

// OnReset adds a hook that forgets what the process holds for a namespace, and changes nothing
// in the cluster. It is called before a tenant joins, after it has left, and when the
// router's executor starts or stops serving it. It may be called concurrently.
func OnReset(hook func(namespace string)) {
	process.mu.Lock()
	defer process.mu.Unlock()
	process.resets = append(process.resets, hook)
}

// OnJoin adds a hook that runs after adoption and before any handler. An error is retried.
func OnJoin(hook func(namespace string) error) {
	process.mu.Lock()
	defer process.mu.Unlock()
	process.joins = append(process.joins, hook)
}

// Serves reports whether Fission may work for a namespace now.
func Serves(namespace string) bool {
	return process.ctx.Err() == nil && process.membership(namespace).Err() == nil && process.executorServes(namespace)
}

// Selected reports whether a namespace is a tenant, or is about to be one. It stands in
// for the chart's rights, which end at the listed namespaces where ours do not.
func Selected(namespace string) bool { return process.manager.Standing(namespace).Selected }

// Admit returns nil if a request for a namespace may go ahead. It waits a while for a
// tenant that is joining, or that the previous executor has yet to hand over.
func Admit(ctx context.Context, namespace string) error {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		if s := process.manager.Standing(namespace); s.Owned && !s.Selected {
			return false, tenantry.ErrNotTenant
		}
		return Serves(namespace), nil
	})
	if err != nil {
		return fmt.Errorf("this executor does not serve namespace %q: %w", namespace, err)
	}
	return nil
}

// Bind returns a context that also ends when the namespace leaves.
func Bind(ctx context.Context, namespace string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(process.membership(namespace), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
