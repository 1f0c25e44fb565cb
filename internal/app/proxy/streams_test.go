package proxy_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// echoingPod is on a node whose kubelet upgrades each request, and then sends back what it gets.
func (f *fixture) echoingPod(namespace string) string {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(f, err) {
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
			_, _ = io.Copy(conn, buffered)
		}
	}))
	f.Cleanup(kubelet.Close)
	address, _ := kubelet.Listener.Addr().(*net.TCPAddr)
	named, core := metav1.ObjectMeta{Name: namespace}, f.env.Admin.CoreV1()
	_, err := core.Nodes().Create(f.Context(), &corev1.Node{ObjectMeta: named, Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port)}},
	}}, metav1.CreateOptions{})
	require.NoError(f, err)
	_, err = core.Pods(namespace).Create(f.Context(), &corev1.Pod{
		ObjectMeta: named, Spec: corev1.PodSpec{NodeName: named.Name, Containers: []corev1.Container{{Name: "main", Image: "echo"}}},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	return "/api/v1/namespaces/" + namespace + "/pods/" + named.Name
}

func TestAnUpgradedStreamIsPassedOnUntilItsTenantLeaves(t *testing.T) {
	f := newFixture(t).unobserved()
	tenant := f.tenant()
	f.user.Grant(t, tenant, clustertest.Rule("", "pods/exec", "create"), clustertest.Rule("", "pods/portforward", "create"))
	pod := f.start().echoingPod(tenant)
	config := rest.CopyConfig(f.config)
	config.NextProtos = []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)

	var streams []io.ReadWriter
	for _, path := range []string{"/exec?command=cat&stdin=true&stdout=true", "/portforward"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.config.Host+pod+path, http.NoBody)
		require.NoError(t, err)
		request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
		stream, _ := response.Body.(io.ReadWriter)
		_, err = io.WriteString(stream, path)
		require.NoError(t, err)
		echo, err := io.ReadAll(io.LimitReader(stream, int64(len(path))))
		require.NoError(t, err)
		assert.Equal(t, path, string(echo))
		streams = append(streams, stream)
	}
	f.tenants.Unlabel(t, tenant)
	for _, stream := range streams {
		ended := make(chan error, 1)
		go func() { _, err := stream.Read(make([]byte, 1)); ended <- err }()
		assert.Error(t, clustertest.Receive(t, "the stream's end", ended))
	}
}

func TestSlowASlowClientIsCutOffAndHoldsUpNobody(t *testing.T) {
	f := newFixture(t).unobserved()
	f.options.Listen = "127.0.0.1:0"
	tenant := f.tenant("a")
	next := f.start().watch(metav1.ListOptions{})
	require.Equal(t, "ADDED a", next())
	unread := func() io.Reader {
		body, err := f.client.CoreV1().RESTClient().Get().Resource("configmaps").Param("watch", "true").SetHeader("Accept", protobuf).Stream(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = body.Close() })
		return body
	}
	behind, silent := unread(), unread()

	for range 20 { // more than the client's buffer and the journal take together
		noise := make([]byte, 900<<10)
		_, _ = rand.Read(noise)
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, BinaryData: map[string][]byte{"noise": noise}}
		_, err := f.env.Admin.CoreV1().ConfigMaps(tenant).Update(t.Context(), object, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.Equal(t, "MODIFIED a", next())
	}
	if events, err := io.ReadAll(behind); err == nil { // on a busy machine it has been cut off by now
		assert.Contains(t, string(events[len(events)-200:]), "list again")
	}
	clustertest.Eventually(t, "only the quick client is left", func() bool {
		_, metrics := send(t, http.DefaultClient, http.MethodGet, "http://"+f.running.Addr.String()+"/metrics", nil) //nolint:bodyclose // send has
		return strings.Contains(string(metrics), "\ntenantry_proxy_streams 1\n")
	})
	_, err := io.ReadAll(silent)
	require.Error(t, err)
	f.put(tenant, "b")
	assert.Equal(t, "ADDED b", next())
}
