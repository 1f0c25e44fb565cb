package opstest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const readsPods = `{apiGroups: [""], resources: [pods], verbs: [get]}`

// applyWithPruning installs as Argo CD does, which knows nothing of the release before.
func (r *release) applyWithPruning(values string) {
	rendered := r.run("helm", append([]string{"template", r.name, chart, "--no-hooks"}, r.flags(values)...)...)
	apply := tool(r.T, "kubectl", "apply", "--kubeconfig", r.kubeconfig, "--filename=-", "--prune", "--selector=app.kubernetes.io/instance="+r.name,
		"--prune-allowlist=rbac.authorization.k8s.io/v1/ClusterRole", "--prune-allowlist=rbac.authorization.k8s.io/v1/Role", "--prune-allowlist=core/v1/ConfigMap")
	apply.Stdin = strings.NewReader(rendered)
	output(r.T, apply)
	r.roll()
}

// may asks the server about a right of the daemon's.
func (r *release) may(verb, resource string) bool {
	answer, _ := tool(r.T, "kubectl", "auth", "can-i", verb, resource, "--all-namespaces", "--kubeconfig", r.kubeconfig,
		"--as", "system:serviceaccount:"+r.name+":tenantry-"+r.name).Output() // "no" comes with an exit code
	require.Contains(r, []string{"yes\n", "no\n"}, string(answer))
	return string(answer) == "yes\n"
}

func (r *release) awaitLoss(verb, resource string) {
	r.Helper()
	clustertest.Eventually(r.T, fmt.Sprint("the right to ", verb, " ", resource, " goes"), func() bool { return !r.may(verb, resource) })
}

func (r *release) count(kinds string) int {
	return len(strings.Fields(r.run("kubectl", "get", kinds, "-A", "-l", "tenantry.io/owner="+r.name, "-o", "name")))
}

// assertNoWarnings relies on the Event that every failure of a tenant raises.
func (r *release) assertNoWarnings(namespaces ...string) {
	r.Helper()
	for _, name := range namespaces {
		events, err := r.env.Admin.CoreV1().Events(metav1.NamespaceDefault).List(r.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name})
		require.NoError(r, err)
		assert.Empty(r, events.Items)
	}
}

func TestDroppedKindIsPrunedAndThenLosesItsRights(t *testing.T) {
	t.Parallel()
	few, many := provisioning(account), provisioning(account, quota, role(readsPods), binding("Role", "reader"))
	for name, way := range map[string]struct{ add, drop func(*release) }{
		"upgrade":  {func(r *release) { r.upgrade(many) }, func(r *release) { r.upgrade(few) }},
		"rollback": {func(r *release) { r.upgrade(many) }, func(r *release) { r.run("helm", "rollback", r.name, "1", "-n", r.name) }},
		"pruning":  {func(r *release) { r.applyWithPruning(many) }, func(r *release) { r.applyWithPruning(few) }},
		"stopped": {func(r *release) { r.upgrade(many) }, func(r *release) {
			r.stop()
			r.pod = corev1.PodTemplateSpec{}
			r.upgrade(few)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := prepare(t, clustertest.Shared(t), "drop-"+name)
			if name == "pruning" {
				r.applyWithPruning(few)
			} else {
				r.upgrade(few)
			}
			names := r.tenants.Create(t, 4)
			r.awaitActive(names...)
			added := func() int { return r.count("resourcequotas,roles,rolebindings") }
			way.add(r)
			clustertest.EventuallyEqual(t, 3*len(names), added)

			way.drop(r)
			clustertest.EventuallyEqual(t, 0, added)
			r.awaitLoss("delete", "resourcequotas")
			assert.False(t, r.may("get", "pods"), "the rule of the role")
			assert.Equal(t, len(names), r.count("serviceaccounts"))
			names = append(names, r.tenants.Create(t, 1)...)
			r.awaitActive(names...)
			r.assertNoWarnings(names...)
		})
	}
}

// The kinds stay in the config here, so the record cannot tell when the rights may go.
func TestRightsOfOneManifestLastUntilItsObjectsAreUndone(t *testing.T) {
	t.Parallel()
	patch := func(name string) string {
		return steered(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: `+name+`}, imagePullSecrets: [{name: registry}]}`, "mode: patch")
	}
	kept := steered(strings.Replace(binding("ClusterRole", "view"), "name: runner}", "name: kept}", 1), `keep: "true"`)
	stays := []string{patch("first"), role(readsPods), binding("Role", "reader")}
	r := install(t, clustertest.Shared(t), "undo", "replicas: 1\n"+provisioning(append(stays, patch("second"), kept)...))
	tenant := r.tenants.Create(t, 1)[0]
	for _, name := range []string{"first", "second"} {
		r.run("kubectl", "create", "serviceaccount", name, "-n", tenant)
	}
	r.awaitActive(tenant)

	r.run(binary, "pause", tenant)
	clustertest.Eventually(t, "the daemon knows of the pause", func() bool { return r.metric("tenantry_provision_paused_tenants 1") })
	r.upgrade("replicas: 1\n" + provisioning(stays...))
	assert.Never(t, func() bool { return !r.may("patch", "serviceaccounts/second") }, 12*time.Second, time.Second, "twice the time in which an unused right goes")

	r.run(binary, "resume", tenant)
	r.awaitLoss("patch", "serviceaccounts/second")
	assert.False(t, r.may("bind", "clusterroles/view"))
	assert.Equal(t, "registry", r.run("kubectl", "get", "serviceaccounts", "-n", tenant, "-o", "jsonpath={..imagePullSecrets[*].name}"))
	assert.Equal(t, 1, r.count("rolebindings"), "the kept one is released")
}

func TestEmptiedConfigKeepsItsRightsUntilTheDeletesAreApproved(t *testing.T) {
	t.Parallel()
	r := install(t, clustertest.Shared(t), "emptied", "replicas: 1\n"+provisioning(quota))
	r.awaitActive(r.tenants.Create(t, 2)...)
	r.upgrade("replicas: 1")
	clustertest.Eventually(t, "the deletes are held", func() bool { return r.metric("tenantry_provision_held_deletions 2") })
	r.run(binary, "approve", "--config-from", "configmap/emptied/tenantry-emptied")
	r.awaitLoss("delete", "resourcequotas")
	assert.Zero(t, r.count("resourcequotas"))
}

func (r *release) metric(line string) bool {
	_, body, err := fetch("http://" + r.replicas[0].address + "/metrics")
	require.NoError(r, err)
	return strings.Contains(string(body), "\n"+line+"\n")
}
