// Package proxy is an API server for one controller, which believes that it watches the whole cluster and sees only the tenants.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/proxy/merge"
	"github.com/tenantry/tenantry/internal/extend"
)

// Options are the flags of "tenantry proxy". Of the config, only the selector and the namespaces count.
type Options struct {
	daemon.Options
	Serve               string
	Kubeconfig, Account string // where to write the client's credentials; Account may be empty
	Namespace           string // the client's default
	Keep, AllowPartial  bool
}

// Run serves until ctx ends.
func Run(ctx context.Context, opts Options) (err error) {
	registry := daemon.NewRegistry()
	opts.REST = rest.CopyConfig(opts.REST)
	opts.REST.QPS = -1 // the client has its own limit
	mgr, err := tenantry.New(opts.REST, tenantry.Options{
		Name: "proxy", Selector: opts.Config.Selector, Namespaces: opts.Config.Namespaces, Logger: opts.Log, Registerer: registry,
	})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.Serve)
	if err != nil {
		return fmt.Errorf("%w; give --serve another HOST:PORT", err)
	}
	defer listener.Close()
	credentials, err := provide(opts, listener.Addr())
	if err != nil {
		return err
	}
	feeds := extend.Feeds(mgr)
	var kept string
	if opts.Keep {
		kept = opts.Kubeconfig + ".kept"
	}
	hub, err := merge.New(mgr, feeds, kept)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, hub.Close()) }()
	if opts.Keep {
		extend.Discovery(mgr).Follow(hub)
	}
	upstream, err := newUpstream(opts.REST, feeds.Client, opts.Log)
	if err != nil {
		return err
	}
	h := &handler{
		token: credentials.token, manager: mgr, hub: hub, upstream: upstream, resources: &resources{client: feeds.Client}, allowPartial: opts.AllowPartial,
		requests: make(chan struct{}, maxRequests), streams: make(chan struct{}, maxStreams),
	}
	server := &http.Server{
		Handler: measured(h, registry), TLSConfig: &tls.Config{Certificates: []tls.Certificate{credentials.certificate}, MinVersion: tls.VersionTLS12},
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeader,
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: maxRequests + maxStreams, WriteByteTimeout: slowClient},
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(opts.Log), slog.LevelDebug),
	}
	return daemon.Host(ctx, opts.Options, mgr, registry, func(ctx context.Context, group *errgroup.Group) error {
		server.BaseContext = func(net.Listener) context.Context { return ctx }
		context.AfterFunc(ctx, func() { _ = server.Close() })
		group.Go(func() error {
			if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
		opts.Log.Info("serving the API", "address", listener.Addr().String(), "kubeconfig", opts.Kubeconfig)
		return nil
	})
}

func measured(h *handler, registry prometheus.Registerer) http.Handler {
	metrics := promauto.With(registry)
	gauge := func(name, help string, value func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("tenantry_proxy_streams", "Open watches and other streams of the proxy's client.", func() int { return len(h.streams) })
	gauge("tenantry_proxy_sources", "Combinations of resource, selectors and encoding that the proxy follows.", h.hub.Sources)
	return promhttp.InstrumentHandlerCounter(metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "tenantry_proxy_requests_total", Help: "Requests that the proxy has answered.",
	}, []string{"method", "code"}), h)
}
