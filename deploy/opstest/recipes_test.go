package opstest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestKustomizeStoresTheSameConfigAsTheFiles(t *testing.T) {
	t.Parallel()
	want := output(t, tool(t, binary, "check", "--offline", "--config", example+"/tenantry.yaml"))
	check := tool(t, binary, "check", "--offline", "--config", "-")
	check.Stdin = strings.NewReader(output(t, tool(t, "kubectl", "kustomize", example)))
	assert.Equal(t, want, output(t, check))

	env := clustertest.Shared(t)
	_, err := env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: home}}, metav1.CreateOptions{})
	require.NoError(t, err)
	admin := newRelease(t, env, "platform")
	admin.run("kubectl", "apply", "--server-side", "-k", example)
	stored := admin.run(binary, "check", "--offline", "--config-from", "configmap/"+home+"/platform")
	assert.Equal(t, want, strings.Replace(stored, "# needs get, watch configmaps named platform in namespace "+home+", to follow the config\n", "", 1))
}

func TestRenamedInstallTakesItsObjectsOver(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	old := install(t, env, "before", provisioning(account, quota)+"replicas: 1")
	names := old.tenants.Create(t, 2)
	old.awaitActive(names...)
	get := func(field string) string {
		return old.run("kubectl", "get", "serviceaccount/runner", "resourcequota/limits", "-n", names[0], "--ignore-not-found", "-o", "jsonpath={..metadata."+field+"}")
	}
	uids := get("uid")
	old.stop()
	old.run(binary, "uninstall", "--config-from", "configmap/before/tenantry-before")
	old.run("helm", "uninstall", "before", "-n", "before")

	renamed := install(t, env, "after", provisioning(steered(account, `adopt: "true"`), steered(quota, `adopt: "true", tenantry.io/keep: "false"`))+"replicas: 1")
	renamed.tenants.Label(t, names...)
	renamed.awaitActive(names...)
	assert.Equal(t, uids, get("uid"))
	assert.Equal(t, "after after", get(`labels.tenantry\.io/owner`))

	renamed.tenants.Unlabel(t, names[0])
	clustertest.EventuallyEqual(t, "runner", func() string { return get("name") })
}
