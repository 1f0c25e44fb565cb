// Package apirecord records what a client asks of the API server. It sits in the
// transport, so tests and load tests need not trust the client's own metrics.
package apirecord

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// A Recorder keeps the requests of every client made from the configs that it wraps.
// The zero value is ready for use.
type Recorder struct {
	mu        sync.Mutex // guards the fields below and the entries' Status
	requests  []*Request
	watches   map[*Request]struct{} // accepted and not yet ended
	loads     int
	peakLoads int
}

// Wrap returns a copy of config whose requests are recorded.
func (r *Recorder) Wrap(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &transport{recorder: r, next: next} })
	return config
}

// Requests returns, oldest first, the requests since the last Reset that pass every filter.
func (r *Recorder) Requests(filters ...func(Request) bool) []Request {
	r.mu.Lock()
	all := make([]Request, len(r.requests))
	for i, request := range r.requests {
		all[i] = *request
	}
	r.mu.Unlock()
	return keep(all, filters)
}

// Count returns how many requests Requests would.
func (r *Recorder) Count(filters ...func(Request) bool) int { return len(r.Requests(filters...)) }

// OpenWatches returns how many of the watches that are open now pass every filter.
func (r *Recorder) OpenWatches(filters ...func(Request) bool) int {
	r.mu.Lock()
	open := make([]Request, 0, len(r.watches))
	for request := range r.watches {
		open = append(open, *request)
	}
	r.mu.Unlock()
	return len(keep(open, filters))
}

// PeakLoads returns the most loads that were in flight at once since the last Reset.
// A LIST lasts until its body ends, and a streaming list until its closing bookmark.
func (r *Recorder) PeakLoads() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peakLoads
}

// Reset forgets the requests so far and the peak. Open watches still count as open.
func (r *Recorder) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests, r.peakLoads = nil, r.loads
}

func keep(requests []Request, filters []func(Request) bool) []Request {
	for _, filter := range filters {
		requests = slices.DeleteFunc(requests, func(r Request) bool { return !filter(r) })
	}
	return requests
}

func (r *Recorder) begin(request *Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request)
	if request.IsLoad() {
		r.loads++
		r.peakLoads = max(r.peakLoads, r.loads)
	}
}

func (r *Recorder) answered(request *Request, status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request.Status = status
	if request.Verb == "watch" && status == http.StatusOK {
		if r.watches == nil {
			r.watches = map[*Request]struct{}{}
		}
		r.watches[request] = struct{}{}
	}
}

// An exchange follows one request to the end of its response body.
type exchange struct {
	recorder *Recorder
	request  *Request
	loadOnce sync.Once

	body      io.ReadCloser
	searching bool   // for the bookmark that ends a streaming list; only Read uses it
	overlap   []byte // the last bytes read, in case the bookmark spans two reads
}

func (e *exchange) endLoad() {
	if !e.request.IsLoad() {
		return
	}
	e.loadOnce.Do(func() {
		e.recorder.mu.Lock()
		defer e.recorder.mu.Unlock()
		e.recorder.loads--
	})
}

func (e *exchange) end() {
	e.endLoad()
	e.recorder.mu.Lock()
	defer e.recorder.mu.Unlock()
	delete(e.recorder.watches, e.request)
}

// endOfList is spelled the same in JSON, protobuf and CBOR, so finding it needs no decoder.
var endOfList = []byte(metav1.InitialEventsAnnotationKey)

func (e *exchange) Read(p []byte) (int, error) {
	n, err := e.body.Read(p)
	if e.searching && e.findEndOfList(p[:n]) {
		e.searching, e.overlap = false, nil
		e.endLoad()
	}
	if err != nil {
		e.end()
	}
	return n, err
}

func (e *exchange) findEndOfList(chunk []byte) bool {
	size := len(endOfList)
	e.overlap = append(e.overlap, chunk[:min(len(chunk), size)]...)
	if bytes.Contains(e.overlap, endOfList) || bytes.Contains(chunk, endOfList) {
		return true
	}
	last := e.overlap
	if len(chunk) > size {
		last = chunk
	}
	e.overlap = append(e.overlap[:0], last[max(0, len(last)-size):]...)
	return false
}

func (e *exchange) Close() error {
	e.end()
	return e.body.Close()
}

type transport struct {
	recorder *Recorder
	next     http.RoundTripper
}

func (t *transport) RoundTrip(httpRequest *http.Request) (*http.Response, error) {
	request := describe(httpRequest)
	e := &exchange{recorder: t.recorder, request: &request, searching: request.Streaming}
	t.recorder.begin(e.request)
	response, err := t.next.RoundTrip(httpRequest)
	if err != nil {
		e.end()
		return nil, err
	}
	t.recorder.answered(e.request, response.StatusCode)
	e.body, response.Body = response.Body, e
	return response, nil
}

// WrappedRoundTripper lets client-go reach the connections, to close the idle ones.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }
