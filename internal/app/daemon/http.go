package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/statuspage"
)

// publicHandler names no tenant, since the whole cluster can reach it. Readiness ends with running.
func publicHandler(running context.Context, mgr *tenantry.Manager, metrics prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if running.Err() != nil {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		select {
		case <-mgr.Ready():
			fmt.Fprintln(w, "ok")
		default:
			http.Error(w, "the tenants found at start are not settled yet", http.StatusServiceUnavailable)
		}
	})
	return mux
}

func adminHandler(mgr *tenantry.Manager) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", statuspage.Handler(mgr))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// An endpoint is an HTTP server on an open port. The zero value is one that is turned off.
type endpoint struct {
	listener net.Listener
	server   *http.Server
}

func listen(flag, address string, handler http.Handler, log logr.Logger) (endpoint, error) {
	if address == "" {
		return endpoint{}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return endpoint{}, fmt.Errorf("cannot listen on %s: %w; give %s another HOST:PORT, or an empty value to turn it off", address, err, flag)
	}
	return endpoint{listener, &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelWarn),
	}}, nil
}

func (e endpoint) addr() net.Addr {
	if e.listener == nil {
		return nil
	}
	return e.listener.Addr()
}

func (e endpoint) String() string {
	if e.listener == nil {
		return "off"
	}
	return e.addr().String()
}

func (e endpoint) serve() error {
	if e.listener == nil {
		return nil
	}
	if err := e.server.Serve(e.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("cannot serve on %s: %w", e, err)
	}
	return nil
}

// close does not wait for requests: all are reads, and a profile can take minutes.
func (e endpoint) close() {
	if e.listener != nil {
		_ = e.server.Close()
		_ = e.listener.Close() // the server knows it only once serve has run
	}
}
