package tenancy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry/compat/ctrlcache"
)

type offlineKey struct{}

// offline returns a context in which every client of the process finds nothing, and sends nothing.
func offline(ctx context.Context) context.Context { return context.WithValue(ctx, offlineKey{}, true) }

func isOffline(ctx context.Context) bool { return ctx.Value(offlineKey{}) != nil }

// Transport wraps the connection of all the process's clients, so that forgetting a tenant destroys nothing.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isOffline(request.Context()) {
		return t.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close()
	}
	return &http.Response{StatusCode: http.StatusNotFound, Request: request, Body: io.NopCloser(strings.NewReader("the tenant has left"))}, nil
}

// cachedClient is the manager's client, whose reads do not pass the transport.
type cachedClient struct{ client.Client }

func newClient(config *rest.Config, options client.Options) (client.Client, error) {
	c, err := client.New(config, options)
	return cachedClient{c}, err
}

func (c cachedClient) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	if isOffline(ctx) {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	return c.Client.Get(ctx, key, out, options...)
}

// List leaves out tenants that cannot be read. The router builds its table from such lists, and one tenant must not freeze it.
func (c cachedClient) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	if isOffline(ctx) && new(client.ListOptions).ApplyOptions(options).Namespace != "" {
		return nil
	}
	return c.Client.List(ctx, out, append(options[:len(options):len(options)], ctrlcache.AllowPartial)...)
}

// MayPass reports whether an error is the API server's or the connection's, and so says nothing against a function's workload.
func MayPass(err error) bool {
	var status apierrors.APIStatus
	var connection *url.Error
	return On() && (errors.As(err, &connection) || errors.As(err, &status) && !apierrors.IsInvalid(err))
}
