package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestFissionPresetWorksWithNoFileAndOnlyTheRightsThatCheckNames(t *testing.T) {
	t.Parallel()
	env, ctx := clustertest.Shared(t), t.Context()
	names := env.Tenants(t).CreateOthers(t, 3)
	static, redirect, labelled := names[0], names[1], names[2]
	accounts := env.Admin.CoreV1().ServiceAccounts
	helms, err := accounts(static).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "fission-fetcher"}}, metav1.CreateOptions{FieldManager: "helm"})
	require.NoError(t, err)

	user := env.User(t)
	flags := []string{"--preset", "fission", "--control-plane-namespace", "fission", "--kubeconfig", user.Kubeconfig(t)}
	out, err := command(t, append([]string{"check"}, flags...)...).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "missing right: get packages.fission.io")
	c, err := config.Parse("c.yaml", []byte("{preset: fission, controlPlaneNamespace: fission}"))
	require.NoError(t, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		user.Grant(t, namespace, rules...)
	}
	out, err = command(t, append([]string{"check"}, flags...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)

	cmd := command(t, append([]string{"run", "--listen=", "--admin-listen="}, flags...)...)
	cmd.Env = append(cmd.Env, "FISSION_RESOURCE_NAMESPACES="+static+",", "FISSION_FUNCTION_NAMESPACE="+redirect)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	defer func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, cmd.Wait())
	}()
	label := func(jsonValue string) {
		patch := `{"metadata":{"labels":{"fission.io/managed":` + jsonValue + `}}}`
		_, err := env.Admin.CoreV1().Namespaces().Patch(ctx, labelled, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	may := func(account, verb, group, resource, namespace string) bool {
		review, err := env.Admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: group, Resource: resource},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		return review.Status.Allowed
	}
	label(`"true"`)
	for _, ns := range names {
		clustertest.Eventually(t, "every account has its rights in "+ns, func() bool {
			return may(ns+":fission-fetcher", "create", "", "events", ns) && may(ns+":fission-builder", "get", "fission.io", "packages", ns) &&
				may("fission:fission-executor", "create", "apps", "deployments", ns) && may("fission:fission-router", "watch", "fission.io", "httptriggers", ns) &&
				may("fission:fission-buildermgr", "update", "fission.io", "packages", ns)
		})
	}
	assert.False(t, may(labelled+":fission-builder", "get", "", "pods", labelled))
	assert.False(t, may(labelled+":fission-fetcher", "list", "", "secrets", labelled))
	assert.False(t, may(labelled+":fission-fetcher", "get", "", "secrets", static))
	_, err = accounts(labelled).Get(ctx, "fission-fetcher", metav1.GetOptions{})
	require.NoError(t, err)

	label("null")
	clustertest.Eventually(t, "the account and the control plane's rights are gone", func() bool {
		_, err := accounts(labelled).Get(ctx, "fission-fetcher", metav1.GetOptions{})
		return apierrors.IsNotFound(err) && !may("fission:fission-executor", "create", "apps", "deployments", labelled)
	})
	after, err := accounts(static).Get(ctx, helms.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, helms, after)
}
