package proxy_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/proxy"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestNoRequestReachesAnotherNamespace(t *testing.T) {
	f := newFixture(t)
	f.user.Grant(t, "", useConfigMaps) // so that only the proxy stands in the way
	tenant, other := f.tenant(), f.tenants.CreateOthers(t, 1)[0]
	f.put(other, "theirs")
	f.start()
	ours, theirs := "/api/v1/namespaces/"+tenant, "/api/v1/namespaces/"+other
	for _, request := range [][]string{
		{"GET", theirs}, {"DELETE", theirs}, {"GET", theirs + "/configmaps"}, {"GET", theirs + "/configmaps/theirs/"}, {"POST", theirs + "/configmaps"},
		{"GET", "/api/v1/watch/namespaces/" + other + "/configmaps"}, {"GET", "/api/v1/proxy/namespaces/" + other + "/pods/a"},
		{"GET", ours + "/../" + other + "/configmaps"}, {"GET", ours + "/%2e%2e/" + other + "/configmaps"}, {"GET", ours + "%2f..%2f" + other + "/configmaps"},
		{"GET", "/api/v1/namespaces//configmaps"}, {"GET", "/" + theirs + "/configmaps"}, {"GET", "/api/v1/%6eamespaces/" + other + "/configmaps"},
		{"DELETE", "/api/v1/configmaps"}, {"POST", "/api/v1/configmaps"}, {"HEAD", "/api/v1/configmaps"}, {"GET", "/api/v1/configmaps/theirs"}, {"POST", "/api/v1/namespaces"},
		{"GET", "/logs/"}, {"GET", "/metrics"}, {"GET", "/"},
		{"GET", ours + "/configmaps", "Impersonate-User", "admin"}, {"GET", ours + "/configmaps", "impersonate-extra-a", "b"}, {"GET", "/api", "X-Remote-User", "admin"},
	} {
		code, _ := f.ask(request[0], request[1], request[2:]...)
		assert.Equal(t, http.StatusForbidden, code, request)
	}
	assert.Empty(t, f.requests.Requests(apirecord.Resource("configmaps")))
	assert.Empty(t, f.names(metav1.ListOptions{FieldSelector: "metadata.namespace=" + other}))
}

func TestOnlyTheTokensHolderIsServedAndItIsNeverLogged(t *testing.T) {
	f := newFixture(t).start()
	anonymous, err := rest.HTTPClientFor(rest.AnonymousClientConfig(f.config))
	require.NoError(t, err)
	for header, want := range map[string]int{"": 401, "Bearer": 401, "Bearer wrong": 401, "Basic " + f.config.BearerToken: 401, "Bearer " + f.config.BearerToken: 200} {
		response, _ := send(t, anonymous, http.MethodGet, f.config.Host+"/api", nil, "Authorization", header) //nolint:bodyclose // send has
		assert.Equal(t, want, response.StatusCode, header)
	}
	f.stop()
	assert.NotContains(t, f.log.String(), f.config.BearerToken)
}

func TestAWriteInATenantIsPassedOnWithinTheLimit(t *testing.T) {
	f := newFixture(t)
	tenant := f.tenant()
	f.start()
	_, err := f.client.CoreV1().ConfigMaps(tenant).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "new"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{"new"}, f.names(metav1.ListOptions{}))
	_, err = f.client.CoreV1().Secrets(tenant).Get(t.Context(), "any", metav1.GetOptions{})
	assert.True(t, apierrors.IsForbidden(err), "it has no more rights than the proxy")

	response, _ := send(t, f.http, http.MethodPost, f.config.Host+"/api/v1/namespaces/"+tenant+"/configmaps", make([]byte, 3<<20+1)) //nolint:bodyclose // send has
	assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	assert.Equal(t, 1, f.requests.Count(apirecord.Verb("create")))
}

func TestWatchesPastTheLimitAreRefusedAtOnce(t *testing.T) {
	f := newFixture(t).start()
	for range 2000 {
		watcher, err := f.client.CoreV1().ConfigMaps("").Watch(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		defer watcher.Stop()
	}
	code, body := f.ask(http.MethodGet, "/api/v1/configmaps?watch=true")
	assert.Equal(t, http.StatusTooManyRequests, code, body)
	assert.Empty(t, f.names(metav1.ListOptions{}), "other requests go on")
}

func TestAKubeconfigOfSomebodyElsesIsNotOverwritten(t *testing.T) {
	f := newFixture(t)
	f.options.Kubeconfig = f.user.Kubeconfig(t)
	before, err := os.ReadFile(f.options.Kubeconfig)
	require.NoError(t, err)
	require.ErrorContains(t, proxy.Run(t.Context(), f.options), "the proxy did not write it")
	after, err := os.ReadFile(f.options.Kubeconfig)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}

func TestACRDComesAndGoes(t *testing.T) {
	f := newFixture(t)
	f.user.Grant(t, f.tenant(), clustertest.Rule("passing.example.com", "gadgets", "list", "watch"))
	f.start()
	code := func() int {
		code, _ := f.ask(http.MethodGet, "/apis/passing.example.com/v1/gadgets?resourceVersion=0")
		return code
	}
	for range 2 {
		clustertest.EventuallyEqual(t, http.StatusNotFound, code)
		f.env.InstallCRD(t, "passing.example.com", "Gadget")
		clustertest.EventuallyEqual(t, http.StatusOK, code)
		const definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.passing.example.com"
		require.NoError(t, f.env.Admin.Discovery().RESTClient().Delete().AbsPath(definition).Do(t.Context()).Error())
	}
}
