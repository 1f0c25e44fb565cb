package fission_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

var readNamespaces = clustertest.Rule("", "namespaces", "list", "watch")

func newManager(t *testing.T, user *clustertest.User, c fission.Config, subscribers ...fission.NamespaceSubscriber) *fission.NamespaceManager {
	t.Helper()
	m, err := fission.NewNamespaceManager(user.Config, c)
	require.NoError(t, err)
	for _, s := range subscribers {
		require.NoError(t, m.Subscribe(s))
	}
	return m
}

// run returns once m is ready.
func run(t *testing.T, m *fission.NamespaceManager) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- fission.RunManagedNamespaceWatcher(ctx, m) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	clustertest.Receive(t, "the manager to be ready", m.Manager().Ready())
	return stop
}

func awaitResolved(t *testing.T, m *fission.NamespaceManager, want ...string) {
	t.Helper()
	slices.Sort(want)
	clustertest.EventuallyEqual(t, want, func() []string { return append([]string(nil), m.Resolver().Snapshot()...) })
}

// A journal notes each namespace's calls.
type journal struct {
	mu    sync.Mutex
	calls map[string][]string
}

func (j *journal) note(namespace, call string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.calls == nil {
		j.calls = map[string][]string{}
	}
	j.calls[namespace] = append(j.calls[namespace], call)
}

func (j *journal) of(namespace string) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.calls[namespace])
}

func (j *journal) subscriber() fission.NamespaceSubscriber {
	return fission.NamespaceSubscriber{
		Name: "journal",
		AddFunc: func(_ context.Context, t tenantry.Tenant) error {
			j.note(t.Name, "add")
			return nil
		},
		RemoveFunc: func(_ context.Context, t tenantry.Tenant, s fission.RemovalStrategy) error {
			j.note(t.Name, map[fission.RemovalStrategy]string{fission.TrackOnly: "forget", fission.DispatchRemove: "clean"}[s])
			return nil
		},
	}
}

func onAdd(add func(context.Context, tenantry.Tenant) error) fission.NamespaceSubscriber {
	return fission.NamespaceSubscriber{
		Name: "probe", AddFunc: add,
		RemoveFunc: func(context.Context, tenantry.Tenant, fission.RemovalStrategy) error { return nil },
	}
}
