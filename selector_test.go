package tenantry_test

import (
	"context"
	"log"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func ExampleManager_SetSelector() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenantry.New(config, tenantry.Options{Selector: "ring=canary"})
	if err != nil {
		log.Fatal(err)
	}
	// Later, while it runs. The canaries notice nothing.
	if err := mgr.SetSelector("ring in (canary,stable)"); err != nil {
		log.Fatal(err)
	}
}

func TestSetSelectorDisturbsOnlyTheTenantsThatDiffer(t *testing.T) {
	f, j := setUp(t, tenantry.Options{Resync: century}), &journal{}
	names, others := f.tenants.Create(t, 2), f.tenants.CreateOthers(t, 1)
	stays, goes, comes := names[0], names[1], others[0]
	var calls atomic.Int32
	count := func(_ context.Context, tenant tenantry.Tenant) error {
		if tenant.Name == stays {
			calls.Add(1)
		}
		return nil
	}
	f.subscribe(j, tenantry.Subscriber{Name: "s", Add: count, Resync: count})
	f.start()
	f.awaitPhase(tenantry.PhaseActive, stays, goes)

	selector := "kubernetes.io/metadata.name in (" + stays + "," + comes + ")"
	require.NoError(t, f.SetSelector(selector))
	f.awaitPhase(tenantry.PhaseActive, comes)
	clustertest.Eventually(t, goes+" has left", func() bool { return !f.Standing(goes).Member })
	j.await(t, goes, "s remove "+string(tenantry.Deselected))
	assert.Equal(t, selector, f.Options().Selector)
	assert.EqualValues(t, 1, calls.Load())
}

func TestSetSelectorRefusesWhatItCannotFollow(t *testing.T) {
	config := &rest.Config{Host: "https://127.0.0.1:1"}
	mgr, err := tenantry.New(config, tenantry.Options{Selector: "a"})
	require.NoError(t, err)
	assert.ErrorContains(t, mgr.SetSelector(" "), "empty")
	assert.ErrorContains(t, mgr.SetSelector("a in ("), "bad selector")
	assert.Equal(t, "a", mgr.Options().Selector)

	mgr, err = tenantry.New(config, tenantry.Options{Namespaces: []string{"a"}})
	require.NoError(t, err)
	assert.ErrorContains(t, mgr.SetSelector("a"), "static list")
}
