//go:build ops

package nodetest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const function = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {greeting: world}}
---
{apiVersion: fission.io/v1, kind: Environment, metadata: {name: text},
 spec: {version: 3, poolsize: 1, terminationGracePeriod: 1, runtime: {image: "runtime:local"}}}
---
{apiVersion: fission.io/v1, kind: Package, metadata: {name: hello},
 spec: {environment: {namespace: team-a, name: text}, deployment: {type: literal, literal: %s}}}
---
{apiVersion: fission.io/v1, kind: Function, metadata: {name: hello},
 spec: {environment: {namespace: team-a, name: text}, package: {packageref: {namespace: team-a, name: hello}},
  configmaps: [{namespace: team-a, name: settings}], concurrency: 1, requestsPerPod: 100, idletimeout: 3600, functionTimeout: 60,
  InvokeStrategy: {StrategyType: execution, ExecutionStrategy: {ExecutorType: poolmgr, SpecializationTimeout: 120}}}}
---
{apiVersion: fission.io/v1, kind: HTTPTrigger, metadata: {name: hello},
 spec: {relativeurl: /hello, methods: [GET], functionref: {type: name, name: hello}}}
`

func TestFissionInRealPods(t *testing.T) {
	source, dir := setting(t, "TENANTRY_FISSION"), t.TempDir()
	var images []string
	for program, image := range map[string]string{"fission-bundle": "example.test/fission-bundle:v1.27.0", "fetcher": "ghcr.io/fission/fetcher:v1.27.0", "runtime": "runtime:local"} {
		images = append(images, filepath.Join(dir, program+".tar"))
		writeImage(t, images[len(images)-1], image, filepath.Join("../../bin", program))
	}
	n := startNode(t, images...)
	kubectl := func(args string) string { return output(t, n.command("kubectl", strings.Fields(args)...)) }
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range []string{"get pods -A", "get events -A", "-n fission logs deployment/executor --tail 30", "-n fission logs deployment/router --tail 10"} {
				said, _ := n.command("kubectl", strings.Fields(args)...).CombinedOutput()
				t.Logf("%s", said)
			}
		}
	})
	// The API server calls the webhook at its Service's address.
	output(t, exec.Command("ip", "route", "add", "10.96.0.0/12", "via", guestAddress))

	kubectl("create -k " + filepath.Join(source, "crds/v1"))
	kubectl("create namespace fission")
	kubectl("apply -f ../../compat/fission/bundle/rights.yaml")
	output(t, n.command("helm", "install", "fission", filepath.Join(source, "charts/fission-all"), "-n", "fission", "--set", strings.Join([]string{
		"tenancy.mode=dynamic", "repository=example.test", "image=fission-bundle", "fetcher.repository=ghcr.io", "analytics=false",
		// The node has no volumes and no load balancer, and its emulated CPU no time for triggers.
		"persistence.enabled=false", "routerServiceType=ClusterIP", "mqt_keda.enabled=false",
	}, ","), "--timeout", "10m"))
	kubectl("-n fission wait deployment --all --for=condition=Available --timeout=10m")
	router := "http://" + kubectl("-n fission get service router -o jsonpath={.spec.clusterIP}") + "/hello"

	kubectl("create namespace team-a")
	kubectl("label namespace team-a fission.io/managed=true")
	kubectl("wait namespace/team-a --for=condition=tenantry.io/fission-executor --timeout=5m")
	write(t, filepath.Join(dir, "function.yaml"), fmt.Sprintf(function, base64.StdEncoding.EncodeToString([]byte("hello"))))
	n.await(t, "the webhook to admit the function", func(context.Context) error {
		said, err := n.command("kubectl", "-n", "team-a", "apply", "-f", filepath.Join(dir, "function.yaml")).CombinedOutput()
		if err != nil {
			return errors.New(string(said))
		}
		return nil
	})
	awaitAnswer := func(prefix string) (answer string) {
		n.await(t, "the answer "+prefix, func(ctx context.Context) (err error) {
			if answer, err = get(ctx, router); err == nil && !strings.HasPrefix(answer, prefix) {
				err = fmt.Errorf("it is %q", answer)
			}
			return err
		})
		return answer
	}
	awaitAnswer("hello world ")

	kubectl(`-n team-a patch configmap settings -p {"data":{"greeting":"again"}}`)
	warm := awaitAnswer("hello again ")

	answers := map[string]int{}
	ctx, stop := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	asking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			answer, err := get(t.Context(), router)
			answers[fmt.Sprint(answer, " ", err)]++
		}
	})
	defer asking.Wait()
	defer stop()
	old := strings.TrimSpace(kubectl("-n fission get pods -l svc=executor -o name"))
	kubectl("-n fission rollout restart deployment/executor")
	kubectl("-n fission wait --for=delete --timeout=5m " + old)
	assert.Equal(t, warm, awaitAnswer("hello again "))
	stop()
	asking.Wait()
	t.Log(answers)
	require.Len(t, answers, 1, "every request through the update is answered by the warm Pod")
	assert.Contains(t, answers, warm+" <nil>")
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return string(body), err
}
