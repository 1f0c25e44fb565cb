package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/inspect"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/shard"
)

func outcomeOf(t *testing.T, args ...string) (stdout, stderr string, code int) {
	var out, errOut strings.Builder
	cmd := command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	_ = cmd.Run() // the exit code tells
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func TestStatusAndExplainReadWhatAComponentStored(t *testing.T) {
	t.Parallel()
	const failure = "no route \x1b[2J\u009b"
	env := clustertest.Shared(t)
	tenants := env.Tenants(t)
	names, home := tenants.Create(t, 2), tenants.CreateOthers(t, 1)[0]
	component := env.User(t)
	needs := rights.For(&config.Config{Selector: tenants.Selector, Conditions: true, Coordination: &config.Coordination{Namespace: home}}, nil)
	for namespace, rules := range needs.ByNamespace() {
		component.Grant(t, namespace, rules...)
	}
	mgr, err := tenantry.New(component.Config, tenantry.Options{
		Name: "edge", Selector: tenants.Selector, Shards: 4, Conditions: true, Coordination: &tenantry.Coordination{Namespace: home, Identity: "pod-a"},
	})
	require.NoError(t, err)
	require.NoError(t, mgr.Subscribe(tenantry.Subscriber{
		Name: "router", Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
		Add: func(_ context.Context, t tenantry.Tenant) error {
			if t.Name == names[0] {
				return errors.New(failure)
			}
			return nil
		},
	}))
	done := make(chan error)
	go func() { done <- mgr.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })

	viewer := env.User(t, clustertest.Rule("", "namespaces", "get", "list"))
	kubeconfig := "--kubeconfig=" + viewer.Kubeconfig(t)
	clustertest.Eventually(t, "explain names the cause, with no right on Leases", func() bool {
		stdout, stderr, code := outcomeOf(t, "explain", names[0], kubeconfig)
		require.Zero(t, code, stderr)
		require.Contains(t, stderr, "you may not list Leases")
		return strings.Contains(stdout, `Add: no route \x1b[2J\u009b`)
	})

	viewer.Grant(t, home, clustertest.Rule("coordination.k8s.io", "leases", "list"))
	clustertest.Eventually(t, "status has both tenants", func() bool {
		stdout, _, _ := outcomeOf(t, "status", "-n", home, kubeconfig)
		return strings.Contains(strings.Join(strings.Fields(stdout), " "), "edge 2 1 1 4/4 "+home)
	})
	for _, format := range []string{"json", "yaml"} {
		stdout, stderr, _ := outcomeOf(t, "explain", names[0], "-n", home, "-o", format, kubeconfig)
		assert.Empty(t, stderr)
		assert.False(t, strings.ContainsAny(stdout, "\x1b\u009b"))
		assert.Equal(t, format == "json", json.Valid([]byte(stdout)))
		var e inspect.Explanation
		require.NoError(t, yaml.Unmarshal([]byte(stdout), &e))
		require.Len(t, e.Components, 1)
		found := e.Components[0]
		assert.Equal(t, []string{"router", "router: Add: " + failure}, []string{found.Part, found.Message})
		assert.Equal(t, shard.Of(names[0], 4), *found.Shard)
		assert.Contains(t, found.Owner, "pod-a_")
	}

	stdout, _, code := outcomeOf(t, "explain", home, kubeconfig)
	assert.Zero(t, code)
	assert.Contains(t, stdout, "is not a tenant")
	stdout, _, _ = outcomeOf(t, "__complete", "explain", kubeconfig, "")
	assert.Contains(t, stdout, names[1]+"\n")

	for want, args := range map[string][]string{
		`namespaces "absent" not found`: {"explain", "absent", kubeconfig},
		"name one namespace":            {"explain", kubeconfig},
		"use one of text, json, yaml":   {"status", "-o", "xml", kubeconfig},
		`context "other"`:               {"status", "--context", "other", kubeconfig},
		"cannot list namespaces":        {"status", "--kubeconfig", env.User(t).Kubeconfig(t)},
	} {
		stdout, stderr, code := outcomeOf(t, args...)
		assert.Equal(t, 1, code, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
}

func TestVersionCompletionAndExamples(t *testing.T) {
	t.Parallel()
	stdout, _, _ := outcomeOf(t, "version")
	assert.Regexp(t, `^tenantry \S+ \(go1`, stdout)
	stdout, _, _ = outcomeOf(t, "completion", "bash")
	assert.Contains(t, stdout, "__start_tenantry")
	for _, cmd := range newRootCommand().Commands() {
		assert.Contains(t, cmd.Example, "tenantry "+cmd.Name())
	}
}
