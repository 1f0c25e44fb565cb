package opstest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const workloads = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: once, image: once}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
`

// A proxied is a proxy whose user has namespaced rights only where it is granted them.
type proxied struct {
	*testing.T
	env                       *clustertest.Env
	tenants                   *clustertest.Tenants
	user                      *clustertest.User
	home, kubeconfig, metrics string
}

func startProxy(t *testing.T, onLeave string) *proxied {
	env := clustertest.Shared(t)
	p := &proxied{T: t, env: env, tenants: env.Tenants(t), user: env.User(t, clustertest.Rule("", "namespaces", "list", "watch"))}
	p.home, p.kubeconfig = p.namespace(), filepath.Join(t.TempDir(), "kubeconfig")
	addresses, err := localcluster.FreeAddresses(2)
	require.NoError(t, err)
	p.metrics = addresses[1]
	awaitOK(t, p.spawn(exec.Command(binary, "proxy", "--selector", p.tenants.Selector, "--namespaces", p.home, "--on-leave", onLeave, "--kubeconfig", p.user.Kubeconfig(t),
		"--write-kubeconfig", p.kubeconfig, "--serve", addresses[0], "--listen", p.metrics, "--admin-listen", "")), "http://"+p.metrics+"/readyz")
	return p
}

func (p *proxied) namespace() string {
	name := p.tenants.CreateOthers(p, 1)[0]
	p.user.Grant(p, name, rbacv1.PolicyRule{
		APIGroups: []string{"", "apps", "batch", "coordination.k8s.io", "events.k8s.io"},
		Resources: []string{"pods", "services", "events", "leases", "deployments", "deployments/status", "replicasets", "replicasets/status", "jobs", "jobs/status"},
		Verbs:     []string{"get", "list", "watch", "create", "update", "patch", "delete"},
	})
	return name
}

func (p *proxied) spawn(cmd *exec.Cmd) *localcluster.Process {
	cmd.Env = append(cmd.Env, "KUBECONFIG="+p.kubeconfig)
	process, err := p.env.Cluster.Spawn(filepath.Base(cmd.Path)+"-"+p.home, cmd)
	require.NoError(p, err)
	p.Cleanup(process.Kill)
	return process
}

func (p *proxied) awaitLine(process *localcluster.Process, pattern string) {
	p.Helper()
	require.NoError(p, process.Await(p.Context(), clustertest.Timeout, func(context.Context) error {
		if log, _ := os.ReadFile(process.LogPath()); !regexp.MustCompile(pattern).Match(log) {
			return fmt.Errorf("it has not printed %s", pattern)
		}
		return nil
	}))
}

func (p *proxied) admin(input string, args ...string) string {
	kubeconfig := filepath.Join(p.TempDir(), "admin")
	require.NoError(p, localcluster.WriteKubeconfig(kubeconfig, p.env.Cluster.AdminConfig()))
	cmd := tool(p.T, "kubectl", append(args, "--kubeconfig", kubeconfig)...)
	cmd.Stdin = strings.NewReader(input)
	return output(p.T, cmd)
}

func (p *proxied) pods(namespace string) []corev1.Pod {
	list, err := p.env.Admin.CoreV1().Pods(namespace).List(p.Context(), metav1.ListOptions{})
	require.NoError(p, err)
	return list.Items
}

func (p *proxied) prometheus() monitor {
	dir := p.TempDir()
	addresses, err := localcluster.FreeAddresses(1)
	require.NoError(p, err)
	// The discovered targets get the proxy's own address, since a Service's leads nowhere.
	require.NoError(p, os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, `{global: {scrape_interval: 500ms}, scrape_configs: [
		{job_name: proxy, static_configs: [{targets: [%[1]q]}]},
		{job_name: services, kubernetes_sd_configs: [{role: service, kubeconfig_file: %[2]q}], relabel_configs: [
			{target_label: __address__, replacement: %[1]q}, {source_labels: [__meta_kubernetes_namespace], target_label: tenant}]}]}`, p.metrics, p.kubeconfig), 0o600))
	awaitOK(p.T, p.spawn(tool(p.T, "prometheus-kubernetes", "--config.file="+filepath.Join(dir, "config"), "--storage.tsdb.path="+dir, "--web.listen-address="+addresses[0])), "http://"+addresses[0]+"/-/ready")
	return monitor{p.T, addresses[0], time.Now()}
}

func TestUnchangedProgramsFollowTheTenantsThroughTheProxy(t *testing.T) {
	t.Parallel()
	for _, onLeave := range []string{"delete", "keep"} {
		t.Run(onLeave, func(t *testing.T) {
			t.Parallel()
			p := startProxy(t, onLeave)
			controllers := p.spawn(exec.Command(p.env.Cluster.ControllerManagerPath(), "--kubeconfig", p.kubeconfig, "--secure-port=0",
				"--controllers=deployment,replicaset,job", "--leader-elect-resource-namespace", p.home))
			kubectl := p.spawn(tool(t, "kubectl", "get", "pods", "-A", "--watch", "--output-watch-events"))
			node := tool(t, "node", "testdata/informer.cjs")
			node.Env = append(node.Env, "NODE_PATH="+strings.TrimSpace(output(t, tool(t, "kubernetes-client-node"))))
			informer, monitor := p.spawn(node), p.prometheus()
			p.awaitLine(controllers, "(?i)successfully acquired lease")

			tenant, other, last := p.namespace(), p.namespace(), p.namespace()
			for _, name := range []string{tenant, other, last} {
				p.admin(workloads, "-n", name, "create", "-f", "-")
			}
			p.tenants.Label(t, tenant)
			labelled := time.Now()
			clustertest.Eventually(t, "a controller has made a Pod", func() bool { return len(p.pods(tenant)) > 0 })
			t.Log("from the label to the first Pod:", time.Since(labelled))
			clustertest.Eventually(t, "the Deployment and the Job have their Pods", func() bool { return len(p.pods(tenant)) == 2 })
			p.awaitLine(kubectl, `ADDED +`+tenant+` +web-\S+ +0/1 +Pending`)
			p.awaitLine(informer, "add "+tenant+" once-")
			clustertest.Eventually(t, "Prometheus scrapes the Service", func() bool { return monitor.holds(fmt.Sprintf("up{tenant=%q}", tenant)) })
			for _, query := range panelQueries(t, "proxy") {
				if isOfProxy(query) {
					clustertest.Eventually(t, query+" has data", func() bool { return monitor.hasHeld("(" + query + ") >= 0") })
				}
			}

			objects := func() string {
				return p.admin("", "-n", tenant, "get", "deployments,replicasets,jobs,pods", "-o", "jsonpath={.items[*].metadata['uid','deletionTimestamp']}")
			}
			before := objects()
			p.tenants.Unlabel(t, tenant)
			if onLeave == "delete" {
				p.awaitLine(kubectl, `DELETED +`+tenant)
				p.awaitLine(informer, "delete "+tenant)
			}
			p.tenants.Label(t, last)
			clustertest.Eventually(t, "the controllers have gone on to a later tenant", func() bool { return len(p.pods(last)) == 2 })
			assert.Equal(t, before, objects())
			assert.Empty(t, p.pods(other))
			assert.Zero(t, monitor.ask("query", url.Values{"query": {fmt.Sprintf("up{tenant=%q}", other)}}))
		})
	}
}

func isOfProxy(query string) bool { return strings.Contains(query, "tenantry_proxy_") }
