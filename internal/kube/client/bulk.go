package client

import (
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// bulkPause is how long bulk requests use the shared connection after trouble with their own.
const bulkPause = time.Minute

// bulk gives large responses HTTP/1.1 connections of their own. HTTP/2 would pass each
// frame between goroutines, acknowledge it, and buffer up to 4 MiB a stream. It is only
// ever a saving: what works on the shared connection must not fail for want of a new one.
type bulk struct {
	transport   func() (http.RoundTripper, error) // nil if the config has chosen its own transport or protocol
	pausedUntil atomic.Pointer[time.Time]
}

// roundTrip reports whether it sent req, which has no body. If not, the caller does.
func (b *bulk) roundTrip(req *http.Request) (resp *http.Response, sent bool, err error) {
	if until := b.pausedUntil.Load(); b.transport == nil || until != nil && time.Now().Before(*until) {
		return nil, false, nil
	}
	next, err := b.transport()
	if err != nil {
		return nil, false, nil //nolint:nilerr // the shared transport has read the same files
	}
	var handshakeFailed atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { handshakeFailed.Store(err != nil) },
	}))
	req.Close = true // an idle connection would keep two goroutines
	resp, err = next.RoundTrip(req)
	unsent := err != nil && handshakeFailed.Load()
	// A new connection may reach a server that is starting, while the prober vouches for another.
	if unsent || err == nil && IsRefusal(resp.StatusCode) {
		b.pausedUntil.Store(new(time.Now().Add(bulkPause)))
	}
	return resp, !unsent, err
}
