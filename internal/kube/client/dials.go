package client

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	// followFor bounds the wait for another request's connection, so that a dial that hangs holds up no other.
	followFor = 250 * time.Millisecond
	// shareWithin is how long it may take to arrive once that request is answered: net/http
	// hands a new connection to the request that dialled it first, and to the others later.
	shareWithin = 20 * time.Millisecond
)

var errServed = errors.New("the request has found another connection")

// dials makes the requests that find every HTTP/2 connection full share one new one.
// net/http would complete a TLS handshake for each, and then close all but the first.
type dials struct {
	multiplexed atomic.Bool // the server has answered in HTTP/2
	leader      atomic.Pointer[attempt]
}

// An attempt is one request's need of a connection.
type attempt struct {
	connected chan struct{} // signalled each time that it gets one
	over      chan struct{}
}

type attemptKey struct{}

func (d *dials) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	a := &attempt{connected: make(chan struct{}, 1), over: make(chan struct{})}
	defer close(a.over)
	defer d.leader.CompareAndSwap(a, nil)
	ctx := httptrace.WithClientTrace(context.WithValue(req.Context(), attemptKey{}, a), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) {
			select {
			case a.connected <- struct{}{}:
			default:
			}
		},
	})
	resp, err := next.RoundTrip(req.WithContext(ctx))
	if err == nil {
		d.multiplexed.Store(resp.ProtoMajor == 2)
	}
	return resp, err
}

// admit returns nil when a dial may go ahead. ctx has the values of its request's.
func (d *dials) admit(ctx context.Context) error {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if !ok || !d.multiplexed.Load() {
		return nil
	}
	leads := d.leader.CompareAndSwap(nil, a)
	if leads {
		return nil
	}
	leader := d.leader.Load()
	if leader == nil || leader == a {
		return nil
	}
	select {
	case <-a.connected: // one that has failed it since
	default:
	}
	patience := time.NewTimer(followFor)
	defer patience.Stop()
	for over := leader.over; ; over = nil {
		select {
		case <-a.connected:
			return errServed
		case <-a.over:
			return errServed
		case <-ctx.Done():
			return ctx.Err()
		case <-over:
			d.leader.CompareAndSwap(leader, nil) // its dial may have begun after its request ended
			patience.Reset(shareWithin)
		case <-patience.C:
			return nil
		}
	}
}
