package opstest

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	example      = "../../examples/platform-team"
	home         = "tenantry-system"
	tenantLabel  = "example.com/tenant"
	passwordStem = "correct-horse"
)

// A platform is a copy of the example, installed by Helm on a cluster of its own. The daemon and
// every command have the chart's account, and reach the server through a proxy that counts.
type platform struct {
	*testing.T
	cluster          *localcluster.Cluster
	objects          dynamic.Interface
	dir              string // the copy
	admin, account   string // kubeconfigs
	requests         apirecord.Recorder
	daemon           *localcluster.Process
	adminAddress     string
	logs, transcript []string // the daemons' files, and all that commands have printed
}

func newPlatform(t *testing.T) *platform {
	cluster, err := localcluster.Start(t.Context(), localcluster.Options{DefaultAccounts: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	p := &platform{T: t, cluster: cluster, objects: dynamic.NewForConfigOrDie(cluster.AdminConfig()), dir: t.TempDir()}
	p.admin, p.account = filepath.Join(cluster.Dir(), "admin.kubeconfig"), filepath.Join(cluster.Dir(), "account.kubeconfig")
	require.NoError(t, localcluster.WriteKubeconfig(p.admin, cluster.AdminConfig()))
	require.NoError(t, os.CopyFS(p.dir, os.DirFS(example)))
	p.createNamespaces(nil, home, "platform")
	p.setSource(passwordStem + "-1")
	p.helmUpgrade()
	credentials, err := cluster.ServiceAccountConfig(t.Context(), home, "tenantry-platform")
	require.NoError(t, err)
	require.NoError(t, localcluster.WriteKubeconfig(p.account, p.proxy(credentials)))
	return p
}

func (p *platform) proxy(credentials *rest.Config) *rest.Config {
	target, err := url.Parse(credentials.Host)
	require.NoError(p, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, log.New(io.Discard, "", 0) // each stop cuts watches short
	forward.Transport, err = rest.TransportFor(p.requests.Wrap(rest.AnonymousClientConfig(credentials)))
	require.NoError(p, err)
	server := httptest.NewUnstartedServer(forward)
	server.EnableHTTP2, server.Config.ErrorLog = true, forward.ErrorLog
	server.StartTLS()
	p.Cleanup(server.Close)
	p.Cleanup(p.stop)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, BearerToken: credentials.BearerToken, TLSClientConfig: rest.TLSClientConfig{CAData: authority}}
}

// helmUpgrade runs the example's own script.
func (p *platform) helmUpgrade() {
	absolute, err := filepath.Abs(chart)
	require.NoError(p, err)
	find(p.T, "helm")
	output(p.T, tool(p.T, "sh", filepath.Join(p.dir, "install.sh"), absolute, "--no-hooks", "--kubeconfig", p.admin))
}

// start runs the daemon on the config that the chart has stored.
func (p *platform) start() {
	addresses, err := localcluster.FreeAddresses(1)
	require.NoError(p, err)
	p.adminAddress = addresses[0]
	p.daemon, err = p.cluster.Spawn(fmt.Sprint("daemon-", len(p.logs)), tool(p.T, binary, "run", "--config-from", "secret/"+home+"/tenantry-platform",
		"--kubeconfig", p.account, "--listen=", "--admin-listen", p.adminAddress, "--log-level=debug"))
	require.NoError(p, err)
	p.logs = append(p.logs, p.daemon.LogPath())
	awaitOK(p.T, p.daemon, "http://"+p.adminAddress+"/api/v1/tenants")
}

func (p *platform) stop() {
	if p.daemon != nil {
		assert.NoError(p, p.daemon.Terminate(clustertest.Timeout))
		p.daemon = nil
	}
}

// tenantry runs a command on the copy's config, as a pipeline would.
func (p *platform) tenantry(wantCode int, args ...string) (stdout, stderr string) {
	p.Helper()
	var out, errOut strings.Builder
	cmd := tool(p.T, binary, append(args, "--config", filepath.Join(p.dir, "tenantry.yaml"), "--kubeconfig", p.account)...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	p.transcript = append(p.transcript, out.String(), errOut.String())
	require.Equal(p, wantCode, cmd.ProcessState.ExitCode(), "%s: %v\n%s%s", args, err, &out, &errOut)
	return out.String(), errOut.String()
}

type diff struct {
	Create, Update, Recreate, Delete, Release, Held, Problems int
	Groups                                                    []json.RawMessage
}

func (p *platform) diff() (d diff) {
	p.Helper()
	stdout, _ := p.tenantry(1, "diff", "-o", "json")
	require.NoError(p, json.Unmarshal([]byte(stdout), &d))
	return d
}

func (p *platform) awaitMatch() {
	p.Helper()
	p.tenantry(0, "diff", "--wait", clustertest.Timeout.String())
}

// edit replaces text in one of the copy's manifest files.
func (p *platform) edit(file, old, with string) {
	path := filepath.Join(p.dir, "manifests", file)
	text, err := os.ReadFile(path)
	require.NoError(p, err)
	require.Contains(p, string(text), old)
	require.NoError(p, os.WriteFile(path, []byte(strings.Replace(string(text), old, with, 1)), 0o600))
}

func (p *platform) createNamespaces(labels map[string]string, names ...string) {
	for _, name := range names {
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		_, err := p.cluster.Admin().CoreV1().Namespaces().Create(p.Context(), ns, metav1.CreateOptions{})
		require.NoError(p, err)
	}
}

func dockerConfig(password string) []byte {
	return fmt.Appendf(nil, `{"auths":{"registry.example.com":{"username":"robot","password":%q}}}`, password)
}

func (p *platform) setSource(password string) {
	secret, err := json.Marshal(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: dockerConfig(password)},
	})
	require.NoError(p, err)
	p.object("secrets", "platform", "regcred").write(types.ApplyYAMLPatchType, string(secret))
}

// An object is one that the admin reads and writes.
type object struct {
	*testing.T
	client dynamic.ResourceInterface
	name   string
}

// resourceIn takes a resource as in "secrets" or "deployments.apps", always at v1.
func (p *platform) resourceIn(resource, namespace string) dynamic.ResourceInterface {
	return p.objects.Resource(schema.ParseGroupResource(resource).WithVersion("v1")).Namespace(namespace)
}

func (p *platform) object(resource, namespace, name string) object {
	return object{p.T, p.resourceIn(resource, namespace), name}
}

func (p *platform) namespace(name string) object { return p.object("namespaces", "", name) }

func (p *platform) list(resource, namespace string) []unstructured.Unstructured {
	list, err := p.resourceIn(resource, namespace).List(p.Context(), metav1.ListOptions{})
	require.NoError(p, err)
	return list.Items
}

func (o object) write(kind types.PatchType, body string) {
	o.Helper()
	var fields map[string]any
	require.NoError(o, yaml.Unmarshal([]byte(body), &fields))
	require.NoError(o, unstructured.SetNestedField(fields, o.name, "metadata", "name"))
	encoded, err := json.Marshal(fields)
	require.NoError(o, err)
	_, err = o.client.Patch(o.Context(), o.name, kind, encoded, metav1.PatchOptions{FieldManager: "kubectl"})
	require.NoError(o, err)
}

func (o object) patch(body string) { o.write(types.MergePatchType, body) }

func (o object) remove() {
	require.NoError(o, o.client.Delete(o.Context(), o.name, metav1.DeleteOptions{}))
}

// field prints the value at a path, which is "<nil>" if it is not set, or else why it cannot be read.
func (o object) field(path ...string) string {
	live, err := o.client.Get(o.Context(), o.name, metav1.GetOptions{})
	if err != nil {
		return err.Error()
	}
	value, _, _ := unstructured.NestedFieldNoCopy(live.Object, path...)
	return fmt.Sprint(value)
}

func (o object) await(want string, path ...string) {
	o.Helper()
	clustertest.EventuallyNoError(o.T, func() error {
		if have := o.field(path...); !strings.Contains(have, want) {
			return fmt.Errorf("%s: %s is %s, which lacks %s", o.name, path, have, want)
		}
		return nil
	})
}

func (o object) uid() string {
	o.Helper()
	live, err := o.client.Get(o.Context(), o.name, metav1.GetOptions{})
	require.NoError(o, err)
	return string(live.GetUID())
}

// served counts the tenants that the running daemon has set up.
func (p *platform) served() int {
	status, body, err := fetch("http://" + p.adminAddress + "/api/v1/tenants")
	require.NoError(p, err)
	require.Equal(p, http.StatusOK, status)
	return strings.Count(string(body), `"phase":"active"`)
}
