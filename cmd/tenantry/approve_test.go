package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// An install provisions one ServiceAccount, and is named after the namespace of its record.
type install struct {
	*testing.T
	env        *clustertest.Env
	tenants    *clustertest.Tenants
	name, path string
}

func newInstall(t *testing.T, maxDeletes int) install {
	env := clustertest.Shared(t)
	tenants := env.Tenants(t)
	name := tenants.CreateOthers(t, 1)[0]
	return install{t, env, tenants, name, writeFile(t, fmt.Sprintf(`
name: %s
selector: %s
provision:
  namespace: %[1]s
  maxDeletes: %[3]d
  objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}]`, name, tenants.Selector, maxDeletes))}
}

// daemonUser has the rights that the config needs, and no others.
func (i install) daemonUser() *clustertest.User {
	c, err := config.Load(i.path)
	require.NoError(i, err)
	user := i.env.User(i)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		user.Grant(i, namespace, rules...)
	}
	return user
}

func (i install) onRecord(verbs ...string) rbacv1.PolicyRule {
	rule := clustertest.Rule("", "configmaps", verbs...)
	rule.ResourceNames = []string{i.name + "-provisioned-kinds"}
	return rule
}

// writeRecord spells out the stored form, so that a change to it fails here.
func (i install) writeRecord(kinds, state string) {
	_, err := i.env.Admin.CoreV1().ConfigMaps(i.name).Create(i.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: i.name + "-provisioned-kinds", Labels: map[string]string{"tenantry.io/record": i.name}},
		Data:       map[string]string{"kinds": kinds, "state": state},
	}, metav1.CreateOptions{})
	require.NoError(i, err)
}

func (i install) accounts() int {
	list, err := i.env.Admin.CoreV1().ServiceAccounts("").List(i.Context(), metav1.ListOptions{LabelSelector: "tenantry.io/owner=" + i.name})
	require.NoError(i, err)
	return len(list.Items)
}

// held is the count that status gives.
func (i install) held(args ...string) (count int) {
	stdout, stderr, code := outcomeOf(i.T, append([]string{"status", "-o", "json"}, args...)...)
	require.Zero(i, code, stderr)
	var status inspect.Status
	require.NoError(i, json.Unmarshal([]byte(stdout), &status))
	for _, c := range status.Components {
		for _, h := range c.Held {
			if c.Name == i.name {
				count += h.Count
			}
		}
	}
	return count
}

func TestHeldDeletionsGoAheadOnceApproved(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{0, 2} {
		t.Run(fmt.Sprint("maxDeletes ", limit), func(t *testing.T) {
			t.Parallel()
			i := newInstall(t, limit)
			names := i.tenants.Create(t, 6)
			var log strings.Builder
			daemon := command(t, "run", "--config", i.path, "--kubeconfig", i.daemonUser().Kubeconfig(t), "--listen=", "--admin-listen=")
			daemon.Stderr = &log
			require.NoError(t, daemon.Start())
			defer func() {
				assert.NoError(t, daemon.Process.Signal(syscall.SIGTERM))
				assert.NoError(t, daemon.Wait())
				t.Log(log.String())
			}()
			operator := i.env.User(t, clustertest.Rule("", "namespaces", "get", "list"), clustertest.Rule("", "configmaps", "list"))
			operator.Grant(t, i.name, i.onRecord("get", "update"))
			kubeconfig := "--kubeconfig=" + operator.Kubeconfig(t)
			held := func() int { return i.held(kubeconfig) }
			approve := func() string {
				stdout, stderr, code := outcomeOf(t, "approve", "--config", i.path, kubeconfig)
				require.Zero(t, code, stderr)
				return stdout
			}
			clustertest.EventuallyEqual(t, 6, i.accounts)
			assert.Contains(t, approve(), "nothing to approve")

			i.tenants.Unlabel(t, names[:5]...)
			clustertest.EventuallyEqual(t, 5-limit, held)
			clustertest.EventuallyEqual(t, 6-limit, i.accounts)
			assert.Regexp(t, fmt.Sprintf(`%s +%d +tenant-.*provision.maxDeletes`, i.name, 5-limit), approve())
			clustertest.EventuallyEqual(t, 1, i.accounts)
			clustertest.EventuallyEqual(t, 0, held)

			i.tenants.Unlabel(t, names[5])
			clustertest.Eventually(t, "a later deletion is held in its turn", func() bool {
				stdout, _, _ := outcomeOf(t, "explain", names[5], kubeconfig)
				return strings.Contains(stdout, "is not a tenant") && strings.Contains(stdout, "1, by "+i.name)
			})
			assert.Equal(t, 1, i.accounts())
		})
	}
}

func TestApproveSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	user := i.env.User(t)
	failure := func(args ...string) string {
		stdout, stderr, code := outcomeOf(t, append([]string{"approve", "--kubeconfig", user.Kubeconfig(t)}, args...)...)
		assert.Equal(t, 1, code)
		assert.Empty(t, stdout)
		return stderr
	}
	assert.Contains(t, failure("--selector", "a"), "has no name")
	assert.Regexp(t, "cannot read the record.*needs get and update", failure("--config", i.path))
	user.Grant(t, i.name, i.onRecord("get"))
	assert.Regexp(t, i.name+"/"+i.name+"-provisioned-kinds.*not found.*provision.namespace", failure("--config", i.path))
	i.writeRecord("", `{"held": {"a": {"count": 2, "cause": "budget"}}}`)
	assert.Regexp(t, "cannot store the approval.*needs get and update", failure("--config", i.path))
}

func TestHeldDeletionsShowWithTheLeastRightAndAreOptional(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	left := i.tenants.CreateOthers(t, 1)[0]
	i.writeRecord("", `{"held": {"`+left+`": {"count": 2, "cause": "budget"}}}`)
	viewer := i.env.User(t, clustertest.Rule("", "namespaces", "get", "list"), clustertest.Rule("coordination.k8s.io", "leases", "list"))
	kubeconfig := "--kubeconfig=" + viewer.Kubeconfig(t)

	for _, args := range [][]string{{"status", kubeconfig}, {"explain", left, "--config", i.path, kubeconfig}} {
		stdout, stderr, code := outcomeOf(t, args...)
		assert.Zero(t, code)
		assert.NotContains(t, strings.ToLower(stdout), "held deletions")
		assert.Regexp(t, "^warning: .*list on configmaps.*\n$", stderr)
	}

	viewer.Grant(t, i.name, i.onRecord("get"))
	stdout, _, _ := outcomeOf(t, "explain", left, "--config", i.path, kubeconfig)
	assert.Regexp(t, `Held deletions: +2, by `+i.name+`.*\nCause: .*tenantry approve`, stdout)

	assert.Zero(t, i.held(kubeconfig, "-n", i.name), "nothing names the component")
	viewer.Grant(t, i.name, clustertest.Rule("", "configmaps", "list"))
	assert.Equal(t, 2, i.held(kubeconfig, "-n", i.name))
}

func TestCheckWarnsOfRightsOnRetiredKinds(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	i.writeRecord("v1 ResourceQuota\nv1 ServiceAccount\nv1 Service patch\n", "")
	user := i.daemonUser()
	warnings := func() string {
		_, stderr, code := outcomeOf(t, "check", "--config", i.path, "--kubeconfig", user.Kubeconfig(t))
		assert.Zero(t, code)
		return stderr
	}
	assert.Regexp(t, `warning: missing right: delete configmaps named .*"tenantry uninstall"`, warnings())
	assert.Contains(t, warnings(), "get, list, watch, patch services cluster-wide, to release the Service objects that an earlier config patched")
	user.Grant(t, "", i.onRecord("delete"), clustertest.Rule("", "services", "get", "list", "watch", "patch"))
	user.Grant(t, "", clustertest.Rule("", "resourcequotas", "get", "list", "watch", "delete"))
	assert.Equal(t, "warning: missing right: patch resourcequotas cluster-wide, to prune or release the ResourceQuota objects of an earlier config\n", warnings())
	user.Grant(t, "", clustertest.Rule("", "resourcequotas", "patch"))
	assert.Empty(t, warnings())
}
