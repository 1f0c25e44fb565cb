package clientgo

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

func TestTheControllerWorksBeforeAndAfter(t *testing.T) {
	env := clustertest.Shared(t)
	set := env.Tenants(t)
	first, late := set.Create(t, 1)[0], set.CreateOthers(t, 1)[0]
	for _, namespace := range []string{first, late} {
		_, err := env.Admin.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	user := env.User(t, clustertest.Rule("", "namespaces", "list", "watch"), clustertest.Rule("", "configmaps", "list", "watch"))
	httpClient, err := rest.HTTPClientFor(user.Config)
	require.NoError(t, err)
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	client, err := kubernetes.NewForConfigAndClient(user.Config, httpClient)
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	results, old, ours := make(chan error, 2), make(chan string, 2), make(chan string, 2)
	go func() { results <- before(ctx, client, []string{first}, func(line string) { old <- line }) }()
	go func() { results <- after(ctx, user.Config, client, set.Selector, func(line string) { ours <- line }) }()
	assert.Equal(t, first+"/a, one of 1", clustertest.Receive(t, "a report", old))
	assert.Equal(t, first+"/a, one of 1", clustertest.Receive(t, "a report", ours))
	set.Label(t, late)
	assert.Equal(t, late+"/a, one of 1", clustertest.Receive(t, "a report", ours))
	cancel()
	assert.NoError(t, <-results)
	assert.NoError(t, <-results)
}
