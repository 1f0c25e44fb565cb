// Package client is a manager's connection to the API server: transports that
// it owns and can close, raw requests, resource discovery, and the outage prober.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenantry/tenantry/internal/kube/h2watch"
)

var errClosed = errors.New("the manager has stopped")

// Client is an http.RoundTripper that authenticates and counts every request.
type Client struct {
	config  *rest.Config
	base    *url.URL
	limiter flowcontrol.RateLimiter // nil unless the user asked for one
	unpaced bool                    // lists do not wait for the limiter
	dialer  *connrotation.Dialer
	count   func(verb, code string)

	transport func() (http.RoundTripper, error)

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	bulk      bulk
	idle      *h2watch.Transport
	dials     dials
	prober    prober
	pulse     pulse
	discovery discovery
}

// New returns a client for config. It does no I/O until the first request.
func New(config *rest.Config, count func(verb, code string)) (*Client, error) {
	config = rest.CopyConfig(config)
	// Compression costs memory per open stream, and more CPU than it saves in a cluster.
	config.DisableCompression = true
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("bad API server address: %w", err)
	}
	c := &Client{config: config, base: base, count: count, limiter: config.RateLimiter, idle: h2watch.New(quietWaiting, probeTimeout)}
	if c.limiter == nil && config.QPS > 0 {
		c.limiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, max(config.Burst, rest.DefaultBurst))
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	c.dialer = connrotation.NewDialer(dial)
	config.Dial = c.dial
	c.transport = sync.OnceValues(func() (http.RoundTripper, error) { return c.newTransport(config.NextProtos) })
	if config.Transport == nil && len(config.NextProtos) == 0 {
		c.bulk.transport = sync.OnceValues(func() (http.RoundTripper, error) { return c.newTransport([]string{"http/1.1"}) })
	}
	return c, nil
}

// ExemptLists leaves the pace of lists to the load gate, whatever the config's QPS. A
// RateLimiter is still obeyed. It comes before the first request.
func (c *Client) ExemptLists() { c.unpaced = c.config.RateLimiter == nil }

// dial ties connections to the client: net/http goes on dialling after the
// request that asked for it has been cancelled.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	if err := c.dials.admit(ctx); err != nil {
		return nil, err
	}
	conn, err := c.dialer.DialContext(ctx, network, address)
	if err == nil && c.ctx.Err() != nil {
		return nil, errors.Join(errClosed, conn.Close())
	}
	return conn, err
}

func (c *Client) certificateOnDisk() bool {
	t := c.config.TLSClientConfig
	return t.CertFile != "" && t.KeyFile != "" && len(t.CertData) == 0 && len(t.KeyData) == 0
}

func (c *Client) newTransport(protocols []string) (http.RoundTripper, error) {
	config, err := c.config.TransportConfig()
	if err != nil {
		return nil, err
	}
	config.TLS.NextProtos = protocols
	if config.Transport == nil {
		aside := func(next http.RoundTripper) http.RoundTripper { return idleAside{next, c.idle} }
		config.WrapTransport = transport.Wrappers(pinged, aside, config.WrapTransport)
	}
	if c.certificateOnDisk() {
		// client-go would follow the files with a goroutine that cannot be stopped.
		// Reading them at each handshake, and redialling after a 401, does the same.
		config.TLS.CertFile, config.TLS.KeyFile = "", ""
		config.TLS.GetCertHolder = &transport.GetCertHolder{GetCert: func() (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(c.config.CertFile, c.config.KeyFile)
			return &pair, err
		}}
		if _, err := config.TLS.GetCertHolder.GetCert(); err != nil {
			return nil, err
		}
	}
	return transport.New(config)
}

// Check reports credentials and certificates that cannot be read.
func (c *Client) Check() error {
	if _, err := c.transport(); err != nil {
		return fmt.Errorf("cannot set up the connection to %s: %w", c.base.Host, err)
	}
	return nil
}

// RESTConfig returns a config whose clients send their requests through c.
func (c *Client) RESTConfig() *rest.Config {
	return &rest.Config{Host: c.base.String(), Transport: c, QPS: -1, UserAgent: c.config.UserAgent}
}

// RoundTrip sends one request.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) { return c.send(req, false) }

func (c *Client) send(req *http.Request, large bool) (*http.Response, error) {
	next, err := c.transport()
	verb, resource := describe(req.Method, strings.TrimPrefix(req.URL.Path, strings.TrimSuffix(c.base.Path, "/")), req.URL.RawQuery)
	switch {
	case err != nil:
	case c.ctx.Err() != nil:
		err = errClosed
	case c.unpaced && verb == "list":
	case c.limiter != nil && verb != "watch" && resource != "leases" && resource != "":
		// A renewal that waited behind a burst of other requests would cost a shard.
		err = c.limiter.Wait(req.Context())
	}
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // a RoundTripper must, even on failure
		}
		return nil, err
	}
	var resp *http.Response
	var sent bool
	c.pulse.waiting.Add(1)
	defer c.pulse.waiting.Add(-1)
	if large {
		resp, sent, err = c.bulk.roundTrip(req)
	}
	switch {
	case sent:
	case isIdle(req): // its transport dials one connection at a time
		resp, err = next.RoundTrip(req)
	default:
		resp, err = c.dials.roundTrip(next, req)
	}
	if err != nil {
		if !errors.Is(req.Context().Err(), context.Canceled) {
			c.count(verb, "error")
		}
		return nil, err
	}
	c.count(verb, strconv.Itoa(resp.StatusCode))
	if resp.StatusCode/100 == 2 { // any other may be a front's own
		c.Heard()
	}
	if resp.StatusCode == http.StatusUnauthorized && c.certificateOnDisk() {
		c.dialer.CloseAll()
	}
	return resp, nil
}

// Close ends the prober and every connection. Later requests fail.
func (c *Client) Close() {
	c.prober.mu.Lock()
	c.cancel()
	c.prober.mu.Unlock()
	c.prober.running.Wait()
	c.dialer.CloseAll()
	c.idle.Close()
}

// describe names a request's verb and resource as RBAC does.
func describe(method, path, query string) (verb, resource string) {
	var segments []string
	if rest, ok := strings.CutPrefix(path, "/api/"); ok {
		segments = strings.Split(rest, "/")[1:]
	} else if rest, ok := strings.CutPrefix(path, "/apis/"); ok && strings.Contains(rest, "/") {
		segments = strings.Split(rest, "/")[2:]
	}
	if len(segments) > 2 && segments[0] == "namespaces" && segments[2] != "status" && segments[2] != "finalize" {
		segments = segments[2:]
	}
	if len(segments) > 0 {
		resource = segments[0]
	}
	switch {
	case method == http.MethodPost:
		return "create", resource
	case method == http.MethodPut:
		return "update", resource
	case method != http.MethodGet:
		return strings.ToLower(method), resource
	case strings.Contains(query, "watch=true"):
		return "watch", resource
	case len(segments) == 1:
		return "list", resource
	}
	return "get", resource
}
