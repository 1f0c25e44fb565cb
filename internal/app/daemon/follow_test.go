package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// An install follows a stored config, with the rights that its first config needs and no others.
type install struct {
	*testing.T
	env      *clustertest.Env
	tenants  *clustertest.Tenants
	user     *clustertest.User
	ref      config.Ref // its namespace is also the install's name
	requests *apirecord.Recorder
	running  daemon.Running

	mu  sync.Mutex // guards log
	log []string
}

func newInstall(t *testing.T, env *clustertest.Env, secret bool) *install {
	in := &install{T: t, env: env, tenants: env.Tenants(t), user: env.User(t)}
	in.ref = config.Ref{Secret: secret, Namespace: in.tenants.CreateOthers(t, 1)[0], Name: "config"}
	return in
}

// text is a config that gives each tenant two ConfigMaps, of which one has the version.
func (in *install) text(version int) string {
	return fmt.Sprintf(`name: %s
selector: %s
provision:
  objects:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: fixed}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: moving}, data: {version: "%d"}}
`, in.ref.Namespace, in.tenants.Selector, version)
}

func (in *install) store(text string) {
	in.Helper()
	var err error
	if core, options := in.env.Admin.CoreV1(), (metav1.ApplyOptions{FieldManager: "test"}); in.ref.Secret {
		_, err = core.Secrets(in.ref.Namespace).Apply(in.Context(), corev1apply.Secret(in.ref.Name, in.ref.Namespace).WithData(map[string][]byte{config.Key: []byte(text)}), options)
	} else {
		_, err = core.ConfigMaps(in.ref.Namespace).Apply(in.Context(), corev1apply.ConfigMap(in.ref.Name, in.ref.Namespace).WithData(map[string]string{config.Key: text}), options)
	}
	require.NoError(in, err)
}

// grant gives the user what the stored config needs.
func (in *install) grant() {
	c, err := daemon.LoadFrom(in.Context(), in.env.Cluster.AdminConfig(), in.ref)
	require.NoError(in, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		in.user.Grant(in, namespace, rules...)
	}
}

func (in *install) start(text string) {
	in.store(text)
	in.grant()
	c, err := daemon.LoadFrom(in.Context(), in.user.Config, in.ref)
	require.NoError(in, err)
	log := funcr.New(func(_, line string) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.log = append(in.log, line)
	}, funcr.Options{})
	in.requests, in.running, _ = startWith(in.T, daemon.Options{Config: c, Log: log}, in.user)
}

func (in *install) timesLogged(text string) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return strings.Count(strings.Join(in.log, "\n"), text)
}

func (in *install) logged(text string) bool { return in.timesLogged(text) > 0 }

func (in *install) awaitVersion(version int, tenants []string) {
	in.Helper()
	clustertest.EventuallyEqual(in, tenants, func() (have []string) {
		list, err := in.env.Admin.CoreV1().ConfigMaps("").List(in.Context(), metav1.ListOptions{LabelSelector: "tenantry.io/owner=" + in.ref.Namespace, FieldSelector: "metadata.name=moving"})
		require.NoError(in, err)
		for _, cm := range list.Items {
			if cm.Data["version"] == fmt.Sprint(version) {
				have = append(have, cm.Namespace)
			}
		}
		return slices.Sorted(slices.Values(have))
	})
}

// status is the install's part of "tenantry status".
func (in *install) status() inspect.Component {
	reader := inspect.Reader{Client: in.env.Admin}
	stored, err := reader.All(in.Context())
	require.NoError(in, err)
	for _, c := range reader.WithRecords(in.Context(), stored, nil).Status().Components {
		if c.Name == in.ref.Namespace {
			return *c
		}
	}
	return inspect.Component{}
}

// settle waits for the tenants' conditions, and forgets the requests so far.
func (in *install) settle(tenants int) {
	in.Helper()
	clustertest.Eventually(in, "the tenants are healthy", func() bool {
		c := in.status()
		return c.Tenants == tenants && len(c.Unhealthy) == 0
	})
	in.requests.Reset()
}

// writes are those outside the install's own namespace, so conditions and Events count.
func (in *install) writes() []apirecord.Request {
	return in.requests.Requests(apirecord.Request.IsWrite, in.elsewhere)
}

func (in *install) elsewhere(r apirecord.Request) bool { return r.Namespace != in.ref.Namespace }

// awaitReport waits until status gives a refusal with this text, or none if it is empty, and checks the gauges.
func (in *install) awaitReport(text string, refused, needsRestart int) {
	in.Helper()
	clustertest.EventuallyNoError(in, func() error {
		if got := in.status().Refused; (len(got) == 0) != (text == "") || !strings.Contains(fmt.Sprint(got), text) {
			return fmt.Errorf("status has %v, want %q", got, text)
		}
		return nil
	})
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + in.running.Addr.String() + "/metrics")
	require.NoError(in, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(in, err)
	assert.Contains(in, string(metrics), fmt.Sprintln("\ntenantry_config_refused", refused))
	assert.Contains(in, string(metrics), fmt.Sprintln("\ntenantry_config_needs_restart", needsRestart))
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only retires what pools hold
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It counts goroutines, so it runs alone. Most changes come while the one before is still being carried out.
func TestSlowHundredChangesLeaveGoroutinesAndMemoryFlat(t *testing.T) {
	in := newInstall(t, clustertest.Shared(t), false)
	tenants := in.tenants.Create(t, 3)
	in.start(in.text(0))
	in.settle(len(tenants))
	goroutines := runtime.NumGoroutine()
	var warm uint64
	for version := 1; version <= 100; version++ {
		if version == 10 {
			warm = liveHeap()
		}
		in.store(in.text(version))
		clustertest.EventuallyEqual(t, version, func() int { return in.timesLogged("applied a new config") })
	}
	in.awaitVersion(100, tenants)
	clustertest.Eventually(t, "the goroutines are as few as before", func() bool { return runtime.NumGoroutine() <= goroutines+10 })
	t.Logf("the live heap went from %d to %d bytes", warm, liveHeap())
	assert.Less(t, liveHeap(), warm+2<<20, "the test's own log and requests take most of this")
	assert.Empty(t, slices.DeleteFunc(in.writes(), func(r apirecord.Request) bool { return r.Name == "moving" }))
	assert.LessOrEqual(t, len(in.writes()), 100*len(tenants))
	assert.Empty(t, in.requests.Requests(apirecord.Status(http.StatusForbidden)))
}

func TestChangeDuringAnOutageArrivesAfterIt(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), false)
	var away atomic.Bool
	dialer := connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if away.Load() {
			return nil, errors.New("the server is away")
		}
		return (&net.Dialer{}).DialContext(ctx, network, address)
	})
	in.user.Config.Dial = dialer.DialContext
	tenants := in.tenants.Create(t, 1)
	in.start(in.text(1))

	away.Store(true)
	clustertest.Eventually(t, "the daemon notices", func() bool {
		dialer.CloseAll()
		return in.logged("cannot follow the config for now")
	})
	in.store(in.text(2))
	away.Store(false)
	in.awaitVersion(2, tenants)
	assert.False(t, in.logged("is refused"))
}

func TestRefusedConfigKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), true)
	tenants := in.tenants.Create(t, 2)
	in.start(in.text(1))
	in.settle(len(tenants))

	in.store(in.text(2) + "    - {apiVersion: v1, kind: Secret, metadata: {name: a}, data: {password: hunter2!}}")
	cause := in.ref.String() + "/tenantry.yaml:7: data.password must be base64"
	in.awaitReport(cause, 1, 0)
	assert.True(t, in.logged(cause))
	assert.False(t, in.logged("hunter2"))
	assert.NotContains(t, fmt.Sprint(in.status()), "hunter2")

	in.store(strings.Replace(in.text(2), "name: ", "name: new-", 1))
	clustertest.Eventually(t, "a new name is refused", func() bool { return in.logged("which is another install") })
	require.NoError(t, in.env.Admin.CoreV1().Secrets(in.ref.Namespace).Delete(t.Context(), in.ref.Name, metav1.DeleteOptions{}))
	in.awaitReport("not found", 1, 0)
	assert.Empty(t, in.writes())
	tenants = append(tenants, in.tenants.Create(t, 1)...)
	in.awaitVersion(1, tenants)

	in.store(in.text(1))
	in.awaitReport("", 0, 0)
}

func TestTenantsChangeLiveAndOtherKeysAskForARestart(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), false)
	in.tenants.Create(t, 2)
	listed := in.tenants.CreateOthers(t, 1)
	in.start(in.text(1))

	in.tenants = in.env.Tenants(t)
	tenants := append(slices.Clone(listed), in.tenants.Create(t, 2)...)
	in.store(in.text(1) + "shards: 3\nresync: 1h\nnamespaces: " + listed[0])
	in.awaitVersion(1, tenants)
	in.awaitReport("the change of resync, shards needs a restart", 0, 1)
	assert.True(t, in.logged("needs a restart"))

	in.store(in.text(1))
	in.awaitVersion(1, tenants[1:])
	in.awaitReport("", 0, 0)
}

func TestInstallWithoutANameFollowsItsTenants(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), false)
	listed := in.tenants.CreateOthers(t, 2)
	in.start("{conditions: false, selector: " + in.tenants.Selector + ", namespaces: " + listed[0] + "}")
	next := in.env.Tenants(t)
	selected := next.Create(t, 1)[0]
	in.store("{conditions: false, selector: " + next.Selector + ", namespaces: " + listed[1] + "}")
	active := in.running.Manager.Active
	clustertest.Eventually(t, "the tenants have changed", func() bool { return active(selected) && active(listed[1]) && !active(listed[0]) })
}

func TestNewKindWaitsForTheRightsThatFollowIt(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), false)
	tenants := in.tenants.Create(t, 3)
	in.start(in.text(1))
	in.settle(len(tenants))

	in.store(in.text(1) + "    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}")
	clustertest.Eventually(t, "the config waits", func() bool {
		return in.logged("missing right: get, list, watch, create, patch, delete serviceaccounts")
	})
	in.grant()
	clustertest.EventuallyEqual(t, len(tenants), func() int {
		return in.requests.Count(apirecord.Resource("serviceaccounts"), apirecord.Status(http.StatusCreated))
	})
	assert.Len(t, in.writes(), len(tenants))
	assert.Empty(t, in.requests.Requests(apirecord.Status(http.StatusForbidden)))
}

func TestSlowStoredChangeReaches500TenantsOverTwoReplicas(t *testing.T) {
	t.Parallel()
	in := newInstall(t, clustertest.Shared(t), false)
	tenants := in.tenants.Create(t, 500)
	leases := "coordination: {namespace: " + in.ref.Namespace + "}"
	in.start(in.text(1) + leases)
	first := in.requests
	in.start(in.text(1) + leases)
	clustertest.EventuallyEqual(t, []int{8, 8}, func() (shares []int) {
		for _, replica := range in.status().Replicas {
			shares = append(shares, replica.Shards)
		}
		return shares
	})
	in.settle(len(tenants))
	first.Reset()

	in.store(in.text(2) + leases)
	in.awaitVersion(2, tenants)
	writes := append(first.Requests(apirecord.Request.IsWrite, in.elsewhere), in.writes()...)
	assert.Len(t, writes, len(tenants))
	assert.Empty(t, in.status().Unhealthy)
}
