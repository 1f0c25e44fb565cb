package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// provisioned makes namespaces look as a daemon would have left them.
func (i install) provisioned(namespaces ...string) {
	for _, ns := range namespaces {
		account := corev1ac.ServiceAccount("runner", ns).WithLabels(map[string]string{"tenantry.io/owner": i.name})
		_, err := i.env.Admin.CoreV1().ServiceAccounts(ns).Apply(i.Context(), account, metav1.ApplyOptions{FieldManager: i.name})
		require.NoError(i, err)
	}
}

func TestEveryErrorOfDiffExitsWithTwo(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	nobody := "--kubeconfig=" + i.env.User(t).Kubeconfig(t)
	for want, args := range map[string][]string{
		"unknown flag":     {"--nonsense"},
		"unknown command":  {"stray"},
		"use one of":       {"-o", "xml"},
		"invalid duration": {"--wait", "soon"},
		"negative":         {"--wait=-1s"},
		"cannot read":      {"--config", i.path + ".missing"},
		"has no name":      {"--selector", "a", nobody},
		"no kubeconfig":    {"--config", i.path},
		"forbidden":        {"--config", i.path, nobody, "--wait=1h"},
	} {
		stdout, stderr, code := outcomeOf(t, append([]string{"diff"}, args...)...)
		assert.Equal(t, 2, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
}

func TestDiffNeedsOnlyToReadAndSaysWhatWouldBeHeld(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 100)
	reader := i.env.User(t, clustertest.Rule("", "namespaces", "list"), clustertest.Rule("", "serviceaccounts", "list"))
	reader.Grant(t, i.name, i.onRecord("get"))
	diff := func(args ...string) (d inspect.Diff, stderr string, code int) {
		stdout, stderr, code := outcomeOf(t, append([]string{"diff", "-o", "json", "--config", i.path, "--kubeconfig", reader.Kubeconfig(t)}, args...)...)
		require.NoError(t, json.Unmarshal([]byte(stdout), &d), stderr)
		return d, stderr, code
	}
	_, stderr, code := diff()
	assert.Zero(t, code)
	assert.Empty(t, stderr)

	i.tenants.Create(t, 2)
	i.provisioned(i.tenants.CreateOthers(t, 6)...)
	d, stderr, code := diff("--wait=1ms")
	assert.Equal(t, []int{1, 2, 6, 6}, []int{code, d.Create, d.Delete, d.Held})
	assert.Contains(t, stderr, "still differs after 1ms")
	d, _, code = diff("--force-sweep")
	assert.Equal(t, []int{1, 2, 6, 0}, []int{code, d.Create, d.Delete, d.Held})
	assert.Equal(t, 6, i.accounts())
}

func TestExplainGivesTheRestIfItMayNotReadTheObjects(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	viewer := i.env.User(t, clustertest.Rule("", "namespaces", "get"))
	stdout, stderr, code := outcomeOf(t, "explain", i.tenants.Create(t, 1)[0], "--config", i.path, "--kubeconfig", viewer.Kubeconfig(t))
	assert.Zero(t, code)
	assert.Contains(t, stdout, "The config selects it")
	assert.Regexp(t, "warning: its objects are not listed: .*serviceaccounts", stderr)
}

func TestUninstallCanDeleteTheObjectsAndSparesOtherComponents(t *testing.T) {
	t.Parallel()
	i, other := newInstall(t, 0), newInstall(t, 0)
	names := append(i.tenants.Create(t, 2), i.tenants.CreateOthers(t, 1)...)
	i.provisioned(names...)
	other.provisioned(other.tenants.Create(t, 1)...)
	i.writeRecord("v1 ServiceAccount\n", "")
	namespaces := i.env.Admin.CoreV1().Namespaces()
	ns, err := namespaces.Get(t.Context(), names[2], metav1.GetOptions{})
	require.NoError(t, err)
	for _, name := range []string{other.name, i.name} {
		ns.Status.Conditions = append(ns.Status.Conditions, corev1.NamespaceCondition{Type: corev1.NamespaceConditionType("tenantry.io/" + name), Status: corev1.ConditionTrue})
	}
	_, err = namespaces.UpdateStatus(t.Context(), ns, metav1.UpdateOptions{})
	require.NoError(t, err)

	user := i.daemonUser()
	args := []string{"uninstall", "--delete-objects", "--config", i.path, "--kubeconfig", user.Kubeconfig(t)}
	stdout, stderr, code := outcomeOf(t, args...)
	assert.Equal(t, 1, code)
	assert.Contains(t, stdout, "and deleted 3.")
	assert.Regexp(t, "cannot delete ConfigMap .*run this again", stderr)
	user.Grant(t, i.name, i.onRecord("delete"))
	stdout, stderr, code = outcomeOf(t, args...)
	require.Zero(t, code, stderr)
	assert.Regexp(t, `(?s)and deleted 0\..*from 1 namespace.*Deleted the record`, stdout)
	assert.Zero(t, i.accounts())
	assert.Equal(t, 1, other.accounts())
	after, err := namespaces.Get(t.Context(), names[2], metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, ns.Status.Conditions[:1], after.Status.Conditions)
}

func TestUninstallRefusesBesideAProcessWithoutLeases(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	i.tenants.Create(t, 1)
	kubeconfig := "--kubeconfig=" + i.daemonUser().Kubeconfig(t)
	daemon, err := i.env.Cluster.Spawn(i.name, command(t, "run", "--config", i.path, kubeconfig, "--listen=", "--admin-listen="))
	require.NoError(t, err)
	defer daemon.Kill()
	clustertest.EventuallyEqual(t, 1, i.accounts)
	_, stderr, code := outcomeOf(t, "uninstall", "--config", i.path, kubeconfig)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "still runs")
	assert.Equal(t, 1, i.accounts())
}

func TestDiffGivesValuesAndExplainTheFate(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 0)
	names := i.tenants.Create(t, 2)
	for _, ns := range names {
		account := corev1ac.ServiceAccount("runner", ns).WithLabels(map[string]string{"tenantry.io/owner": i.name}).WithAnnotations(map[string]string{"note": ns + "\x1b[2J"})
		_, err := i.env.Admin.CoreV1().ServiceAccounts(ns).Apply(t.Context(), account, metav1.ApplyOptions{FieldManager: i.name})
		require.NoError(t, err)
	}
	flags := []string{"--config", i.path, "--kubeconfig", i.env.User(t, clustertest.Rule("*", "*", "get", "list")).Kubeconfig(t)}
	stdout, _, _ := outcomeOf(t, append([]string{"diff"}, flags...)...)
	assert.Regexp(t, `in 2 namespaces.*\n.*\n +fields: +metadata.annotations.note: "\$\(NAMESPACE\)\\u001b\[2J" -> \(none\)\n`, stdout)
	stdout, _, _ = outcomeOf(t, append([]string{"diff", "-o", "json"}, flags...)...)
	assert.Contains(t, strings.Join(strings.Fields(stdout), ""),
		`"fields":["metadata.annotations.note"],"values":[{"path":"metadata.annotations.note","old":"$(NAMESPACE)\u001b[2J"}]`)
	stdout, _, _ = outcomeOf(t, append([]string{"explain", names[0]}, flags...)...)
	assert.Regexp(t, `ON LEAVE +WHY\n *ServiceAccount runner +\S+ +pending +deleted +update: `, stdout)
}
