package tenantry_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A balancer dials for a client. It can leave the open connections silent, as when their server freezes or its host is lost.
type balancer struct {
	mu    sync.Mutex
	conns []*frozenConn
}

type frozenConn struct {
	net.Conn
	frozen atomic.Bool
	closed chan struct{}
	close  func()
}

func (b *balancer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &frozenConn{Conn: conn, closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns = append(b.conns, c)
	return c, nil
}

func (b *balancer) freeze() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.conns {
		c.frozen.Store(true)
	}
}

func (c *frozenConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.frozen.Load() {
		<-c.closed
		return 0, io.ErrClosedPipe
	}
	return n, err
}

func (c *frozenConn) Write(p []byte) (int, error) {
	if c.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *frozenConn) Close() error {
	c.close()
	return c.Conn.Close()
}

func TestAFrozenServerIsLeftBeforeALeaseIsLost(t *testing.T) {
	t.Parallel()
	for name, borrowed := range map[string]bool{"on our connections": false, "on a borrowed transport": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, front := newFixture(t, clustertest.Shared(t), readNamespaces, readConfigMaps), &balancer{}
			tenant, home := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
			f.user.Grant(t, home, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
			if f.user.Config.Dial = front.dial; borrowed {
				transport, err := rest.TransportFor(f.user.Config)
				require.NoError(t, err)
				t.Cleanup((&http.Client{Transport: transport}).CloseIdleConnections)
				t.Cleanup(func() {
					for _, c := range front.conns {
						_ = c.Close()
					}
				})
				f.user.Config = &rest.Config{Host: f.user.Config.Host, Transport: transport}
			}
			f = f.manage(tenantry.Options{Shards: 2, Coordination: &tenantry.Coordination{Namespace: home}})
			var removes atomic.Int32
			require.NoError(t, f.Subscribe(tenantry.Subscriber{
				Name: "work", Add: func(context.Context, tenantry.Tenant) error { return nil },
				Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { removes.Add(1); return nil },
			}))
			view := f.configMaps(tenantry.ScopeCluster)
			f.start()
			f.awaitPhase(tenantry.PhaseActive, tenant)

			front.freeze()
			frozen := time.Now()
			f.putConfigMap(tenant, "meanwhile")
			clustertest.Eventually(t, "the view is fresh", func() bool { return slices.Contains(names(t, view, tenant), "meanwhile") })
			t.Log("work resumed after", time.Since(frozen))
			clustertest.Eventually(t, "the Lease would have been given up", func() bool { return time.Since(frozen) > 11*time.Second })
			assert.Zero(t, removes.Load())
		})
	}
}

func TestSlowEtcdIsRestoredBehindASilentConnection(t *testing.T) {
	t.Parallel()
	env, front := clustertest.Own(t), &balancer{}
	f := newFixture(t, env, readNamespaces, readConfigMaps)
	f.user.Config.Dial = front.dial
	f = f.manage(tenantry.Options{})
	tenant := f.tenants.Create(t, 1)[0]
	f.putConfigMap(tenant, "saved")
	restore, err := env.Cluster.Backup(t.Context())
	require.NoError(t, err)
	view := f.configMaps(tenantry.ScopeCluster)
	f.start()
	f.tenants.CreateOthers(t, 30)
	f.putConfigMap(tenant, "lost")
	clustertest.EventuallyEqual(t, []string{"lost", "saved"}, func() []string { return names(t, view, tenant) })

	front.freeze()
	require.NoError(t, restore(t.Context()))
	joiner := f.tenants.Create(t, 1)[0]
	clustertest.EventuallyEqual(t, []string{"saved"}, func() []string { return names(t, view, tenant) })
	f.awaitPhase(tenantry.PhaseActive, joiner)
}
