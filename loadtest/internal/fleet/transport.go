package fleet

import (
	"context"
	"net/http"
	"strings"
	"time"
)

type recorder struct {
	server *server
	next   http.RoundTripper
}

func (s *server) record(next http.RoundTripper) http.RoundTripper { return recorder{s, next} }

func (r recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	e := Event{Method: req.Method}
	if _, rest, ok := strings.Cut(req.URL.Path, "/namespaces/"); ok {
		segments := append(strings.Split(rest, "/"), "", "")
		e.Tenant, e.Resource, e.Name = segments[0], segments[1], segments[2]
	}
	if req.Method == http.MethodGet && e.Resource != "leases" {
		return r.next.RoundTrip(req)
	}
	if e.Resource == "pods" && r.server.stale(e.Tenant) {
		e.Kind = Held
		r.server.emit(e)
		<-r.server.resumed.Done()
		// Bytes in a socket's buffer are past the reach of a cancelled context.
		req, e.Late = req.WithContext(context.WithoutCancel(req.Context())), true
	}
	e.Kind, e.At = Requested, time.Now()
	resp, err := r.next.RoundTrip(req)
	if err == nil {
		e.Status = resp.StatusCode
	}
	r.server.emit(e)
	return resp, err
}
