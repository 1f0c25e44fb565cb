package install

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/leak/leaktest"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAuditFindsEachKindOfMismatch(t *testing.T) {
	ctx := t.Context()
	f, err := fixture.Start(ctx, fixture.Load{Tenants: 1, Others: 2}, localcluster.Options{Progress: io.Discard})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Cluster.Stop()) })
	in, err := New(ctx, f)
	require.NoError(t, err)
	core, planted, stray := f.Cluster.Admin().CoreV1(), f.Others.Namespaces[0], f.Others.Namespaces[1]
	require.NoError(t, in.Plant(ctx, []string{planted}))

	found, err := in.Audit(ctx)
	require.NoError(t, err)
	assert.Len(t, found.Missing, 2)
	assert.Len(t, found.Conditions, 1)
	assert.Empty(t, found.LeftBehind)
	assert.Empty(t, found.Touched)

	require.NoError(t, in.Flip(ctx, f.Tenants.Namespaces[0]))
	require.NoError(t, core.ServiceAccounts(planted).Delete(ctx, in.name, metav1.DeleteOptions{}))
	account := applycorev1.ServiceAccount(in.name, stray).WithAutomountServiceAccountToken(false)
	_, err = core.ServiceAccounts(stray).Apply(ctx, account, metav1.ApplyOptions{FieldManager: in.name})
	require.NoError(t, err)

	found, err = in.Audit(ctx)
	require.NoError(t, err)
	assert.Empty(t, found.Missing)
	assert.Empty(t, found.Conditions)
	assert.Len(t, found.LeftBehind, 1)
	assert.Len(t, found.Touched, 1)
}
