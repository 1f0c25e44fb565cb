//go:build ops

package nodetest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	policy     = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}"
	policyTypo = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spek: {podSelector: {}}}"
)

// The Makefile gives the images these tags.
var today = version{chart: "../helm/tenantry", tag: "today"}

func settings(plan string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {plan: " + plan + "}}"
}

func TestChartInRealPods(t *testing.T) {
	released := version{chart: filepath.Join(setting(t, "TENANTRY_RELEASED"), "deploy/helm/tenantry"), tag: "released"}
	kubectl := filepath.Join(t.TempDir(), "kubectl.tar")
	writeImage(t, kubectl, "kubectl:local", filepath.Join(setting(t, "TENANTRY_NODE"), "kubectl"))
	n := startNode(t, append(filepath.SplitList(setting(t, "TENANTRY_IMAGES")), kubectl)...)
	t.Run("proxy", func(t *testing.T) { testProxy(t, n) })
	t.Run("new", func(t *testing.T) { testNewInstall(t, n.newRelease(t, "platform")) })
	t.Run("released", func(t *testing.T) { testUpgrade(t, n.newRelease(t, "earlier"), released) })
}

func testNewInstall(t *testing.T, r *release) {
	r.join(t)
	uninstall := uninstallStep(t, r)
	var pods map[string]int32

	r.step(t, "install", func(t *testing.T) {
		refusal, err := r.command("kubectl", "-n", r.name, "run", "plain", "--image", busybox, "--dry-run=server").CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(refusal), `violates PodSecurity "restricted`)

		r.apply(t, today, settings("small"))
		r.awaitPlan(t, "small")
		pods = r.awaitPods(t, today)
		assert.Zero(t, total(pods), "restarts")
	})
	r.step(t, "config change", func(t *testing.T) {
		r.apply(t, today, settings("medium"))
		r.awaitPlan(t, "medium")
		assert.Equal(t, pods, r.awaitPods(t, today))
	})
	r.step(t, "new kind", func(t *testing.T) {
		r.apply(t, today, settings("medium"), policy)
		awaitPolicies(t, r)
		assert.Equal(t, pods, r.awaitPods(t, today))
	})
	r.step(t, "roll-back", func(t *testing.T) {
		require.Contains(t, r.rights(t), "networkpolicies")
		output(t, r.command("helm", "rollback", r.name, "-n", r.name))
		r.await(t, "the right to go", func(context.Context) error {
			if strings.Contains(r.rights(t), "networkpolicies") {
				return errors.New("the daemon still has it")
			}
			return nil
		})
		assert.Empty(t, output(t, r.command("kubectl", "get", "networkpolicies", "-A", "-o", "name")))
		assert.Equal(t, pods, r.awaitPods(t, today))
	})
	r.step(t, "typo", func(t *testing.T) {
		installed := func() string {
			return output(t, r.command("kubectl", "-n", r.name, "get", "configmap,clusterrole", r.deployment(), "-o", "yaml"))
		}
		before := installed()
		said, err := r.upgrade(t, today, settings("large"), policyTypo).CombinedOutput()
		require.Error(t, err)
		assert.Regexp(t, `tenantry.yaml:\d+: unknown field \\?"spek`, string(said))
		assert.Equal(t, before, installed())

		r.apply(t, today, settings("large"), policy)
		r.awaitPlan(t, "large")
		assert.Equal(t, pods, r.awaitPods(t, today))
	})
	r.step(t, "killed Pod", func(t *testing.T) {
		// Deleting a Pod, even by force, starts with SIGTERM, on which the daemon releases its Leases.
		// A Pod is slow to start, so this one also tries the Service's name.
		r.runPod(t, fmt.Sprintf("/busybox wget -qO- http://%s.%s.svc.cluster.local:8080/readyz; set -- $(/busybox pidof tenantry); kill -KILL $1",
			r.deployment(), r.name))
		r.join(t)
		r.await(t, "the restart", func(context.Context) error {
			if total(r.awaitPods(t, today)) == 0 {
				return errors.New("no Pod has restarted")
			}
			return nil
		})
		r.awaitPlan(t, "large")
		assert.EqualValues(t, 1, total(r.awaitPods(t, today)), "restarts")
	})
	r.step(t, "uninstall", uninstall)
}

func testUpgrade(t *testing.T, r *release, released version) {
	r.join(t)
	uninstall := uninstallStep(t, r)
	objects := func(t *testing.T) string {
		return output(t, r.command("kubectl", "get", "configmaps", "-A", "--field-selector", "metadata.name=settings", "-o", "yaml"))
	}

	r.step(t, "install", func(t *testing.T) {
		r.apply(t, released, settings("small"))
		r.awaitPlan(t, "small")
	})
	r.step(t, "upgrade", func(t *testing.T) {
		before := objects(t)
		r.apply(t, today, settings("small"))
		assert.Equal(t, before, objects(t), "the upgrade must write no tenant's object")
		pods := r.awaitPods(t, today)
		assert.Zero(t, total(pods), "restarts")

		r.apply(t, today, settings("medium"), policy)
		r.awaitPlan(t, "medium")
		awaitPolicies(t, r)
		assert.Equal(t, pods, r.awaitPods(t, today))
	})
	r.step(t, "uninstall", uninstall)
}

func awaitPolicies(t *testing.T, r *release) {
	t.Helper()
	r.awaitTenants(t, "the policy", func(ctx context.Context, tenant *corev1.Namespace) error {
		_, err := r.Admin().NetworkingV1().NetworkPolicies(tenant.Name).Get(ctx, "deny", metav1.GetOptions{})
		return err
	})
}

// uninstallStep notes the rights before the install, and returns the step that must restore them.
func uninstallStep(t *testing.T, r *release) func(*testing.T) {
	t.Helper()
	roles, rights := r.roles(t), r.rights(t)
	return func(t *testing.T) {
		require.NotEqual(t, rights, r.rights(t), "the release must have rights to lose")
		r.uninstall(t)
		assert.ElementsMatch(t, roles, r.roles(t))
		r.await(t, "the rights to go", func(context.Context) error {
			if now := r.rights(t); now != rights {
				return fmt.Errorf("they are\n%s", now)
			}
			return nil
		})
		left := output(t, r.command("kubectl", "-n", r.name, "get", "serviceaccounts,leases,configmaps,secrets,services", "-o", "name"))
		assert.Equal(t, "serviceaccount/default\nconfigmap/kube-root-ca.crt\n", left)
		r.awaitTenants(t, "the condition to go and the objects to stay", func(ctx context.Context, tenant *corev1.Namespace) error {
			if condition, found := r.condition(tenant); found {
				return fmt.Errorf("it has %+v", condition)
			}
			_, err := r.Admin().CoreV1().ConfigMaps(tenant.Name).Get(ctx, "settings", metav1.GetOptions{})
			return err
		})
	}
}
