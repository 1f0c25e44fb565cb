// Package simapi is a simulated API server for tests and benchmarks. It serves
// discovery, /readyz, LIST, WATCH and single objects, and lets a test decide when
// and whether each answer arrives.
//
// It opens no socket, starts no goroutine and blocks only on channels, so it works
// inside testing/synctest. It has no patches, pages or streaming lists, and its
// field selectors know only metadata.name and metadata.namespace.
package simapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

var (
	errRefused = errors.New("simapi: connection refused")
	errReset   = errors.New("simapi: connection reset")
)

// Options configures a Server. Its zero value works.
type Options struct {
	// OpaqueVersions makes resourceVersions that are not numbers, as an aggregated API may.
	OpaqueVersions bool
	// StaleCache answers a LIST at resourceVersion 0 from the time when the server was empty.
	StaleCache bool
	// Kinds are served beside the standard ones.
	Kinds []Kind
}

// Server is an http.RoundTripper that is safe for concurrent use.
type Server struct {
	options Options
	kinds   []Kind
	tables  map[schema.GroupVersionKind]*table

	mu      sync.Mutex // guards all below, and the tables, lists and watches
	version uint64
	state   state
	rules   []*rule
	held    []*List
}

// New returns an empty server that is up.
func New(o Options) *Server {
	s := &Server{options: o, tables: map[schema.GroupVersionKind]*table{}, version: 1}
	for _, k := range slices.Concat(standard, o.Kinds) {
		if s.tables[k.GVK] == nil {
			s.kinds = append(s.kinds, k)
			s.tables[k.GVK] = &table{kind: k, objects: map[string]map[string]*record{}, watches: map[string][]*Watch{}}
		}
	}
	return s
}

// Config returns a config whose requests reach the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://simapi.invalid", Transport: s}
}

// Verb is what a request asks for.
type Verb string

// The verbs.
const (
	VerbGet    Verb = "get" // discovery and /readyz
	VerbList   Verb = "list"
	VerbWatch  Verb = "watch"
	VerbObject Verb = "object" // get, create, update or delete
)

// Request describes a request.
type Request struct {
	Verb      Verb
	Path      string
	Kind      Kind   // zero for VerbGet
	Namespace string // empty if cluster-wide
	Name      string
	Cached    bool // a LIST at resourceVersion 0
	Time      time.Time
}

// query is a parsed LIST or WATCH.
type query struct {
	Request
	codec  codec
	labels labels.Selector
	fields fields.Selector
}

func (q *query) matches(r *record) bool {
	return r != nil && (q.Namespace == "" || q.Namespace == r.namespace) && q.labels.Matches(r.labels) &&
		(q.fields.Empty() || q.fields.Matches(fields.Set{"metadata.name": r.name, "metadata.namespace": r.namespace}))
}

func (s *Server) describe(req *http.Request) Request {
	r := Request{Verb: VerbGet, Path: req.URL.Path, Cached: req.URL.RawQuery == "resourceVersion=0", Time: time.Now()}
	for _, k := range s.kinds {
		path, inGroup := strings.CutPrefix(r.Path, k.groupPath()+"/")
		if !inGroup {
			continue
		}
		segments, namespace := strings.Split(path, "/"), ""
		if k.Namespaced && len(segments) > 2 && segments[0] == "namespaces" {
			namespace, segments = segments[1], segments[2:]
		}
		if segments[0] != k.Resource || len(segments) > 2 {
			continue
		}
		switch r.Kind, r.Namespace = k, namespace; {
		case len(segments) == 2:
			r.Verb, r.Name = VerbObject, segments[1]
		case req.Method != http.MethodGet:
			r.Verb = VerbObject
		case req.URL.Query().Get("watch") == "true":
			r.Verb = VerbWatch
		default:
			r.Verb = VerbList
		}
	}
	return r
}

// RoundTrip answers one request.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	r := s.describe(req)
	verdict := s.judge(r)
	switch {
	case verdict.state == down:
		return nil, errRefused
	case verdict.state == starting && r.Path == "/readyz":
		return Failure{Code: http.StatusInternalServerError}.response(), nil
	case verdict.state == starting:
		return Failure{Code: http.StatusForbidden}.response(), nil
	case verdict.failure.Code != 0:
		return verdict.failure.response(), nil
	case r.Verb == VerbObject:
		return s.object(req, r), nil
	case req.Method != http.MethodGet:
		return Failure{Code: http.StatusMethodNotAllowed}.response(), nil
	case r.Verb == VerbGet:
		return s.get(r.Path), nil
	}
	params := req.URL.Query()
	q := &query{Request: r, codec: negotiate(r.Kind, req.Header.Get("Accept"))}
	var badLabels, badFields error
	q.labels, badLabels = labels.Parse(params.Get("labelSelector"))
	q.fields, badFields = fields.ParseSelector(params.Get("fieldSelector"))
	switch {
	case badLabels != nil || badFields != nil || params.Has("sendInitialEvents"):
		return Failure{Code: http.StatusBadRequest}.response(), nil
	case r.Verb == VerbWatch:
		return s.watch(req.Context(), q, params, verdict.hold)
	}
	return s.list(req.Context(), q, verdict.hold)
}

func (s *Server) get(path string) *http.Response {
	if path == "/readyz" || path == "/api" {
		return respond(http.StatusOK, "text/plain", []byte("ok"))
	}
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}}
	for _, k := range s.kinds {
		if k.groupPath() == path {
			list.GroupVersion = k.GVK.GroupVersion().String()
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: k.Resource, Kind: k.GVK.Kind, Namespaced: k.Namespaced, Verbs: metav1.Verbs{"get", "list", "watch", "create", "update", "delete"},
			})
		}
	}
	if len(list.APIResources) == 0 {
		return Failure{Code: http.StatusNotFound}.response()
	}
	return respond(http.StatusOK, runtime.ContentTypeJSON, must(json.Marshal(list)))
}

func respond(code int, contentType string, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {contentType}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: -1,
	}
}

// Failure is an error response.
type Failure struct {
	Code       int
	RetryAfter int // seconds; zero for none
}

func (f Failure) status() *metav1.Status {
	status := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure,
		Code: int32(f.Code), Message: fmt.Sprintf("simulated %d %s", f.Code, http.StatusText(f.Code)),
	}
	if f.Code == http.StatusGone {
		status.Reason = metav1.StatusReasonExpired
	}
	return status
}

func (f Failure) response() *http.Response {
	resp := respond(f.Code, runtime.ContentTypeJSON, must(json.Marshal(f.status())))
	if f.RetryAfter > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(f.RetryAfter))
	}
	return resp
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}
