package clustertest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// InstallCRD is [localcluster.Cluster.InstallCRD] for a test.
func (e *Env) InstallCRD(t testing.TB, group, kind string) schema.GroupVersionResource {
	t.Helper()
	resource, err := e.Cluster.InstallCRD(t.Context(), group, kind)
	require.NoError(t, err)
	return resource
}
