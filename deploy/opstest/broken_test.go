package opstest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// withholdBind takes away the right to bind "view", which breaks the tenants that join from now on.
func (r *release) withholdBind() (grant func()) {
	roles := r.env.Admin.RbacV1().ClusterRoles()
	role, err := roles.Get(r.Context(), "tenantry-"+r.name, metav1.GetOptions{})
	require.NoError(r, err)
	whole := slices.Clone(role.Rules)
	set := func(rules []rbacv1.PolicyRule) {
		role.Rules = rules
		role, err = roles.Update(r.Context(), role, metav1.UpdateOptions{})
		require.NoError(r, err)
	}
	binds := func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Verbs, "bind") }
	set(slices.DeleteFunc(role.Rules, binds))
	clustertest.Eventually(r, "the right is gone", func() bool {
		// The daemon copies it into the spare role for as long as the server believes that it has it.
		spare, err := roles.Get(r.Context(), role.Name+":spare", metav1.GetOptions{})
		require.NoError(r, err)
		spare.Rules = slices.DeleteFunc(spare.Rules, binds)
		_, err = roles.Update(r.Context(), spare, metav1.UpdateOptions{})
		return err == nil && !strings.Contains(r.run("kubectl", "auth", "can-i", "--list", "--as", "system:serviceaccount:"+r.name+":tenantry-"+r.name), "bind]")
	})
	return func() { set(whole) }
}

func TestEveryToolNamesAMissingRightUntilItIsGranted(t *testing.T) {
	t.Parallel()
	const cause = "needs the right to bind ClusterRole view"
	r := install(t, clustertest.Shared(t), "bank", provisioning(account, binding("ClusterRole", "view"))+"replicas: 1")
	r.awaitActive(r.tenants.Create(t, 3)...)
	m, page := r.monitor(), openBrowser(t, "http://"+r.replicas[0].adminAddress)
	conditions := alerts(t)
	for name, condition := range conditions {
		assert.False(t, m.holds(condition), name)
	}

	grant := r.withholdBind()
	broken := r.tenants.Create(t, 1)[0]
	clustertest.Eventually(t, "the alert's condition holds", func() bool { return m.holds(conditions["TenantryTenantsStuck"]) })
	assert.Contains(t, r.run("kubectl", "describe", "namespace", broken), cause)
	explanation := r.run(binary, "explain", broken)
	assert.Regexp(t, `Failing part: +provision\nCause: .*RoleBinding.*`+cause, explanation)
	assert.Regexp(t, broken+` .*Failed .*`+cause, r.run(binary, "status"))
	page.awaitText("#tenants", broken, "provision", cause)
	page.awaitText("#summary", "4 tenants, 1 unhealthy")

	grant()
	r.awaitActive(broken)
	assert.Regexp(t, `State: +Active`, r.run(binary, "explain", broken))
	assert.NotContains(t, r.run(binary, "status"), broken)
	page.awaitText("#summary", "4 tenants, 0 unhealthy")
	clustertest.Eventually(t, "the alert's condition ends", func() bool { return !m.holds(conditions["TenantryTenantsStuck"]) })
}
