package client

import (
	"errors"
	"net/http"

	"github.com/tenantry/tenantry/internal/kube/h2watch"
)

// idleKey marks the context of a [Request] with Idle.
type idleKey struct{}

func isIdle(req *http.Request) bool { return req.Context().Value(idleKey{}) != nil }

// idleAside sends such requests through their own transport, where the way to the server allows that. It
// lies beneath client-go's wrappers, so they have their credentials.
type idleAside struct {
	next    http.RoundTripper
	watches *h2watch.Transport
}

func (t idleAside) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t idleAside) RoundTrip(req *http.Request) (*http.Response, error) {
	if !isIdle(req) {
		return t.next.RoundTrip(req)
	}
	if like := innermost(t.next); like != nil { // it is replaced when the CA's file changes
		if resp, err := t.watches.Send(req, like); !errors.Is(err, h2watch.ErrUnsupported) {
			return resp, err
		}
	}
	return t.next.RoundTrip(req)
}
