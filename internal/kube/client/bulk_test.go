package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// echoConfig is that of a server which answers with the protocol that it was asked in.
func echoConfig(t *testing.T, serverTLS *tls.Config) *rest.Config {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer token", r.Header.Get("Authorization"))
		assert.Equal(t, r.ProtoMajor == 1, r.Close)
		if r.URL.Path == "/forbidden" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, r.Proto)
	}))
	server.EnableHTTP2, server.TLS, server.Config.ErrorLog = true, serverTLS, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, BearerToken: "token", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

func connect(t *testing.T, config *rest.Config) *Client {
	client, err := New(config, func(string, string) {})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	require.NoError(t, client.Check())
	return client
}

func protocol(t *testing.T, client *Client, bulk bool) string {
	body, err := client.Do(t.Context(), Request{Path: "/", Bulk: bulk})
	require.NoError(t, err)
	return string(body)
}

func TestBulkRequestsAloneLeaveTheSharedConnection(t *testing.T) {
	client := connect(t, echoConfig(t, nil))
	assert.Equal(t, "HTTP/1.1", protocol(t, client, true))
	assert.Equal(t, "HTTP/2.0", protocol(t, client, false))
}

func TestBulkRequestsUseTheSharedConnection(t *testing.T) {
	for when, prepare := range map[string]func(*testing.T) *Client{
		"if the config chooses the protocol": func(t *testing.T) *Client {
			config := echoConfig(t, nil)
			config.NextProtos = []string{"h2"}
			return connect(t, config)
		},
		"if the server speaks HTTP/2 only": func(t *testing.T) *Client {
			return connect(t, echoConfig(t, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (config *tls.Config, err error) {
				if !slices.Contains(hello.SupportedProtos, "h2") {
					err = errors.New("no common protocol")
				}
				return config, err
			}}))
		},
		"if the token's file has gone since the start": func(t *testing.T) *Client {
			config := echoConfig(t, nil)
			config.BearerToken, config.BearerTokenFile = "", filepath.Join(t.TempDir(), "token")
			require.NoError(t, os.WriteFile(config.BearerTokenFile, []byte("token"), 0o600))
			client := connect(t, config)
			require.NoError(t, os.Remove(config.BearerTokenFile))
			return client
		},
		"after a refusal that may be a starting server's": func(t *testing.T) *Client {
			client := connect(t, echoConfig(t, nil))
			_, err := client.Do(t.Context(), Request{Path: "/forbidden", Bulk: true})
			require.Equal(t, http.StatusForbidden, Code(err))
			return client
		},
	} {
		t.Run(when, func(t *testing.T) { assert.Equal(t, "HTTP/2.0", protocol(t, prepare(t), true)) })
	}
}
