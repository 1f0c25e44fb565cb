package provision_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
)

func TestDeletesAfterSetSelectorPassTheGuard(t *testing.T) {
	in := newInstall(t)
	names, others := in.tenants.Create(t, 7), in.tenants.CreateOthers(t, 7)
	only := func(namespaces []string) string {
		return "kubernetes.io/metadata.name in (" + strings.Join(namespaces, ",") + ")"
	}
	p := in.start(account).waitActive(names...)

	require.NoError(t, p.SetSelector(only(names[1:])))
	in.waitHas(false, accounts, names[0], "runner")

	require.NoError(t, p.SetSelector(only(others)))
	p.waitActive(others...).waitLog("7 of the 7 provisioned namespaces")
	for _, ns := range names[1:] {
		p.waitRemoved(ns)
	}
	p.stop()
	assert.Equal(t, 1, p.requests.Count(apirecord.Verb("delete")))
}
