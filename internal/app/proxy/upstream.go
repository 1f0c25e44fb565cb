package proxy

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// newUpstream passes a request on with the proxy's own credentials. Only HTTP/1.1 can upgrade, so exec and port-forward get connections of their own.
func newUpstream(config *rest.Config, shared http.RoundTripper, log logr.Logger) (http.Handler, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	upgrades, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			// The server gets the path as the proxy has judged it, and not as the client spelled it.
			r.Out.URL = &url.URL{Scheme: server.Scheme, Host: server.Host, Path: strings.TrimSuffix(server.Path, "/") + r.In.URL.Path, RawQuery: r.In.URL.Query().Encode()}
			r.Out.Host = ""
			r.Out.Header.Del("Authorization")
		},
		Transport: byProtocol{shared, upgrades}, FlushInterval: -1,
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, large := errors.AsType[*http.MaxBytesError](err); large {
				refuse(w, errTooLarge)
			} else {
				refuse(w, apierrors.NewServiceUnavailable("the proxy got no answer from the API server: "+err.Error()))
			}
		},
	}, nil
}

type byProtocol struct{ shared, upgrades http.RoundTripper }

func (t byProtocol) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") == "" {
		return t.shared.RoundTrip(r)
	}
	return t.upgrades.RoundTrip(r)
}
