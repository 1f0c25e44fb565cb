package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	samplePath = "../../examples/tenantry.yaml"
	// asCommand makes the test binary act as the command, which saves building it.
	asCommand = "TENANTRY_TEST_AS_COMMAND"
)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	clustertest.Main(m)
}

// command gives the process an empty environment, so that it cannot find the developer's own cluster.
func command(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*clustertest.Timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = []string{asCommand + "=1", "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	return cmd
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "tenantry.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func kubeconfigFor(t *testing.T, c *rest.Config) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, localcluster.WriteKubeconfig(path, c))
	return path
}

func TestEachFaultAtStartGetsOneClearLine(t *testing.T) {
	t.Parallel()
	user := clustertest.Shared(t).User(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	nowhere := rest.CopyConfig(user.Config)
	nowhere.Host = "https://" + closed.Addr().String()

	for want, args := range map[string][]string{
		`tenantry.yaml:2: unknown field "selecter"`: {"--config", writeFile(t, "name: a\nselecter: b")},
		"absent.yaml: cannot read the config file":  {"--config", "absent.yaml"},
		"no tenants are chosen":                     {},
		"--shards: shards must be":                  {"--selector", "a", "--shards", "many"},
		"no kubeconfig":                             {"--selector", "a"},
		"cannot use the kubeconfig":                 {"--selector", "a", "--kubeconfig", "absent"},
		`"staging" does not exist`:                  {"--selector", "a", "--kubeconfig", user.Kubeconfig(t), "--context", "staging"},
		"cannot reach the API server":               {"--selector", "a", "--kubeconfig", kubeconfigFor(t, nowhere)},
		"give --listen another":                     {"--selector", "a", "--kubeconfig", user.Kubeconfig(t), "--listen", taken.Addr().String()},
	} {
		cmd := command(t, append([]string{"run", "--listen=", "--admin-listen="}, args...)...)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 1, cmd.ProcessState.ExitCode())
		assert.Contains(t, string(out), want)
		assert.Equal(t, 1, bytes.Count(out, []byte("\n")), "%s", out)
	}
}

func TestCheckListsWhatIsMissingUntilItIsGranted(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	user, home := env.User(t), env.Tenants(t).CreateOthers(t, 1)[0]
	sample, err := os.ReadFile(samplePath)
	require.NoError(t, err)
	group := home + ".example.com"
	path := writeFile(t, strings.ReplaceAll(string(sample), "tenantry-system", home)+"    - {apiVersion: "+group+"/v1, kind: Widget, metadata: {name: w}}\n")

	out, err := command(t, "check", "--config", path, "--offline").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "selector: fission.io/managed=true")

	user.Grant(t, "", clustertest.Rule("", "namespaces", "list"))
	out, err = command(t, "check", "--config", path, "--kubeconfig", user.Kubeconfig(t)).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "missing right: watch namespaces cluster-wide")
	assert.Contains(t, string(out), "missing right: bind clusterroles.rbac.authorization.k8s.io named view")
	assert.Contains(t, string(out), "missing kind: the server has no Widget")

	env.InstallCRD(t, group, "Widget")
	c, err := config.Load(path)
	require.NoError(t, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		user.Grant(t, namespace, rules...)
	}
	out, err = command(t, "check", "--config", path, "--kubeconfig", user.Kubeconfig(t)).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestRunServesItsEndpointsAndStopsOnSIGTERM(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	tenants := env.Tenants(t)
	ns := tenants.Create(t, 1)[0]
	user := env.User(t, clustertest.Rule("", "namespaces", "list", "watch"))
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()

	cmd := command(t, "run", "--name=plain", "--selector", tenants.Selector, "--conditions=false", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0")
	cmd.Env = append(cmd.Env, "KUBECONFIG="+user.Kubeconfig(t))
	cmd.Stderr = log
	require.NoError(t, cmd.Start())

	type line struct{ Level, Msg, Listen, AdminListen string }
	logged := func() map[string]line {
		data, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		lines := map[string]line{}
		for text := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
			var l line
			require.NoError(t, json.Unmarshal(text, &l), "%s", text)
			require.NotEqual(t, "ERROR", l.Level, "%s", text)
			lines[l.Msg] = l
		}
		return lines
	}
	clustertest.Eventually(t, "the daemon is ready", func() bool { return logged()["ready"] != line{} })
	public, admin := logged()["starting"].Listen, logged()["starting"].AdminListen

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(address, path string) string {
		response, err := client.Get("http://" + address + path)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
	assert.Equal(t, "200 ok\n", get(public, "/healthz"))
	assert.Equal(t, "200 ok\n", get(public, "/readyz"))
	metrics := get(public, "/metrics")
	assert.Contains(t, metrics, "tenantry_tenants{")
	assert.Contains(t, metrics, "go_goroutines")
	assert.NotContains(t, metrics, ns)
	assert.Regexp(t, "^404", get(public, "/api/v1/tenants"))
	assert.Contains(t, get(admin, "/api/v1/tenants"), ns)
	assert.Regexp(t, "^200", get(admin, "/debug/pprof/goroutine?debug=1"))

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, cmd.Wait())
	assert.Contains(t, logged(), "stopped")
}
