package daemon_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

// start runs the daemon until it is ready.
func start(t *testing.T, c *config.Config, user *clustertest.User) (requests *apirecord.Recorder, running daemon.Running, stop func()) {
	return startWith(t, daemon.Options{Config: c}, user)
}

func startWith(t *testing.T, opts daemon.Options, user *clustertest.User) (requests *apirecord.Recorder, running daemon.Running, stop func()) {
	requests = &apirecord.Recorder{}
	ctx, cancel := context.WithCancel(context.Background())
	started, done := make(chan daemon.Running, 1), make(chan error, 1)
	go func() {
		defer close(started)
		opts.REST, opts.Listen, opts.Started = requests.Wrap(user.Config), "127.0.0.1:0", func(r daemon.Running) { started <- r }
		done <- daemon.Run(ctx, opts)
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	running = clustertest.Receive(t, "the start", started)
	require.NotNil(t, running.Manager)
	clustertest.Receive(t, "readiness", running.Manager.Ready())
	return requests, running, stop
}

// state is the sorted namespaces that have each of the three things that the sample gives a tenant.
type state struct{ Conditions, Accounts, Bindings []string }

func stateOf(t *testing.T, env *clustertest.Env) state {
	var s state
	namespaces, err := env.Admin.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, ns := range namespaces.Items {
		for _, c := range ns.Status.Conditions {
			if c.Type == "tenantry.io/tenantry" && c.Status == corev1.ConditionTrue {
				s.Conditions = append(s.Conditions, ns.Name)
			} else if c.Type == "tenantry.io/tenantry" {
				s.Conditions = append(s.Conditions, ns.Name+": "+c.Message)
			}
		}
	}
	runner := metav1.ListOptions{FieldSelector: "metadata.name=runner"}
	accounts, err := env.Admin.CoreV1().ServiceAccounts("").List(t.Context(), runner)
	require.NoError(t, err)
	for _, account := range accounts.Items {
		s.Accounts = append(s.Accounts, account.Namespace)
	}
	bindings, err := env.Admin.RbacV1().RoleBindings("").List(t.Context(), runner)
	require.NoError(t, err)
	for _, binding := range bindings.Items {
		s.Bindings = append(s.Bindings, binding.Subjects[0].Namespace)
	}
	for _, names := range [][]string{s.Conditions, s.Accounts, s.Bindings} {
		slices.Sort(names)
	}
	return s
}

// The sample names its namespaces, so it gets a cluster of its own.
func TestSlowSampleConfigServes500Tenants(t *testing.T) {
	env := clustertest.Own(t)
	c, err := config.Load("../../../examples/tenantry.yaml")
	require.NoError(t, err)
	_, err = env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Coordination.Namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	user := env.User(t)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		user.Grant(t, namespace, rules...)
	}
	tenants := env.Tenants(t)
	c.Selector = tenants.Selector
	all := append([]string{"default"}, tenants.Create(t, 500)...)
	tenants.CreateOthers(t, 5)
	waitFor := func(names []string) {
		t.Helper()
		clustertest.EventuallyEqual(t, state{names, names, names}, func() state { return stateOf(t, env) })
	}
	last := all[len(all)-1]

	began := time.Now()
	requests, _, stop := start(t, c, user)
	t.Logf("ready after %s and %d requests", time.Since(began), requests.Count())
	waitFor(all)
	assert.Equal(t, len(all), requests.Count(apirecord.Verb("patch"), apirecord.Resource("rolebindings")))

	tenants.Unlabel(t, last)
	waitFor(all[:len(all)-1])
	tenants.Label(t, last)
	waitFor(all)
	stop()
	assert.Empty(t, requests.Requests(apirecord.Status(403)))

	requests, running, stop := start(t, c, user)
	for _, ns := range all {
		clustertest.Eventually(t, ns+" is active again", func() bool { return running.Manager.Active(ns) })
	}
	require.NoError(t, env.Admin.RbacV1().RoleBindings(last).Delete(t.Context(), "runner", metav1.DeleteOptions{}))
	waitFor(all)
	stop()
	writes := requests.Requests(apirecord.Request.IsWrite, func(r apirecord.Request) bool { return r.Resource != "leases" && r.Resource != "events" })
	require.Len(t, writes, 3, "the repair, between signing on and off in the record")
	assert.Equal(t, []string{c.Provision.Namespace, last, c.Provision.Namespace}, []string{writes[0].Namespace, writes[1].Namespace, writes[2].Namespace})
}
