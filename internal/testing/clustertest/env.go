// Package clustertest gives tests a real API server, and users, tenants and custom
// resources of their own on it. It never skips: without a cluster, a test fails.
package clustertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/leak/leaktest"
)

// An Env is a running cluster, with the controller manager, and unthrottled admin clients for it.
type Env struct {
	Cluster *localcluster.Cluster
	Admin   kubernetes.Interface
	Dynamic dynamic.Interface
}

var shared struct {
	managed bool // Main is running, and will stop the cluster
	once    sync.Once
	env     *Env
	err     error
}

// Main runs a package's tests, stops the shared cluster if one of them started it,
// and then fails the run if any goroutine is left. Call it from TestMain.
func Main(m *testing.M) {
	shared.managed = true
	leaktest.Main(suite{m})
}

type suite struct{ tests *testing.M }

func (s suite) Run() int {
	code := s.tests.Run()
	if shared.env == nil {
		return code
	}
	if err := shared.env.Cluster.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "cannot stop the shared cluster:", err)
		return 1
	}
	return code
}

// Shared returns the cluster that the package's tests share, starting it on first
// use. A test that also uses leaktest.Check calls Shared first.
func Shared(t testing.TB) *Env {
	t.Helper()
	require.True(t, shared.managed, "clustertest.Shared needs a TestMain that calls clustertest.Main")
	shared.once.Do(func() {
		shared.env, shared.err = start(context.Background(), localcluster.Options{ControllerManager: true})
	})
	require.NoError(t, shared.err)
	return shared.env
}

// Own returns a cluster for this test alone, which may therefore kill the API server.
func Own(t testing.TB) *Env {
	t.Helper()
	return OwnWith(t, localcluster.Options{ControllerManager: true})
}

// OwnWith is Own for a cluster with other options.
func OwnWith(t testing.TB, opts localcluster.Options) *Env {
	t.Helper()
	env, err := start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, env.Cluster.Stop()) })
	return env
}

func start(ctx context.Context, opts localcluster.Options) (*Env, error) {
	opts.Progress = os.Stderr
	cluster, err := localcluster.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(cluster.AdminConfig())
	if err != nil {
		return nil, errors.Join(err, cluster.Stop())
	}
	return &Env{Cluster: cluster, Admin: cluster.Admin(), Dynamic: client}, nil
}
