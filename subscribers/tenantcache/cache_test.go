package tenantcache_test

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/subscribers/tenantcache"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

type (
	cache   = tenantcache.Cache[string, int]
	options = tenantcache.Options[string, int]
)

// fixture is a manager with two tenants, whose user may only watch namespaces.
type fixture struct {
	*tenantry.Manager
	tenants  *clustertest.Tenants
	a, b     string
	requests atomic.Int64
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	env := clustertest.Shared(t)
	f := &fixture{tenants: env.Tenants(t)}
	names := f.tenants.Create(t, 2)
	f.a, f.b = names[0], names[1]
	config := rest.CopyConfig(env.User(t, clustertest.Rule("", "namespaces", "list", "watch")).Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			// The Namespace watch may open at any time after the tenants are found.
			if r.URL.Query().Get("watch") == "" {
				f.requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	var err error
	f.Manager, err = tenantry.New(config, tenantry.Options{Selector: f.tenants.Selector, Resync: 20 * time.Millisecond})
	require.NoError(t, err)
	return f
}

func (f *fixture) run(t *testing.T) {
	done := make(chan error, 1)
	go func() { done <- f.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	clustertest.Receive(t, "readiness", f.Ready())
}

func entriesOf(t *testing.T, c *cache, namespace string) (entries *tenantcache.Entries[string, int]) {
	t.Helper()
	clustertest.EventuallyNoError(t, func() (err error) {
		entries, err = c.For(namespace)
		return err
	})
	return entries
}

func TestLeavingDropsTheTenantAndRefusesLateWritesEvenAfterItRejoins(t *testing.T) {
	f := newFixture(t)
	type drop struct {
		tenant  string
		reason  tenantry.Reason
		entries map[string]int
	}
	drops := make(chan drop, 3)
	c, err := tenantcache.New(f.Manager, options{
		OnDrop: func(_ context.Context, t tenantry.Tenant, reason tenantry.Reason, left iter.Seq2[string, int]) {
			drops <- drop{t.Name, reason, maps.Collect(left)}
		},
	})
	require.NoError(t, err)
	f.run(t)
	old, other := entriesOf(t, c, f.a), entriesOf(t, c, f.b)
	require.NoError(t, old.Put("k", 1))
	require.NoError(t, other.Put("k", 2))

	f.tenants.Unlabel(t, f.a)
	assert.Equal(t, drop{f.a, tenantry.Deselected, map[string]int{"k": 1}}, clustertest.Receive(t, "the drop", drops))
	_, err = c.For(f.a)
	assert.ErrorIs(t, err, tenantry.ErrNotTenant)
	assert.ErrorIs(t, old.Put("late", 3), tenantry.ErrNotTenant)
	assert.Equal(t, map[string]int{"k": 2}, maps.Collect(other.All()))

	f.tenants.Label(t, f.a)
	fresh := entriesOf(t, c, f.a)
	assert.ErrorIs(t, old.Put("later", 4), tenantry.ErrNotTenant)
	require.NoError(t, fresh.Put("new", 5))
	assert.Equal(t, map[string]int{"new": 5}, maps.Collect(fresh.All()))
	assert.Zero(t, old.Len())
}

func TestSubscribersCanUseTheCacheFromAddToRemove(t *testing.T) {
	f := newFixture(t)
	var c *cache
	seen := make(chan int, 2)
	require.NoError(t, f.Subscribe(tenantry.Subscriber{
		Name: "user",
		Add: func(_ context.Context, tenant tenantry.Tenant) error {
			entries, err := c.For(tenant.Name)
			if !assert.NoError(t, err) {
				return err
			}
			return entries.Put("k", 7)
		},
		Remove: func(_ context.Context, tenant tenantry.Tenant, _ tenantry.Reason) error {
			var value int
			if entries, err := c.For(tenant.Name); assert.NoError(t, err) {
				value, _ = entries.Get("k")
			}
			seen <- value
			return nil
		},
	}))
	c, err := tenantcache.New(f.Manager, options{})
	require.NoError(t, err)
	f.run(t)
	f.tenants.Unlabel(t, f.a)
	assert.Equal(t, 7, clustertest.Receive(t, "Remove", seen))
}

func TestIdleEntriesExpireUnderNoLockAndWithNoRequest(t *testing.T) {
	f := newFixture(t)
	f.run(t)
	var c atomic.Pointer[cache]
	var healed atomic.Bool
	expired := make(chan int, 1)
	made, err := tenantcache.New(f.Manager, options{
		MaxIdle: 30 * time.Millisecond,
		OnExpire: func(_ context.Context, tenant tenantry.Tenant, key string, value int) error {
			entries, err := c.Load().For(tenant.Name)
			if err != nil {
				return err
			}
			_, still := entries.Delete(key) // takes the tenant's write lock
			assert.False(t, still)
			if !healed.Load() {
				return errors.New("busy")
			}
			expired <- value
			return nil
		},
	})
	require.NoError(t, err)
	c.Store(made)
	before := f.requests.Load()
	require.Positive(t, before)

	require.NoError(t, entriesOf(t, made, f.a).Put("k", 1))
	degraded := func() bool { return f.Snapshot()[0].Degraded }
	clustertest.EventuallyEqual(t, true, degraded)
	assert.True(t, f.Active(f.a))
	healed.Store(true)
	assert.Equal(t, 1, clustertest.Receive(t, "the expiry", expired))
	clustertest.EventuallyEqual(t, false, degraded)
	assert.Equal(t, before, f.requests.Load())
}

func TestBadOptionsAreRefused(t *testing.T) {
	manager, err := tenantry.New(&rest.Config{Host: "https://127.0.0.1:1"}, tenantry.Options{Namespaces: []string{"a"}})
	require.NoError(t, err)
	_, err = tenantcache.New(manager, options{MaxIdle: -time.Second})
	assert.ErrorContains(t, err, "MaxIdle is -1s")
	_, err = tenantcache.New(manager, options{OnExpire: func(context.Context, tenantry.Tenant, string, int) error { return nil }})
	assert.ErrorContains(t, err, "needs MaxIdle")
	_, err = tenantcache.New(manager, options{})
	require.NoError(t, err)
	_, err = tenantcache.New(manager, options{})
	assert.ErrorContains(t, err, "already in use")
}
