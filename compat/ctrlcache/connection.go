package ctrlcache

import (
	"cmp"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// through returns a config whose requests use the transport of httpClient, which
// already carries the credentials. Its Timeout is left behind: it would cut watches.
func through(httpClient *http.Client, config *rest.Config) (*rest.Config, error) {
	if httpClient == nil {
		return config, nil
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("ctrlcache: bad API server address: %w", err)
	}
	return &rest.Config{
		Host: server.String(), Transport: uncompressed{cmp.Or(httpClient.Transport, http.DefaultTransport)},
		UserAgent: config.UserAgent, QPS: config.QPS, Burst: config.Burst, RateLimiter: config.RateLimiter,
	}, nil
}

// uncompressed keeps a borrowed transport from asking for gzip, which costs
// memory for each open stream.
type uncompressed struct{ next http.RoundTripper }

func (u uncompressed) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Accept-Encoding", "identity")
	return u.next.RoundTrip(req)
}

// connect has the stock informers, and the Mapper if there is none, use the Manager's connections.
func connect(o *cache.Options, config *rest.Config) (err error) {
	o.HTTPClient, err = rest.HTTPClientFor(config)
	if err == nil && o.Mapper == nil {
		o.Mapper, err = apiutil.NewDynamicRESTMapper(config, o.HTTPClient)
	}
	if err != nil {
		return fmt.Errorf("could not create RESTMapper from config: %w", err)
	}
	return nil
}
