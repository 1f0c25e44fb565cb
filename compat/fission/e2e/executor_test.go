package e2e

import (
	"context"
	"testing"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestAFunctionFollowsItsNamespaceInAndOutAndInAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ns := f.tenants.CreateOthers(t, 1)[0]
	fn := f.createFunction(ns, "hello")
	e := f.start(fission.Config{})
	require.Nil(t, e.of(ns))

	f.tenants.Label(t, ns)
	deployment := f.awaitDeployment(fn)
	for _, available := range []bool{true, false, true} {
		f.setAvailable(deployment, available)
		f.awaitValid(e, fn, available)
	}
	listers := e.of(ns).resources.Core().V1()
	listed, err := listers.Functions().Lister().Functions(ns).List(labels.Everything())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, fn.UID, listed[0].UID)
	_, err = listers.Environments().Lister().Environments(ns).Get("absent")
	assert.True(t, apierrors.IsNotFound(err), "%v", err)

	// The second function is still starting when the tenant leaves.
	starting := f.createFunction(ns, "starting")
	unready := f.awaitDeployment(starting)
	f.tenants.Unlabel(t, ns)
	clustertest.Eventually(t, "the tenant is removed", func() bool { return len(e.namespaces.Snapshot()) == 0 })
	assert.Nil(t, e.of(ns))
	f.setAvailable(unready, true)
	f.awaitCreations(2)

	f.tenants.Label(t, ns)
	f.awaitValid(e, fn, true)
	f.awaitValid(e, starting, true)
	assert.Equal(t, deployment.UID, f.awaitDeployment(fn).UID)
	_, err = f.admin.CoreV1().Environments(ns).Patch(t.Context(), fn.Name, types.MergePatchType, []byte(`{"spec":{"runtime":{"image":"runtime:2"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	clustertest.EventuallyEqual(t, "runtime:2", func() string { return f.awaitDeployment(fn).Spec.Template.Spec.Containers[0].Image })
	assert.Zero(t, f.requests.Count(apirecord.Verb("delete")), "leaving is not a deletion")

	require.NoError(t, f.admin.CoreV1().Functions(ns).Delete(t.Context(), fn.Name, metav1.DeleteOptions{}))
	clustertest.Eventually(t, "the executor has deleted the Deployment", func() bool {
		return f.requests.Count(apirecord.Verb("delete"), apirecord.Resource("deployments"), apirecord.Status(200)) == 1
	})
	assert.Empty(t, f.deploymentsOf(fn))
	assert.Equal(t, unready.UID, f.awaitDeployment(starting).UID)
}

func TestWatchesDoNotGrowWithTenants(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	e := f.start(fission.Config{})
	const watches = 5 // Namespaces, and the executor's four kinds
	total := 0
	for _, more := range []int{5, 45} {
		names := f.tenants.Create(t, more)
		total += more
		clustertest.EventuallyEqual(t, total, func() int { return len(e.namespaces.Resolver().Snapshot()) })
		fn := f.createFunction(names[more-1], "hello")
		f.setAvailable(f.awaitDeployment(fn), true)
		f.awaitValid(e, fn, true)
		assert.Equal(t, watches, f.requests.OpenWatches(), "at %d tenants", total)
	}
}

func TestAStockExecutorsDeploymentIsAdoptedWithoutARollout(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	names := f.tenants.Create(t, 5)
	fn := f.createFunction(names[0], "hello")
	stop := f.background(func(ctx context.Context) error { return runStock(ctx, f.clients, "stock", names) })
	before := f.awaitDeployment(fn)
	f.setAvailable(before, true)
	f.awaitCreations(1)
	clustertest.EventuallyEqual(t, 4*len(names), func() int { return f.requests.OpenWatches() })
	stop()

	e := f.start(fission.Config{AdoptExistingResources: true, CleanupOldExecutorObjects: true, Alone: true})
	f.awaitValid(e, fn, true)
	after := f.awaitDeployment(fn)
	assert.Equal(t, before.UID, after.UID)
	assert.Equal(t, before.Spec, after.Spec)
	assert.Equal(t, e.namespaces.InstanceID(tenantry.Tenant{Name: fn.Namespace}), after.Annotations[fv1.EXECUTOR_INSTANCEID_LABEL])
	assert.Equal(t, 3, f.requests.Count(apirecord.Verb("patch")), "the Deployment, Service and autoscaler are re-stamped")
	assert.Zero(t, f.requests.Count(apirecord.Verb("update", "delete")), "Fission takes the stamp for its own")
}

func TestTheFunctionNamespaceTakesTheWorkloadsOfDefault(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: functionNamespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	e := f.start(fission.Config{Options: tenantry.Options{Namespaces: []string{metav1.NamespaceDefault}}, FunctionNamespace: functionNamespace})
	fn := f.createFunction(metav1.NamespaceDefault, "hello")
	deployment := f.awaitDeployment(fn)
	assert.Equal(t, functionNamespace, deployment.Namespace)
	f.setAvailable(deployment, true)
	f.awaitValid(e, fn, true)
}
