package clustertest

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/localcluster"
)

// A User is subject to RBAC and to flow control, as the product is in real use.
type User struct {
	Name   string
	Config *rest.Config // with client-go's defaults

	cluster *localcluster.Cluster
}

// Rule allows verbs on one resource. The core group is "".
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// User returns a new user with the given cluster-wide rights.
func (e *Env) User(t testing.TB, clusterRules ...rbacv1.PolicyRule) *User {
	t.Helper()
	name := "user-" + rand.String(8)
	config, err := e.Cluster.UserConfig(name)
	require.NoError(t, err)
	user := &User{Name: name, Config: config, cluster: e.Cluster}
	if len(clusterRules) > 0 {
		user.Grant(t, "", clusterRules...)
	}
	return user
}

// Grant adds rights in a namespace, or cluster-wide if namespace is empty. Both it
// and revoke return once the authorizer agrees.
func (u *User) Grant(t testing.TB, namespace string, rules ...rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	grant, err := u.cluster.Grant(t.Context(), u.Name, namespace, rules...)
	require.NoError(t, err)
	return func() {
		t.Helper()
		// The test's context has ended if this runs as a clean-up.
		require.NoError(t, grant.Revoke(context.WithoutCancel(t.Context())))
	}
}

// Kubeconfig writes the user's credentials to a file that lasts as long as the test.
func (u *User) Kubeconfig(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, localcluster.WriteKubeconfig(path, u.Config))
	return path
}
