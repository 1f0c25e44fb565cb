package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestWorkloadsSurviveTheMoveFromStockAndBack(t *testing.T) {
	f := &fixture{T: t, pods: newStandIn(t)}
	f.ns = f.namespace()
	require.NoError(t, cluster.GrantChart(t.Context(), f.ns))
	for _, name := range []string{"fission-fetcher", "fission-builder"} { // as Helm or the stock executor would
		_, err := cluster.Admin().CoreV1().ServiceAccounts(f.ns).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	env := []string{"FISSION_RESOURCE_NAMESPACES=default," + f.ns, "ADOPT_EXISTING_RESOURCES=true", "ROUTER_REQUIRE_EXECUTOR=true"}
	start := func(binary string) {
		f.executor = f.runBinary(binary, rig.Executor, "", env...)
		f.router = f.runBinary(binary, rig.Router, f.executor.URL, env...)
		f.awaitHealthy(f.executor, "/healthz")
	}
	stopStock := func() { // on SIGTERM, its idle reaper may end the process with an error
		f.executor.Kill()
		f.router.Kill()
		f.assertNoWorkloadDeleted(f.executor)
	}
	start(binary + "-stock")
	f.create(poolmgr, newdeploy)
	f.bringUp(poolmgr)
	f.bringUp(newdeploy)
	f.invoke(poolmgr)
	f.invoke(newdeploy)
	workloads := f.specs()
	stopStock()

	start(binary)
	f.awaitReason("Degraded") // the accounts are somebody else's, which stops nothing
	f.invoke(poolmgr)
	f.invoke(newdeploy)
	assert.EqualValues(t, 1, f.pods.specialized.Load())
	require.NoError(t, errors.Join(f.executor.Stop(), f.router.Stop()))
	f.assertNoWorkloadDeleted(f.executor)

	start(binary + "-stock")
	f.awaitNoGoroutine(f.executor, "AdoptExistingResources", "CleanupOldExecutorObjects")
	f.invoke(newdeploy)
	assert.Equal(t, workloads, f.specs())
	stopStock()
}

// The webhook follows no namespace, but the patch for newer dependencies touches it.
func TestTheWebhookStillJudgesObjects(t *testing.T) {
	f := &fixture{T: t, pods: newStandIn(t)}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	temp := t.TempDir()
	dir := filepath.Join(temp, "k8s-webhook-server", "serving-certs")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, errors.Join(os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600)))
	webhook := f.run(rig.Webhook, "", "TMPDIR="+temp, "METRICS_ADDR=0")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	client := &http.Client{Timeout: clustertest.Timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}

	const review = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE","object":
		{"apiVersion":"fission.io/v1","kind":"TimeTrigger","metadata":{"name":"a","namespace":"b"},"spec":{"cron":%q,"functionref":{"type":"name","name":"f"}}}}}`
	url := strings.Replace(webhook.URL, "http", "https", 1) + "/validate-fission-io-v1-timetrigger"
	for cron, allowed := range map[string]bool{"@hourly": true, "never": false} {
		var answer admissionv1.AdmissionReview
		clustertest.EventuallyNoError(t, func() error {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(fmt.Sprintf(review, cron)))
			require.NoError(t, err)
			request.Header.Set("Content-Type", "application/json")
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return json.NewDecoder(response.Body).Decode(&answer)
		})
		assert.Equal(t, allowed, answer.Response.Allowed, "%s: %v", cron, answer.Response.Result)
	}
}
