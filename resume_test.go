package tenantry_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestSlowWatchesResumeAfterACutAndNoticeARestoredEtcd(t *testing.T) {
	t.Parallel()
	env := clustertest.Own(t)
	f := newFixture(t, env, readNamespaces, clustertest.Rule("", "configmaps", "list", "watch")).manage(tenantry.Options{})
	tenants := f.tenants.Create(t, 20)
	f.putConfigMap(tenants[0], "saved")
	restore, err := env.Cluster.Backup(t.Context())
	require.NoError(t, err)
	view := f.configMaps(tenantry.ScopeNamespaced)
	holds := func(want ...string) {
		t.Helper()
		clustertest.Eventually(t, "the view is fresh", func() bool { return slices.Equal(want, names(t, view, tenants[0])) })
	}
	f.start()
	f.awaitPhase(tenantry.PhaseActive, tenants...)

	heal := f.faults.Inject(faults.Cut)
	f.faults.CutWatches()
	clustertest.Eventually(t, "the outage is noticed", func() bool { return f.status(tenants[0]).Waiting != "" })
	f.putConfigMap(tenants[0], "unsaved")
	f.requests.Reset()
	heal()
	holds("saved", "unsaved")
	clustertest.Eventually(t, "no tenant waits", func() bool {
		return !slices.ContainsFunc(f.Snapshot(), func(s tenantry.TenantStatus) bool { return s.Waiting != "" })
	})
	clustertest.Eventually(t, "every watch is open", func() bool { return f.requests.OpenWatches(apirecord.Resource("configmaps")) == len(tenants) })
	assert.Zero(t, f.requests.Count(apirecord.Request.IsLoad, apirecord.Resource("configmaps")))

	require.NoError(t, restore(t.Context()))
	holds("saved")
}
