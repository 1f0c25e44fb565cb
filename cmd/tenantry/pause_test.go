package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestPauseShowsInEveryCommandUntilResumed(t *testing.T) {
	t.Parallel()
	i := newInstall(t, 100)
	ns := i.tenants.Create(t, 1)[0]
	operator := i.env.User(t, clustertest.Rule("", "namespaces", "get", "list", "patch"), clustertest.Rule("", "serviceaccounts", "list"))
	run := func(args ...string) (stdout string, code int) {
		stdout, stderr, code := outcomeOf(t, append(args, "--kubeconfig", operator.Kubeconfig(t))...)
		return stdout + stderr, code
	}
	looks := [][]string{{"status"}, {"status", "-o", "json"}, {"explain", ns}, {"diff", "--config", i.path}}

	out, code := run("pause", ns, "--reason", ns+" is \x1b[31mon fire")
	require.Zero(t, code, out)
	for _, args := range looks {
		out, _ := run(args...)
		assert.Contains(t, out, ns+" is \\", args)
		assert.NotContains(t, out, "\x1b", args)
	}
	for range 2 {
		out, code = run("resume", ns)
		require.Zero(t, code, out)
	}
	for _, args := range looks {
		out, _ := run(args...)
		assert.NotContains(t, out, ns+" is \\", args)
	}

	out, code = run("pause", ns+"-mistyped")
	assert.Equal(t, 1, code)
	assert.Contains(t, out, "not found")
}
