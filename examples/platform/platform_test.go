package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

func installCRDs(t *testing.T, env *clustertest.Env) {
	file, err := os.Open("crds.yaml")
	require.NoError(t, err)
	defer file.Close()
	crds := env.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		crd := &unstructured.Unstructured{}
		err := decoder.Decode(crd)
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(t, err)
		_, err = crds.Apply(t.Context(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "test"})
		require.NoError(t, err)
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		env.InstallCRD(t, groupVersion.Group, kind) // it exists, so this only waits for it
	}
}

func TestARouteAnswersOnlyWhileItsTenantIsActive(t *testing.T) {
	env := clustertest.Shared(t)
	installCRDs(t, env)
	set := env.Tenants(t)
	tenant := set.Create(t, 1)[0]
	apply := func(kind, name string, spec map[string]any) {
		u := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
		u.SetGroupVersionKind(groupVersion.WithKind(kind))
		u.SetName(name)
		_, err := env.Dynamic.Resource(groupVersion.WithResource(strings.ToLower(kind)+"s")).Namespace(tenant).
			Apply(t.Context(), name, u, metav1.ApplyOptions{FieldManager: "test"})
		require.NoError(t, err)
	}
	apply("Package", "greeting", map[string]any{"source": " hello,   {name} "})
	apply("Function", "greet", map[string]any{"package": "greeting"})
	apply("HTTPTrigger", "greet", map[string]any{"path": "/hello", "function": "greet"})
	user := env.User(t, clustertest.Rule("", "namespaces", "list", "watch"),
		clustertest.Rule(groupVersion.Group, "packages", "list", "watch"),
		clustertest.Rule(groupVersion.Group, "functions", "list", "watch"),
		clustertest.Rule(groupVersion.Group, "httptriggers", "list", "watch"))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	result, requests := make(chan error, 1), &apirecord.Recorder{}
	go func() { result <- run(ctx, requests.Wrap(user.Config), set.Selector, listener) }()
	defer func() {
		cancel()
		assert.NoError(t, <-result)
	}()
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	get := func(path string) func() string {
		return func() string {
			resp, err := client.Get(fmt.Sprintf("http://%s/%s%s?name=you", listener.Addr(), tenant, path))
			require.NoError(t, err)
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return resp.Status
			}
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			return fmt.Sprintf("%s (call %s)", body, resp.Header.Get("Instance-Calls"))
		}
	}

	clustertest.Eventually(t, "the builder is refused", func() bool { return requests.Count(apirecord.Status(http.StatusForbidden)) > 1 })
	assert.Equal(t, "404 Not Found", get("/hello")(), "a tenant whose builder fails is not served")
	user.Grant(t, tenant, clustertest.Rule(groupVersion.Group, "packages", "patch"))
	clustertest.EventuallyEqual(t, "hello, you (call 1)", get("/hello"))
	assert.Equal(t, "hello, you (call 2)", get("/hello")())

	set.Unlabel(t, tenant)
	clustertest.EventuallyEqual(t, "404 Not Found", get("/hello"))
	apply("HTTPTrigger", "greet", map[string]any{"path": "/hi", "function": "greet"})
	set.Label(t, tenant)
	clustertest.EventuallyEqual(t, "hello, you (call 1)", get("/hi"))
	assert.Equal(t, "404 Not Found", get("/hello")())

	apply("Package", "greeting", map[string]any{"source": "bye, {name}"})
	clustertest.EventuallyEqual(t, "bye, you (call 1)", get("/hi"))
}
