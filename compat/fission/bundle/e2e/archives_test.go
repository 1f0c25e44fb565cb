package e2e

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

// The pruner runs once a minute at most, so this test starts first and waits beside the others.
func TestOnlyStockPrunesALateTenantsArchives(t *testing.T) {
	folders := map[bool]string{}
	for _, stock := range []bool{true, false} {
		f := &fixture{T: t, stock: stock, pods: newStandIn(t)}
		folders[stock], f.ns = t.TempDir(), f.namespace()
		for _, name := range []string{"used", "orphan"} {
			path, old := filepath.Join(folders[stock], name), time.Now().Add(-time.Hour)
			require.NoError(t, os.WriteFile(path, []byte("code"), 0o600))
			require.NoError(t, os.Chtimes(path, old, old))
		}
		address := "http://storagesvc.fission/v1/archive?id=" + url.QueryEscape(filepath.Join(folders[stock], "used"))
		require.NoError(t, cluster.CreatePackage(t.Context(), f.ns, "code", fv1.Archive{Type: fv1.ArchiveTypeUrl, URL: address}))
		f.run(rig.Storage, "", "PRUNE_INTERVAL=1", "SUBDIR=.."+folders[stock]) // its folder is below /fission
	}
	t.Parallel()
	gone := func(stock bool, name string) bool {
		_, err := os.Stat(filepath.Join(folders[stock], name))
		return os.IsNotExist(err)
	}
	require.NoError(t, rig.Await(t.Context(), 2*time.Minute, "both have pruned", func() bool { return gone(true, "used") && gone(false, "orphan") }))
	assert.False(t, gone(false, "used"))
}
