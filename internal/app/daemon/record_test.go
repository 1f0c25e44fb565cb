package daemon_test

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestApprovalLosesNoWriteThatComesBetween(t *testing.T) {
	env := clustertest.Shared(t)
	home := env.Tenants(t).CreateOthers(t, 1)[0]
	records := env.Admin.CoreV1().ConfigMaps(home)
	stored, err := records.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "shop-provisioned-kinds"},
		Data:       map[string]string{"kinds": "v1 Secret\n", "state": `{"held": {"a": {"count": 2, "cause": "budget"}}}`},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	user := env.User(t)
	user.Grant(t, home, clustertest.Rule("", "configmaps", "get", "update"))

	interfere := sync.OnceFunc(func() {
		stored.Data["kinds"], stored.Data["note"] = "v1 Secret\nv1 Service\n", "theirs"
		_, err := records.Update(t.Context(), stored, metav1.UpdateOptions{})
		assert.NoError(t, err)
	})
	restConfig := rest.CopyConfig(user.Config)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPut {
				interfere()
			}
			return next.RoundTrip(r)
		})
	})
	before, err := daemon.Approve(t.Context(), &config.Config{Name: "shop", Provision: config.Provision{Namespace: home}}, restConfig)
	require.NoError(t, err)
	assert.Equal(t, map[string]policy.Hold{"a": {Count: 2, Cause: policy.OverBudget}}, before.Held)

	stored, err = records.Get(t.Context(), stored.Name, metav1.GetOptions{})
	require.NoError(t, err)
	after, err := policy.ParseRecord(stored.Data)
	require.NoError(t, err)
	assert.Empty(t, after.Held)
	assert.Equal(t, map[string]int{"a": 2}, after.Approved)
	assert.Len(t, after.Kinds, 2)
	assert.Equal(t, "theirs", stored.Data["note"])
}
