package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestConfigFromNamesWhatIsWrongUntilItWorks(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	user, home := env.User(t), env.Tenants(t).CreateOthers(t, 1)[0]
	from := "configmap/" + home + "/config"
	check := func(args ...string) string {
		out, _ := command(t, append([]string{"check", "--kubeconfig", user.Kubeconfig(t)}, args...)...).CombinedOutput()
		return string(out)
	}
	grant := func(verb string) {
		rule := clustertest.Rule("", "configmaps", verb)
		rule.ResourceNames = []string{"config"}
		user.Grant(t, home, rule)
	}
	assert.Contains(t, check("--config-from", from, "--config", samplePath), "use one of them")
	assert.Contains(t, check("--config-from="), "write configmap/NAMESPACE/NAME")
	assert.Regexp(t, "cannot read the config from "+from+": .* forbidden", check("--config-from", from))
	grant("get")
	assert.Contains(t, check("--config-from", from), "not found; create it")

	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Data: map[string]string{"tenantry.yaml": "namespaces: [a]"}}
	_, err := env.Admin.CoreV1().ConfigMaps(home).Create(t.Context(), stored, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Contains(t, check("--config-from", from), "missing right: watch configmaps named config in namespace "+home+", to follow the config")
	grant("watch")
	assert.Contains(t, check("--config-from", from), "ok: ")
	assert.Contains(t, check("--config-from", from, "--offline", "--shards=3"), "shards: 3")
}

func TestConfigOnStandardInput(t *testing.T) {
	t.Parallel()
	const text = "selector: tier=gold"
	for input, want := range map[string]string{
		text: text,
		fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {tenantry.yaml: %q}}", text): text,
		"selecter: a": `standard input:1: unknown field "selecter"`,
		"\n":          "standard input is empty",
	} {
		cmd := command(t, "check", "--offline", "--config", "-")
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		assert.Equal(t, want == text, err == nil, "%s", out)
		assert.Contains(t, string(out), want)
	}
}
