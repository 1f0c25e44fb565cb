// Package faults is a transport that goes between a client and a real API
// server and breaks things on request, for tests and load tests.
package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/dispatch"
)

// ErrCut is the error of a connection that was cut.
var ErrCut = errors.New("connection reset by the fault injector")

// Fault answers a request in place of the transport, which it may still use.
type Fault func(req *http.Request, next http.RoundTripper) (*http.Response, error)

// Match selects requests.
type Match func(*http.Request) bool

// Injector applies faults to the clients that it wraps. Its zero value applies none.
type Injector struct {
	injected atomic.Int64

	mu      sync.Mutex // guards rules and watches
	rules   []*rule
	watches map[*watchBody]struct{}
}

type rule struct {
	fault   Fault
	matches []Match
}

func all(req *http.Request, matches []Match) bool {
	return !slices.ContainsFunc(matches, func(m Match) bool { return !m(req) })
}

// Wrap returns a copy of config whose requests pass through the injector.
func (i *Injector) Wrap(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{i, next} })
	return config
}

// Inject applies a fault to the requests that pass every match, until heal is
// called. The earliest rule that matches wins.
func (i *Injector) Inject(fault Fault, matches ...Match) (heal func()) {
	r := &rule{fault, matches}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.rules = append(i.rules, r)
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.rules = slices.DeleteFunc(slices.Clone(i.rules), func(other *rule) bool { return other == r })
	}
}

// Injected counts the requests that met a fault.
func (i *Injector) Injected() int { return int(i.injected.Load()) }

// CutWatches breaks the open watches that pass every match.
func (i *Injector) CutWatches(matches ...Match) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for w := range i.watches {
		if all(w.request, matches) {
			w.cancel(ErrCut)
		}
	}
}

type transport struct {
	injector *Injector
	next     http.RoundTripper
}

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	i := t.injector
	i.mu.Lock()
	rules := i.rules
	i.mu.Unlock()
	send := t.next.RoundTrip
	if at := slices.IndexFunc(rules, func(r *rule) bool { return all(req, r.matches) }); at >= 0 {
		i.injected.Add(1)
		send = func(req *http.Request) (*http.Response, error) { return rules[at].fault(req, t.next) }
	}
	if !Watches(req) {
		return send(req)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	w := &watchBody{injector: i, request: req.WithContext(ctx), cancel: cancel}
	i.mu.Lock()
	if i.watches == nil {
		i.watches = map[*watchBody]struct{}{}
	}
	i.watches[w] = struct{}{}
	i.mu.Unlock()
	resp, err := send(w.request)
	if err != nil {
		w.forget()
		return nil, err
	}
	w.body, resp.Body = resp.Body, w
	return resp, nil
}

type watchBody struct {
	injector *Injector
	request  *http.Request
	cancel   context.CancelCauseFunc
	body     io.ReadCloser
}

func (w *watchBody) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	if cause := context.Cause(w.request.Context()); cause != nil {
		return 0, cause
	}
	return n, err
}

func (w *watchBody) Close() error {
	defer w.forget()
	return w.body.Close()
}

func (w *watchBody) forget() {
	w.cancel(nil)
	w.injector.mu.Lock()
	defer w.injector.mu.Unlock()
	delete(w.injector.watches, w)
}

// Watches matches WATCH requests.
func Watches(req *http.Request) bool { return req.URL.Query().Get("watch") == "true" }

// Reads matches the LISTs and GETs.
func Reads(req *http.Request) bool { return req.Method == http.MethodGet && !Watches(req) }

// Path matches requests whose path contains text.
func Path(text string) Match {
	return func(req *http.Request) bool { return strings.Contains(req.URL.Path, text) }
}

// First matches the first n requests that reach it. Put it last.
func First(n int) Match {
	var seen atomic.Int64
	return func(*http.Request) bool { return seen.Add(1) <= int64(n) }
}

// Share matches that share of the requests, at random.
func Share(share float64) Match {
	return func(*http.Request) bool { return rand.Float64() < share }
}

func discard(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close() // a RoundTripper must
	}
}

// Status answers with an HTTP status. A 429 asks for a pause of one second.
func Status(code int) Fault {
	return func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		discard(req)
		header := http.Header{"Content-Type": {"application/json"}}
		if code == http.StatusTooManyRequests {
			header.Set("Retry-After", "1")
		}
		body := fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":"injected %d"}`,
			code, strings.ReplaceAll(http.StatusText(code), " ", ""), code)
		return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body)), Request: req}, nil
	}
}

// Cut fails the request before the server sees it.
func Cut(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
	discard(req)
	return nil, ErrCut
}

// CutReply lets the server act on the request, and breaks its answer after n bytes.
func CutReply(n int64) Fault {
	return truncate(n, func(context.Context) error { return ErrCut })
}

// Stall passes n bytes of the answer, then nothing until the client gives up.
func Stall(n int64) Fault {
	return truncate(n, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

func truncate(n int64, then func(context.Context) error) Fault {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil {
			end := readerFunc(func() error { return then(req.Context()) })
			resp.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(resp.Body, n), end), resp.Body}
		}
		return resp, err
	}
}

type readerFunc func() error

func (f readerFunc) Read([]byte) (int, error) { return 0, f() }

// Delay sends the request late.
func Delay(d time.Duration) Fault {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		dispatch.Sleep(req.Context(), d)
		return next.RoundTrip(req)
	}
}

// Hold sends the request once release is closed.
func Hold(release <-chan struct{}) Fault {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		select {
		case <-release:
		case <-req.Context().Done():
		}
		return next.RoundTrip(req)
	}
}

// OneOf applies one of the faults to each request, at random.
func OneOf(faults ...Fault) Fault {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		return faults[rand.IntN(len(faults))](req, next)
	}
}
