package proxy

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/app/proxy/merge"
	"github.com/tenantry/tenantry/internal/kube/client"
)

const (
	maxRequests = 400
	maxStreams  = 2000
	maxBody     = 3 << 20 // the server's own
	maxHeader   = 64 << 10
	// slowClient is how long a client may take no byte, and patience how long a read waits for the tenants.
	slowClient = 30 * time.Second
	patience   = time.Minute
)

var (
	errTooLarge = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))

	// The server's own parser, so that both take a request for the same thing.
	parser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	// public are the first segments of the paths that name no resource and say nothing of any namespace.
	public    = []string{"api", "apis", "version", "openapi", "healthz", "livez", "readyz"}
	streaming = []string{"attach", "exec", "log", "portforward", "proxy"}
)

// handler is the boundary. It decides whether a request is refused, passed on, or answered from the tenants.
type handler struct {
	token             string
	manager           *tenantry.Manager
	hub               *merge.Hub
	upstream          http.Handler
	resources         *resources
	allowPartial      bool
	requests, streams chan struct{}
	pages             pages
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.serve(w, r); err != nil {
		refuse(w, err)
	}
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request) error {
	info, err := h.admit(r)
	if err != nil {
		return err
	}
	places := h.requests
	if info.Verb == "watch" || info.Verb == "proxy" || slices.Contains(streaming, info.Subresource) {
		places = h.streams
	}
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	default:
		return apierrors.NewTooManyRequests(fmt.Sprintf("the proxy serves at most %d requests and %d streams at once", maxRequests, maxStreams), 1)
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)

	if !info.IsResourceRequest {
		if first := strings.Split(r.URL.Path, "/")[1]; r.Method != http.MethodGet || !slices.Contains(public, first) {
			return forbidden("the proxy passes on no %s of %q", r.Method, r.URL.Path)
		}
		h.upstream.ServeHTTP(w, r)
		return nil
	}
	select {
	case <-h.manager.Ready():
	case <-time.After(patience / 6):
		return apierrors.NewTooManyRequests("the proxy does not know the tenants yet", 1)
	}
	if info.Namespace != "" {
		return h.passInto(w, r, info.Namespace)
	}
	gvr := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	resource, err := h.resources.find(r.Context(), gvr)
	switch {
	case err != nil:
		return err
	case !resource.Namespaced && gvr != client.Namespaces.GroupVersionResource:
		h.upstream.ServeHTTP(w, r)
		return nil
	case r.Method != http.MethodGet || len(info.Parts) != 1:
		return forbidden("%s of %s across namespaces could reach one that is no tenant", info.Verb, gvr.GroupResource())
	}
	return h.merged(w, r, info.Verb == "watch", gvr, resource)
}

func (h *handler) admit(r *http.Request) (*request.RequestInfo, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(token), []byte(h.token)) != 1 {
		return nil, apierrors.NewUnauthorized("Unauthorized")
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-") {
			return nil, forbidden("the proxy acts only as itself; remove the header %q", name)
		}
	}
	path := r.URL.Path + "/"
	if !strings.HasPrefix(r.URL.Path, "/") || strings.Contains(r.URL.Path, "//") || strings.Contains(path, "/./") || strings.Contains(path, "/../") {
		return nil, forbidden("the path %q is not in its plain form", r.URL.Path)
	}
	if r.ContentLength > maxBody {
		return nil, errTooLarge
	}
	info, err := parser.NewRequestInfo(r)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return info, nil
}

// passInto passes a request on for as long as its namespace is a tenant.
func (h *handler) passInto(w http.ResponseWriter, r *http.Request, namespace string) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	membership, ok := h.hub.Enter(namespace)
	for tries := 0; !ok && tries < 100 && h.manager.Standing(namespace).Selected && dispatch.Sleep(ctx, 10*time.Millisecond); tries++ { // it is joining
		membership, ok = h.hub.Enter(namespace)
	}
	if !ok {
		return forbidden("the namespace %q is no tenant of this proxy", namespace)
	}
	defer context.AfterFunc(membership, cancel)()
	h.upstream.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

func refusal(code int32, reason metav1.StatusReason, message string) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

func forbidden(format string, args ...any) error {
	return refusal(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf(format, args...))
}

func statusOf(err error) metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if lacking, partial := errors.AsType[merge.UnreadableError](err); partial && lacking.Forbidden() {
		known = refusal(http.StatusForbidden, metav1.StatusReasonForbidden, err.Error())
	} else if !ok {
		known = apierrors.NewServiceUnavailable(err.Error())
	}
	status := known.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return status
}

// refuse answers in JSON, which every client reads.
func refuse(w http.ResponseWriter, err error) {
	status := statusOf(err)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the client has gone
}
