package rig

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

// The components, as the chart names their accounts.
const (
	Executor    = "executor"
	Router      = "router"
	Builder     = "buildermgr"
	Timer       = "timer"
	KubeWatcher = "kubewatcher"
	Tenants     = "tenant-controller"
	Storage     = "storagesvc"
)

// Spec says which process to start.
type Spec struct {
	Binary, Component string
	// Peer is the URL of what it calls: the router's executor, a trigger's router, or buildermgr's storage.
	Peer string
	Env  []string
	// Inject, if set, puts faults in place before the first request.
	Inject func(*faults.Injector)
}

// A Process is one component. It reaches the API server, with its own account's token,
// through a proxy that records its requests and can make them fail.
type Process struct {
	*localcluster.Process
	URL      string // of the router or the executor
	Dir      string // its temporary folder
	Requests apirecord.Recorder
	Faults   faults.Injector

	pid   int
	pprof string
	proxy *httptest.Server
}

// Run starts a process, and does not wait for it to serve.
func (c *Cluster) Run(ctx context.Context, spec Spec) (*Process, error) {
	addresses, err := localcluster.FreeAddresses(4)
	if err != nil {
		return nil, err
	}
	p := &Process{URL: "http://" + addresses[0], pprof: addresses[1]}
	if spec.Inject != nil {
		spec.Inject(&p.Faults)
	}
	p.Dir, err = os.MkdirTemp(c.Dir(), spec.Component)
	if err != nil {
		return nil, err
	}
	account, err := c.ServiceAccountConfig(ctx, Home, "fission-"+spec.Component)
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(p.Dir, "kubeconfig")
	if err := p.startProxy(account, kubeconfig); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addresses[0])
	_, second, _ := net.SplitHostPort(addresses[3])
	cmd := exec.Command(spec.Binary, map[string][]string{
		Executor:    {"--executorPort", port},
		Router:      {"--routerPort", port, "--routerInternalPort", second, "--executorUrl", spec.Peer},
		Builder:     {"--builderMgr", "--storageSvcUrl", spec.Peer},
		Tenants:     {"--tenantController"},
		Storage:     {"--storageServicePort", port, "--storageType", "local"},
		Timer:       {"--timer", "--routerUrl", spec.Peer},
		KubeWatcher: {"--kubewatcher", "--routerUrl", spec.Peer},
	}[spec.Component]...)
	own := []string{
		"KUBECONFIG=" + kubeconfig, "TMPDIR=" + p.Dir, "POD_NAMESPACE=" + Home, "ROUTER_INTERNAL_URL=" + spec.Peer,
		"PPROF_ENABLED=true", "PPROF_PORT=" + p.pprof, "METRICS_ADDR=" + addresses[2], "HEALTH_PROBE_ADDR=" + addresses[3],
	}
	cmd.Env = slices.Concat(c.env[spec.Component], own, spec.Env)
	p.Process, err = c.Spawn(filepath.Base(p.Dir), cmd)
	if err != nil {
		p.proxy.Close()
		return nil, err
	}
	p.pid = cmd.Process.Pid
	return p, nil
}

func (p *Process) startProxy(account *rest.Config, kubeconfig string) error {
	server, err := url.Parse(account.Host)
	if err != nil {
		return err
	}
	transport, err := rest.TransportFor(p.Requests.Wrap(p.Faults.Wrap(rest.AnonymousClientConfig(account))))
	if err != nil {
		return err
	}
	quiet := log.New(io.Discard, "", 0)
	p.proxy = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet,
	})
	p.proxy.EnableHTTP2, p.proxy.Config.ErrorLog = true, quiet
	p.proxy.StartTLS()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.proxy.Certificate().Raw})
	return localcluster.WriteKubeconfig(kubeconfig, &rest.Config{
		Host: p.proxy.URL, BearerToken: account.BearerToken, TLSClientConfig: rest.TLSClientConfig{CAData: authority},
	})
}

// Stop ends the process as the kubelet would. It can be called again.
func (p *Process) Stop() error {
	defer p.proxy.Close()
	select {
	case <-p.Done():
		return nil
	default:
		return p.Terminate(30 * time.Second)
	}
}

// Goroutines counts the process's goroutines.
func (p *Process) Goroutines(ctx context.Context) (n int, err error) {
	profile, err := p.Profile(ctx)
	if err == nil {
		_, err = fmt.Sscanf(profile, "goroutine profile: total %d", &n)
	}
	return n, err
}

// Profile returns the stacks of the process's goroutines.
func (p *Process) Profile(ctx context.Context) (string, error) {
	_, body, err := Call(ctx, http.MethodGet, "http://"+p.pprof+"/debug/pprof/goroutine?debug=1")
	return body, err
}

// AnonymousRSS returns the bytes of resident memory that no file backs.
func (p *Process) AnonymousRSS() (int, error) {
	var size, pages, shared int
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.pid))
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &pages, &shared)
	}
	return (pages - shared) * os.Getpagesize(), err
}

// HasRoute reports whether this router knows a path of [Route]. It starts no function,
// since the router refuses the method first.
func (p *Process) HasRoute(ctx context.Context, path string) bool {
	code, _, _ := Call(ctx, http.MethodPut, p.URL+path)
	return code == http.StatusMethodNotAllowed
}

var client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Call sends one request, on a connection of its own.
func Call(ctx context.Context, method, url string) (code int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}
