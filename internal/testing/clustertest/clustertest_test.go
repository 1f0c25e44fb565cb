package clustertest_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

func TestUserHasOnlyTheRightsGranted(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	names := env.Tenants(t).Create(t, 2)
	user := env.User(t)
	config, err := clientcmd.BuildConfigFromFlags("", user.Kubeconfig(t))
	require.NoError(t, err)
	var recorder apirecord.Recorder
	client := kubernetes.NewForConfigOrDie(recorder.Wrap(config))
	list := func(namespace string) error {
		_, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		return err
	}

	revoke := user.Grant(t, names[0], clustertest.Rule("", "pods", "list"))
	require.NoError(t, list(names[0]))
	assert.True(t, apierrors.IsForbidden(list(names[1])))
	revoke()
	assert.True(t, apierrors.IsForbidden(list(names[0])))
	user.Grant(t, "", clustertest.Rule("", "pods", "list"))
	require.NoError(t, list(""))

	assert.Equal(t, 4, recorder.Count(apirecord.Verb("list"), apirecord.Resource("pods")))
	assert.Equal(t, 2, recorder.Count(apirecord.Status(http.StatusForbidden)))
}

func TestServiceAccountTokensAuthenticate(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	namespace := env.Tenants(t).Create(t, 1)[0]
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "runner"}}
	_, err := env.Admin.CoreV1().ServiceAccounts(namespace).Create(t.Context(), account, metav1.CreateOptions{})
	require.NoError(t, err)

	config, err := env.Cluster.ServiceAccountConfig(t.Context(), namespace, "runner")
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	require.ErrorContains(t, err, "system:serviceaccount:"+namespace+":runner")
}

func TestSelectorMatchesOnlyItsOwnTenants(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	env.Tenants(t).Create(t, 1)
	tenants := env.Tenants(t)
	names, others := tenants.Create(t, 3), tenants.CreateOthers(t, 2)
	tenants.Unlabel(t, names[0])
	tenants.Label(t, others[0])
	tenants.Delete(t, names[1])

	list, err := env.Admin.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{LabelSelector: tenants.Selector})
	require.NoError(t, err)
	var got []string
	for _, namespace := range list.Items {
		got = append(got, namespace.Name)
	}
	assert.ElementsMatch(t, []string{names[2], others[0]}, got)
}

func TestInstalledCRDIsServed(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	resource := env.InstallCRD(t, "example.com", "Widget")
	_, err := env.Dynamic.Resource(resource).Namespace("default").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
}

func TestSlowDataSurvivesARestartOfTheAPIServer(t *testing.T) {
	t.Parallel()
	env := clustertest.Own(t)
	name := env.Tenants(t).Create(t, 1)[0]
	get := func() error {
		_, err := env.Admin.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{})
		return err
	}
	require.ErrorContains(t, env.Cluster.StartAPIServer(t.Context()), "already running")

	env.Cluster.KillAPIServer()
	require.Error(t, get())
	require.NoError(t, env.Cluster.StartAPIServer(t.Context()))
	require.NoError(t, get())
}
