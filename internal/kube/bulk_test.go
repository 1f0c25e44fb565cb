package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestBulkRequestsGetConnectionsOfTheirOwn(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer token", r.Header.Get("Authorization"))
		fmt.Fprint(w, r.Proto, " ", r.RemoteAddr)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	connect := func(protocols ...string) func(bulk bool) (protocol, connection string) {
		config := &rest.Config{Host: server.URL, BearerToken: "token", TLSClientConfig: rest.TLSClientConfig{Insecure: true, NextProtos: protocols}}
		client, err := New(config, func(string, string) {})
		require.NoError(t, err)
		t.Cleanup(client.Close)
		return func(bulk bool) (protocol, connection string) {
			body, err := client.Do(t.Context(), Request{Path: "/", Bulk: bulk})
			require.NoError(t, err)
			protocol, connection, _ = strings.Cut(string(body), " ")
			return protocol, connection
		}
	}

	send := connect()
	protocol, shared := send(false)
	assert.Equal(t, "HTTP/2.0", protocol)
	protocol, _ = send(true)
	assert.Equal(t, "HTTP/1.1", protocol)
	_, connection := send(false)
	assert.Equal(t, shared, connection)

	send = connect("h2")
	_, shared = send(false)
	for range 2 {
		protocol, connection = send(true)
		assert.Equal(t, "HTTP/2.0", protocol, "the config's own choice stands")
		assert.Equal(t, shared, connection)
	}
}
