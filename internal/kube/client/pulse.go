package client

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tenantry/tenantry/dispatch"
)

const (
	// After this much silence the server is asked whether it is there; sooner if a request waits for its answer.
	quietIdle, quietWaiting = 5 * time.Second, 2 * time.Second
	// briefOutage is too short to stop every API server, restore etcd and start them again.
	briefOutage = 10 * time.Second
)

// pulse knows when the server was last heard from. A watch cannot tell a quiet resource from a
// frozen server, or from a front that holds it open while all behind it is replaced.
type pulse struct {
	start     sync.Once
	born      time.Time
	heard     atomic.Int64 // since born; 0 until the first watch
	waiting   atomic.Int32 // requests without an answer
	onRestart atomic.Pointer[func()]
}

// Heard notes that the server has sent something good.
func (c *Client) Heard() {
	p := &c.pulse
	if p.heard.Load() == 0 {
		return
	}
	now := time.Since(p.born)
	if before := p.heard.Swap(int64(now) + 1); now-time.Duration(before) >= briefOutage {
		c.prober.mu.Lock()
		c.prober.restarts++
		c.prober.mu.Unlock()
		(*p.onRestart.Load())()
	}
}

// Follow keeps in touch with the server until Close, and calls onRestart whenever it may have
// restarted unseen. Only the first call counts.
func (c *Client) Follow(onRestart func()) {
	p := &c.pulse
	p.start.Do(func() {
		p.born = time.Now()
		p.onRestart.Store(&onRestart)
		p.heard.Store(1)
		c.prober.mu.Lock()
		defer c.prober.mu.Unlock()
		if c.ctx.Err() == nil {
			c.prober.running.Go(c.keepInTouch)
		}
	})
}

func (c *Client) keepInTouch() {
	p := &c.pulse
	for asked := time.Duration(0); dispatch.Sleep(c.ctx, time.Second); {
		quiet := time.Since(p.born) - max(time.Duration(p.heard.Load()), asked)
		if quiet >= quietIdle || quiet >= quietWaiting && p.waiting.Load() > 0 {
			_ = c.ask("/api") // what it finds shows in when the server was last heard
			asked = time.Since(p.born)
		}
	}
}

// ask sends a probe. If nothing at all arrives until it times out, its connection is
// closed, so that the next requests can reach another server.
func (c *Client) ask(path string) error {
	ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
	defer cancel()
	var used atomic.Pointer[net.Conn]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { used.Store(&info.Conn) }})
	before := c.pulse.heard.Load()
	_, err := c.Do(ctx, Request{Path: path, Accept: "*/*"})
	if conn := used.Load(); conn != nil && err != nil && ctx.Err() == context.DeadlineExceeded && c.pulse.heard.Load() == before {
		_ = (*conn).Close()
	}
	return err
}

// pinged has HTTP/2 test each silent connection of a new transport. By default that takes 45 s, which outlasts a Lease.
func pinged(rt http.RoundTripper) http.RoundTripper {
	if t := innermost(rt); t != nil {
		t.HTTP2 = &http.HTTP2Config{SendPingTimeout: quietWaiting, PingTimeout: probeTimeout}
	}
	return rt
}

// innermost returns nil if the transport is not one of net/http.
func innermost(rt http.RoundTripper) *http.Transport {
	for {
		wrapper, wraps := rt.(utilnet.RoundTripperWrapper)
		if !wraps {
			t, _ := rt.(*http.Transport)
			return t
		}
		rt = wrapper.WrappedRoundTripper()
	}
}
