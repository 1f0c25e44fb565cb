package e2e

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func (f *fixture) kubectl(args string) string {
	f.Helper()
	output, err := cluster.Kubectl(f.Context(), nil, strings.Fields(args)...)
	require.NoError(f, err)
	return string(output)
}

// runOldExecutor runs what stored things in the bundle of v1.22.0: compat/fission, with that bundle's settings and rights.
func (f *fixture) runOldExecutor() (stop func()) {
	f.kubectl("apply -f testdata/old-rights.yaml")
	account, err := cluster.ServiceAccountConfig(f.Context(), rig.Home, "fission-executor")
	require.NoError(f, err)
	old, err := fission.NewNamespaceManager(account, fission.Config{Accounts: &fission.Accounts{}, Options: tenantry.Options{
		Name: "fission-executor", Selector: "fission.io/managed=true", Shards: 1, Conditions: true,
		Coordination: &tenantry.Coordination{Namespace: rig.Home, LeaseDuration: 30 * time.Second},
	}})
	require.NoError(f, err)
	ctx, cancel := context.WithCancel(f.Context())
	ended := make(chan error, 1)
	go func() { ended <- old.Manager().Run(ctx) }()
	return func() {
		cancel()
		require.NoError(f, <-ended)
	}
}

func TestWhatTheOldBundleStoredIsTakenOverOrRemoved(t *testing.T) {
	f := &fixture{T: t, pods: newStandIn(t), ns: "team-of-old"}
	require.NoError(t, cluster.CreateNamespace(t.Context(), f.ns))
	stopOld := f.runOldExecutor()
	f.setManaged(true)
	f.awaitReason("Active")
	uids := func() string { return f.kubectl("-n " + f.ns + " get serviceaccounts -o jsonpath={..metadata.uid}") }
	accounts := uids()

	f.tenants = f.run(rig.Tenants, "")
	f.start().create(poolmgr)
	f.awaitRoute(poolmgr, true)
	assert.Empty(t, f.deployments("executorType=poolmgr"), "the old executor has the Lease")
	stopOld()
	f.bringUp(poolmgr)
	f.invoke(poolmgr)

	for range 2 {
		_, err := cluster.Command(t.Context(), nil, filepath.Join(cluster.Module, "upgrade.sh"))
		require.NoError(t, err)
	}
	assert.Equal(t, accounts, uids())
	assert.NotContains(t, f.kubectl("-n "+f.ns+" get serviceaccounts,roles,rolebindings -o jsonpath={..labels}{..annotations}"), "tenantry")
	assert.NotRegexp(t, "tenantry-bundle|provisioned-kinds", f.kubectl("-n fission get configmaps,roles,rolebindings,clusterroles,clusterrolebindings -o name"))
	assert.Equal(t, "Active", f.condition(f.ns).Reason)

	f.setManaged(false)
	f.awaitLeft()
	clustertest.EventuallyEqual(t, 0, f.accounts)
}

func TestWorkloadsSurviveTheMoveFromStock(t *testing.T) {
	f := newBareFixture(t, true).start()
	f.serve()
	workloads := f.specs()
	f.executor.Kill()

	f.stock = false
	next := f.run(rig.Executor, "")
	f.behindService.Store(next)
	f.awaitReason("Active")
	f.invoke(poolmgr)
	assert.EqualValues(t, 1, f.pods.specialized.Load())
	assert.Subset(t, f.specs(), workloads)
	f.assertNoWorkloadDeleted(next)
}

func TestTheDaemonsPresetHasTheRightsOfTheChart(t *testing.T) {
	objects, err := preset.Objects(rig.Home)
	require.NoError(t, err)
	bindings, err := cluster.Admin().RbacV1().RoleBindings("default").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	// The components keep their Leases at home, the daemon makes the accounts, and a Role cannot grant CRDs.
	leftOut := []string{"leases", "localsubjectaccessreviews", "roles", "rolebindings", "customresourcedefinitions"}
	compared := 0
	for _, object := range objects {
		if object.GetKind() != "Role" {
			continue
		}
		var ours rbacv1.Role
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &ours))
		account, charts := strings.TrimPrefix(ours.Name, "tenantry-"), []rbacv1.PolicyRule{}
		for _, binding := range bindings.Items {
			if binding.Subjects[0].Name == account && binding.RoleRef.Kind == "Role" {
				role, err := cluster.Admin().RbacV1().Roles("default").Get(t.Context(), binding.RoleRef.Name, metav1.GetOptions{})
				require.NoError(t, err)
				charts = append(charts, role.Rules...)
			}
		}
		want := slices.DeleteFunc(flatten(charts), func(right string) bool {
			resource := strings.Fields(right)[1]
			return slices.Contains(leftOut, resource) || account == "fission-executor" && resource == "serviceaccounts"
		})
		assert.Equal(t, want, flatten(ours.Rules), account)
		compared++
	}
	assert.Equal(t, 5, compared)
}

func flatten(rules []rbacv1.PolicyRule) []string {
	rights := sets.New[string]()
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				rights.Insert(verb + " " + resource + " " + strings.Join(rule.APIGroups, ","))
			}
		}
	}
	return sets.List(rights)
}
