package proxy_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/proxy"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

var useConfigMaps = clustertest.Rule("", "configmaps", "get", "list", "watch", "create", "update", "delete", "deletecollection")

// A fixture is a proxy whose user may read Namespaces, and nothing else until it is granted.
type fixture struct {
	*testing.T
	env      *clustertest.Env
	tenants  *clustertest.Tenants
	user     *clustertest.User
	options  proxy.Options
	requests apirecord.Recorder
	faults   faults.Injector
	stop     func()
	running  daemon.Running

	config *rest.Config // of the proxy's client
	http   *http.Client
	client kubernetes.Interface

	mu  sync.Mutex
	log strings.Builder
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return fixtureOn(t, clustertest.Shared(t))
}

func fixtureOn(t *testing.T, env *clustertest.Env) *fixture {
	f := &fixture{T: t, env: env, tenants: env.Tenants(t), user: env.User(t, clustertest.Rule("", "namespaces", "get", "list", "watch"))}
	addresses, err := localcluster.FreeAddresses(1)
	require.NoError(t, err)
	f.options = proxy.Options{Serve: addresses[0], Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), Options: daemon.Options{
		Config: &config.Config{Selector: f.tenants.Selector}, REST: f.requests.Wrap(f.faults.Wrap(f.user.Config)),
		Log: funcr.New(func(_, line string) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.log.WriteString(line)
		}, funcr.Options{Verbosity: 10}),
	}}
	return f
}

// unobserved does without requests and faults, whose wrappers give each watch a goroutine that the program's own lack.
func (f *fixture) unobserved() *fixture {
	f.options.REST = f.user.Config
	return f
}

func (f *fixture) start() *fixture {
	ctx, cancel := context.WithCancel(context.Background())
	started, ended := make(chan daemon.Running, 1), make(chan error, 1)
	options := f.options
	options.Started = func(r daemon.Running) { started <- r }
	go func() { ended <- proxy.Run(ctx, options) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f, <-ended)
	})
	f.Cleanup(f.stop)
	f.running = clustertest.Receive(f, "the start", started)
	clustertest.Receive(f, "readiness", f.running.Manager.Ready())
	if f.config == nil { // a restart must not need another
		var err error
		f.config, err = clientcmd.BuildConfigFromFlags("", f.options.Kubeconfig)
		require.NoError(f, err)
		f.config.QPS = -1
		f.http, err = rest.HTTPClientFor(f.config)
		require.NoError(f, err)
		f.client = kubernetes.NewForConfigOrDie(f.config)
	}
	return f
}

// tenant makes one in which the proxy has its rights.
func (f *fixture) tenant(configMaps ...string) string {
	name := f.tenants.CreateOthers(f, 1)[0]
	f.user.Grant(f, name, useConfigMaps)
	for _, configMap := range configMaps {
		f.put(name, configMap)
	}
	f.tenants.Label(f, name)
	return name
}

func (f *fixture) put(namespace, name string) {
	_, err := f.env.Admin.CoreV1().ConfigMaps(namespace).Create(f.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(f, err)
}

// send takes headers as pairs of name and value.
func send(t *testing.T, client *http.Client, method, url string, body []byte, headers ...string) (*http.Response, []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, answer
}

func (f *fixture) ask(method, path string, headers ...string) (int, string) {
	f.Helper()
	response, body := send(f.T, f.http, method, f.config.Host+path, nil, headers...) //nolint:bodyclose // send has
	return response.StatusCode, string(body)
}

func (f *fixture) names(options metav1.ListOptions) (names []string) {
	list, err := f.client.CoreV1().ConfigMaps("").List(f.Context(), options)
	require.NoError(f, err)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}
