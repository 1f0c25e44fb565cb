package opstest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A release is the chart, installed by Helm in a namespace of its name.
type release struct {
	*testing.T
	env        *clustertest.Env
	tenants    *clustertest.Tenants
	name       string
	kubeconfig string // the admin's
	replicas   []replica
	pod        corev1.PodTemplateSpec // that the replicas were started from
}

// A replica is the daemon, run as the Deployment's container would be. The cluster has no kubelet.
type replica struct {
	*localcluster.Process
	address, adminAddress string
}

func newRelease(t *testing.T, env *clustertest.Env, name string) *release {
	r := &release{T: t, env: env, tenants: env.Tenants(t), name: name, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	require.NoError(t, localcluster.WriteKubeconfig(r.kubeconfig, env.Cluster.AdminConfig()))
	return r
}

func install(t *testing.T, env *clustertest.Env, name, values string) *release {
	r := prepare(t, env, name)
	r.upgrade(values)
	return r
}

// prepare makes a release's namespace.
func prepare(t *testing.T, env *clustertest.Env, name string) *release {
	r := newRelease(t, env, name)
	restricted := map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}
	_, err := env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: restricted}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(r.stop)
	return r
}

// run runs a program that takes --kubeconfig, as the admin.
func (r *release) run(program string, args ...string) string {
	r.Helper()
	return output(r.T, tool(r.T, program, append(args, "--kubeconfig", r.kubeconfig)...))
}

// upgrade applies values. The check would wait for a kubelet.
func (r *release) upgrade(values string) {
	r.run("helm", append([]string{"upgrade", "--install", r.name, chart, "--no-hooks"}, r.flags(values)...)...)
	r.roll()
}

func (r *release) flags(values string) []string {
	path := filepath.Join(r.TempDir(), "values.yaml")
	require.NoError(r, os.WriteFile(path, []byte(values), 0o600))
	return []string{"--namespace", r.name, "--values", path, "--set-string", "config.selector=" + r.tenants.Selector}
}

// roll replaces the replicas if the Deployment would.
func (r *release) roll() {
	deployment, err := r.env.Admin.AppsV1().Deployments(r.name).Get(r.Context(), "tenantry-"+r.name, metav1.GetOptions{})
	require.NoError(r, err)
	if assert.ObjectsAreEqual(r.pod, deployment.Spec.Template) {
		return
	}
	r.stop()
	r.pod = deployment.Spec.Template
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: deployment.Spec.Template.Spec}
	_, err = r.env.Admin.CoreV1().Pods(r.name).Create(r.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(r, err, "the Pod meets the restricted security standard")
	for range *deployment.Spec.Replicas {
		r.replicas = append(r.replicas, r.start(deployment))
	}
}

func (r *release) start(deployment *appsv1.Deployment) replica {
	spec, dir := deployment.Spec.Template.Spec, r.TempDir()
	container := spec.Containers[0]
	credentials, err := r.env.Cluster.ServiceAccountConfig(r.Context(), r.name, spec.ServiceAccountName)
	require.NoError(r, err)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	require.NoError(r, localcluster.WriteKubeconfig(kubeconfig, credentials))

	// Only the addresses differ from the Pod's.
	addresses, err := localcluster.FreeAddresses(2)
	require.NoError(r, err)
	local := strings.NewReplacer(fmt.Sprint("=:", container.Ports[0].ContainerPort), "="+addresses[0], "=127.0.0.1:8081", "="+addresses[1])
	var args []string
	for _, arg := range container.Args {
		args = append(args, local.Replace(arg))
	}
	require.Contains(r, args, "--listen="+addresses[0])
	cmd := tool(r.T, binary, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig)
	process, err := r.env.Cluster.Spawn(filepath.Base(dir)+"-"+r.name, cmd)
	require.NoError(r, err)
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		require.Equal(r, container.Ports[0].Name, probe.HTTPGet.Port.StrVal)
		awaitOK(r.T, process, "http://"+addresses[0]+probe.HTTPGet.Path)
	}
	return replica{process, addresses[0], addresses[1]}
}

func awaitOK(t *testing.T, process *localcluster.Process, url string) {
	require.NoError(t, process.Await(t.Context(), clustertest.Timeout, func(context.Context) error {
		status, _, err := fetch(url)
		if err == nil && status != http.StatusOK {
			return fmt.Errorf("%s answers %d", url, status)
		}
		return err
	}))
}

func (r *release) stop() {
	for _, replica := range r.replicas {
		assert.NoError(r, replica.Terminate(clustertest.Timeout))
	}
	r.replicas = nil
}

func (r *release) awaitActive(namespaces ...string) {
	r.Helper()
	r.run("kubectl", append([]string{"wait", "--timeout=90s", "--for=condition=tenantry.io/" + r.name, "namespace"}, namespaces...)...)
}

func TestReleaseProvisionsAndPrunesWithNoRestart(t *testing.T) {
	t.Parallel()
	r := install(t, clustertest.Shared(t), "shop", provisioning(account, quota, role(readsPods), binding("Role", "reader")))
	require.Len(t, r.replicas, 2)
	names := r.tenants.Create(t, 8)
	r.awaitActive(names...)
	owned := func() int { return r.count("serviceaccounts,resourcequotas,roles,rolebindings") }
	assert.Equal(t, 4*len(names), owned())
	clustertest.Eventually(t, "status shows two replicas with eight shards each", func() bool {
		return len(regexp.MustCompile(`(?m)^shop .* live +8 `).FindAllString(r.run(binary, "status"), -1)) == 2
	})

	before := slices.Clone(r.replicas)
	r.upgrade(provisioning(account))
	require.Same(t, before[0].Process, r.replicas[0].Process, "no Pod restarts")
	clustertest.EventuallyEqual(t, len(names), owned)
	r.awaitActive(names...)
	clustertest.Eventually(t, "the retired kinds are off the record", func() bool {
		return r.run("kubectl", "get", "configmap", "shop-provisioned-kinds", "-n", "shop", "-o", "jsonpath={.data.kinds}") == "v1 ServiceAccount\n"
	})
}

func TestReleaseInASecretFollowsItsFilesAndTakesApprovals(t *testing.T) {
	t.Parallel()
	const head, from = "replicas: 1\nconfig: {provision: {maxDeletes: 0}}\n", "secret/vault/tenantry-vault"
	other := strings.Replace(secret, "name: a", "name: b", 1)
	r := install(t, clustertest.Shared(t), "vault", head+files("a.yaml", secret, "b.yaml", other))
	names := r.tenants.Create(t, 3)
	r.awaitActive(names...)
	first := r.replicas[0].Process

	// Helm stores the config before the role that lets the daemon write quotas.
	r.upgrade(head + files("a.yaml", secret, "b.yaml", other, "quota.yaml", quota))
	r.run(binary, "diff", "--config-from", from, "--wait", "90s")
	r.assertNoWarnings(names...)

	r.upgrade(head + files("a.yaml", secret, "quota.yaml", quota))
	stored, err := r.env.Admin.CoreV1().Secrets("vault").Get(t.Context(), "tenantry-vault", metav1.GetOptions{})
	require.NoError(t, err)
	assert.NotContains(t, stored.Data, "b.yaml")
	clustertest.Eventually(t, "the deletes are held", func() bool { return regexp.MustCompile(`(?m)^vault +3 +tenant-`).MatchString(r.run(binary, "status")) })
	assert.Contains(t, r.run(binary, "approve", "--config-from", from), "APPROVED DELETIONS")
	r.run(binary, "diff", "--config-from", from, "--wait", "90s")
	assert.Same(t, first, r.replicas[0].Process, "no Pod restarts")
}
