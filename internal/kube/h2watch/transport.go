// Package h2watch carries watches over HTTP/2 with no goroutine for each. With net/http an idle watch
// needs two, which with their request come to 15 kB, and each event over 4 kB costs a write to the server.
// It sends only requests without a body. Frames and header compression are those of x/net.
package h2watch

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"
)

// ErrUnsupported means that a request was not sent, and needs another transport.
var ErrUnsupported = errors.New("no direct HTTP/2 connection to the server")

// A Transport keeps each connection for as long as it has a stream.
type Transport struct {
	// A connection gets a ping after pingAfter of silence, and is closed after deadAfter. That also bounds a handshake and a write.
	pingAfter, deadAfter time.Duration
	dialing              chan struct{} // held by the one request that dials
	readers              sync.WaitGroup

	mu          sync.Mutex // guards all below, and the state of connections and bodies; never held during I/O
	conns       []*conn
	unsupported bool
	closed      bool
}

// New returns a transport without connections.
func New(pingAfter, pingTimeout time.Duration) *Transport {
	return &Transport{pingAfter: pingAfter, deadAfter: pingAfter + pingTimeout, dialing: make(chan struct{}, 1)}
}

// Send takes the dialer and the TLS settings from like. The response has a [*Body].
func (t *Transport) Send(req *http.Request, like *http.Transport) (*http.Response, error) {
	if req.URL.Scheme != "https" || like.TLSClientConfig == nil || !slices.Contains(like.TLSClientConfig.NextProtos, http2.NextProtoTLS) {
		return nil, ErrUnsupported
	}
	if like.Proxy != nil {
		if via, err := like.Proxy(req); via != nil || err != nil {
			return nil, ErrUnsupported
		}
	}
	c, err := t.reserve(req.URL.Host)
	if c == nil && err == nil {
		c, err = t.connect(req, like)
	}
	if err != nil {
		return nil, err
	}
	return c.open(req)
}

// reserve books a stream, or returns nil if all connections are full.
func (t *Transport) reserve(host string) (*conn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unsupported {
		return nil, ErrUnsupported
	}
	for _, c := range t.conns {
		if c.host == host && c.booked < c.limit && !c.draining {
			c.booked++
			return c, nil
		}
	}
	return nil, nil
}

// connect books a stream on a new connection, or on one that another request has just made.
func (t *Transport) connect(req *http.Request, like *http.Transport) (*conn, error) {
	select {
	case t.dialing <- struct{}{}:
		defer func() { <-t.dialing }()
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
	if c, err := t.reserve(req.URL.Host); c != nil || err != nil {
		return c, err
	}
	c, err := t.dial(req, like)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsupported = errors.Is(err, ErrUnsupported)
	if err != nil {
		return nil, err
	}
	if t.closed {
		return nil, errors.Join(net.ErrClosed, c.socket.NetConn().Close())
	}
	c.host, c.booked, t.conns = req.URL.Host, 1, append(t.conns, c)
	t.readers.Go(c.read)
	return c, nil
}

func (t *Transport) dial(req *http.Request, like *http.Transport) (*conn, error) {
	address, config := req.URL.Host, like.TLSClientConfig.Clone()
	if req.URL.Port() == "" {
		address = net.JoinHostPort(req.URL.Hostname(), "443")
	}
	if config.ServerName == "" {
		config.ServerName = req.URL.Hostname()
	}
	plain, err := like.DialContext(req.Context(), "tcp", address) // which may wait long for a name server
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(req.Context(), t.deadAfter)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = plain.Close() })
	c, err := t.greet(tls.Client(plain, config))
	if inTime := stop(); !inTime {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return c, nil
}

// Close ends every connection, and waits for their goroutines.
func (t *Transport) Close() {
	t.mu.Lock()
	t.closed = true
	conns := slices.Clone(t.conns)
	t.mu.Unlock()
	for _, c := range conns {
		c.fail(net.ErrClosed)
	}
	t.readers.Wait()
}
