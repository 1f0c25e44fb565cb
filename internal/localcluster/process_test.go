package localcluster

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func groupWithChild(t *testing.T) (*group, *Process) {
	t.Helper()
	g, err := newGroup()
	require.NoError(t, err)
	t.Cleanup(func() { _ = g.close() })
	child, err := g.spawn("child", exec.Command("sleep", "600"))
	require.NoError(t, err)
	return g, child
}

func requireEnded(t *testing.T, p *Process) {
	t.Helper()
	select {
	case <-p.Done():
	case <-time.After(time.Minute):
		require.Fail(t, "the process is still running")
	}
}

func TestStopLeavesNothing(t *testing.T) {
	g, child := groupWithChild(t)
	require.NoError(t, g.close())
	requireEnded(t, child)
	assert.NoDirExists(t, g.dir)

	require.NoError(t, g.close())
	_, err := g.spawn("late", exec.Command("sleep", "600"))
	assert.ErrorContains(t, err, "the cluster is stopped")
}

func TestDeathOfTheParentLeavesNothing(t *testing.T) {
	g, child := groupWithChild(t)
	// This is all that the kernel does for a parent that is killed.
	require.NoError(t, g.lifeline.Close())
	requireEnded(t, child)
	assert.NoDirExists(t, g.dir)
}

func TestFailedStartQuotesTheLogAndLeavesNothing(t *testing.T) {
	assets, temp := t.TempDir(), t.TempDir()
	require.NoError(t, writeScripts(assets, "echo no space left on device >&2; exit 3", etcd, apiServer))
	t.Setenv(VersionEnv, "")
	t.Setenv(assetsEnv, assets)
	t.Setenv("TMPDIR", temp)

	_, err := Start(t.Context(), Options{})
	assert.ErrorContains(t, err, "etcd: ended early (exit status 3)")
	assert.ErrorContains(t, err, "no space left on device")
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
}
