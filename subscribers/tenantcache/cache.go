// Package tenantcache keeps a program's own values per tenant, such as routes,
// connections or the results of slow look-ups, and lets go of them when the
// tenant leaves.
//
// # Late writes
//
// A map keyed by namespace has a race: a request misses, does something slow,
// and stores the result after the tenant has left. The entry then stays for
// ever, or is served to the next namespace of that name. Neither the name nor
// the UID tells the two apart, since a namespace can leave and join again.
//
// So a [Cache] has no method that writes by name. [Cache.For] returns the
// [Entries] of one membership, which refuse every write once it has ended. Call
// For before the slow work, and write to the Entries in which the read missed.
//
// # Lifetime
//
// The cache is a BeforeCaches subscriber. A tenant's entries are there before
// any ordinary subscriber's Add and any handler, and until after their Remove,
// with no need for After. They are therefore also there while a tenant has
// failed or is leaving: ask [tenantry.Manager.Active] whether to serve it.
//
// # Cost
//
// A read locks only its own tenant, and shares that lock with other reads. Idle
// entries are found at each tenant's own resync, so there is no scan of the
// whole cache, no timer, no goroutine and no API request.
package tenantcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/tenantry/tenantry"
)

// Options configures a Cache. The zero value keeps entries until their tenant leaves.
//
// The callbacks run with no lock held and may use the cache. For one tenant they
// never overlap. They do not see values that the program replaced or deleted.
type Options[K comparable, V any] struct {
	// Name is the subscriber's name. Default "tenantcache", so a second cache on
	// one Manager needs its own.
	Name string
	// MaxIdle is how long an entry may go without a Get or a Put. It expires at
	// the tenant's first resync after that, so it can last up to a resync period
	// longer. Default: for ever.
	MaxIdle time.Duration
	// OnExpire gets each idle entry, after it was taken out of the cache. If it
	// fails, the tenant is degraded and the call is repeated for that entry alone.
	// It needs MaxIdle.
	OnExpire func(ctx context.Context, tenant tenantry.Tenant, key K, value V) error
	// OnDrop is called once when a tenant leaves, with what it still had, including
	// the entries for which OnExpire has not succeeded. Leaving is not expiry: after
	// Moved or Shutdown, whatever the values stand for in the cluster is still in use.
	OnDrop func(ctx context.Context, tenant tenantry.Tenant, reason tenantry.Reason, entries iter.Seq2[K, V])
}

// Cache holds one set of [Entries] for each tenant. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	options Options[K, V]
	tenants sync.Map // of *Entries[K, V] by namespace; a look-up takes no lock
}

// New subscribes a cache to the manager, before or while it runs.
func New[K comparable, V any](manager *tenantry.Manager, options Options[K, V]) (*Cache[K, V], error) {
	switch {
	case options.MaxIdle < 0:
		return nil, fmt.Errorf("tenantcache: Options.MaxIdle is %s; use a positive duration, or none", options.MaxIdle)
	case options.OnExpire != nil && options.MaxIdle == 0:
		return nil, errors.New("tenantcache: Options.OnExpire needs MaxIdle, without which nothing expires")
	}
	c := &Cache[K, V]{options: options}
	s := tenantry.Subscriber{Name: cmp.Or(options.Name, "tenantcache"), BeforeCaches: true, Add: c.add, Remove: c.remove}
	if options.MaxIdle > 0 {
		s.Resync = c.expire
	}
	if err := manager.Subscribe(s); err != nil {
		return nil, err
	}
	return c, nil
}

// For returns the entries of the namespace's present membership. The error wraps
// [tenantry.ErrNotTenant] if there is none, or if the cache has not been added to it yet.
func (c *Cache[K, V]) For(namespace string) (*Entries[K, V], error) {
	found, _ := c.tenants.Load(namespace)
	entries, ok := found.(*Entries[K, V])
	if !ok {
		return nil, fmt.Errorf("%s: %w", namespace, tenantry.ErrNotTenant)
	}
	return entries, nil
}

func (c *Cache[K, V]) add(_ context.Context, t tenantry.Tenant) error {
	c.tenants.LoadOrStore(t.Name, newEntries[K, V](t.Name))
	return nil
}

func (c *Cache[K, V]) remove(ctx context.Context, t tenantry.Tenant, reason tenantry.Reason) error {
	found, _ := c.tenants.LoadAndDelete(t.Name)
	// Nothing is found when Remove is repeated because OnDrop panicked.
	if entries, ok := found.(*Entries[K, V]); ok {
		if left := entries.end(); c.options.OnDrop != nil {
			c.options.OnDrop(ctx, t, reason, left)
		}
	}
	return nil
}

func (c *Cache[K, V]) expire(ctx context.Context, t tenantry.Tenant) error {
	entries, err := c.For(t.Name)
	if err != nil {
		return err
	}
	entries.takeIdle(c.options.MaxIdle)
	if c.options.OnExpire == nil {
		entries.expired = nil
		return nil
	}
	return entries.offerExpired(ctx, func(key K, value V) error { return c.options.OnExpire(ctx, t, key, value) })
}
