package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/metrics"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Request is a raw request. Unlike client-go's, it is sent exactly once, so the
// caller sees every 429 and paces its own retries.
type Request struct {
	Method      string // GET if empty
	Path        string
	Query       url.Values
	Accept      string // JSON if empty
	ContentType string
	Body        []byte
	Bulk        bool // a GET with a large response
	Idle        bool // a GET with a response that is mostly silent; its body may be an *h2watch.Body
}

// Open sends a request and returns a successful response, whose body the caller
// closes. Any other response becomes an *apierrors.StatusError.
func (c *Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	target := *c.base
	target.Path = strings.TrimSuffix(target.Path, "/") + r.Path
	target.RawQuery = r.Query.Encode()
	if r.Idle {
		ctx = context.WithValue(ctx, idleKey{}, true)
	}
	req, err := http.NewRequestWithContext(ctx, r.Method, target.String(), bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	if r.Accept == "" {
		r.Accept = "application/json"
	}
	req.Header.Set("Accept", r.Accept)
	if r.ContentType != "" {
		req.Header.Set("Content-Type", r.ContentType)
	}
	resp, err := c.send(req, r.Bulk)
	// client-go counts the requests that it makes through RoundTrip, and never sees these.
	if err != nil {
		metrics.RequestResult.Increment(ctx, "<error>", req.Method, target.Host)
		return nil, err
	}
	metrics.RequestResult.Increment(ctx, strconv.Itoa(resp.StatusCode), req.Method, target.Host)
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	defer resp.Body.Close()
	return nil, statusError(req.Method, resp)
}

// Do sends a request and returns the body of a successful response.
func (c *Client) Do(ctx context.Context, r Request) ([]byte, error) {
	resp, err := c.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

func statusError(method string, resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the code alone will do if the body is cut
	retryAfter, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32)
	status, ok := wire.Status(wire.FormatOf(resp.Header.Get("Content-Type")), body)
	if !ok {
		text := strings.TrimSpace(string(body[:min(len(body), 200)]))
		return apierrors.NewGenericServerResponse(resp.StatusCode, method, schema.GroupResource{}, "", text, int(retryAfter), true)
	}
	status.Code = int32(resp.StatusCode)
	if retryAfter > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = int32(retryAfter)
	}
	return &apierrors.StatusError{ErrStatus: status}
}
