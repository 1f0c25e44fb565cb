package provision_test

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	flowv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestAWebhookThatHangsDoesNotTakeEverySeatAtTheServer(t *testing.T) {
	in := newInstall(t)
	healthy, stricken := in.tenants.Create(t, 1)[0], in.tenants.CreateOthers(t, 40)
	level, calls := in.limitSeats(), in.hangOnConfigMaps(stricken)
	var limited, timedOut atomic.Bool
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err == nil && response.Header.Get(flowv1.ResponseHeaderMatchedPriorityLevelConfigurationUID) == level {
			limited.Store(true)
		}
		if r.Method == http.MethodPatch && errors.Is(r.Context().Err(), context.DeadlineExceeded) {
			timedOut.Store(true)
		}
		return response, err
	}
	p := in.start(settings, account).waitActive(healthy)
	require.True(t, limited.Load())

	in.tenants.Label(t, stricken...)
	clustertest.Eventually(t, "no more new tenants are let through", func() bool { return len(p.logLines("not answering other requests")) > 0 })
	assert.Less(t, calls.Load(), int32(24), "the server has 24 seats")
	in.delete(configMaps, healthy, "settings")
	in.waitHas(true, configMaps, healthy, "settings")
	assert.False(t, timedOut.Load(), "the repair waited for no other tenant's time limit")
}

func TestSlowAServerThatStallsGetsNoRequestTwice(t *testing.T) {
	t.Parallel()
	env := clustertest.Own(t)
	const stall = 2 * time.Second
	for name, begin := range map[string]func(*testing.T) (signal func(os.Signal) error){
		"the API server": func(t *testing.T) func(os.Signal) error {
			assert.NoError(t, env.Cluster.SignalAPIServer(syscall.SIGSTOP))
			return env.Cluster.SignalAPIServer
		},
		"etcd, once the server has noticed": func(t *testing.T) func(os.Signal) error {
			assert.NoError(t, env.Cluster.SignalEtcd(syscall.SIGSTOP))
			assert.Eventually(t, func() bool {
				return env.Admin.Discovery().RESTClient().Get().AbsPath("/livez").MaxRetries(0).Do(t.Context()).Error() != nil
			}, time.Minute, 100*time.Millisecond)
			return env.Cluster.SignalEtcd
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstallOn(t, env)
			tenants := in.tenants.Create(t, 100)
			in.limitSeats()
			stalled := sync.OnceFunc(func() {
				signal := begin(t)
				time.AfterFunc(stall, func() { assert.NoError(t, signal(syscall.SIGCONT)) })
			})
			var patches atomic.Int32
			in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				if r.Method == http.MethodPatch {
					patches.Add(1)
				}
				if patches.Load() >= 20 {
					stalled()
				}
				return next.RoundTrip(r)
			}
			p := in.start(account).waitActive(tenants...)
			assert.Equal(t, len(tenants), int(patches.Load()))
			assert.Empty(t, p.logLines("webhook"))
		})
	}
}

// limitSeats gives the user a priority level of 24 seats, and returns its UID.
func (in *install) limitSeats() string {
	t, flow, meta := in.t, in.env.Cluster.Admin().FlowcontrolV1(), metav1.ObjectMeta{Name: in.name}
	level, err := flow.PriorityLevelConfigurations().Create(t.Context(), &flowv1.PriorityLevelConfiguration{ObjectMeta: meta, Spec: flowv1.PriorityLevelConfigurationSpec{
		Type: flowv1.PriorityLevelEnablementLimited,
		Limited: &flowv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: new(int32(10)), BorrowingLimitPercent: new(int32(0)),
			LimitResponse: flowv1.LimitResponse{Type: flowv1.LimitResponseTypeQueue, Queuing: &flowv1.QueuingConfiguration{}},
		},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	all := []string{"*"}
	_, err = flow.FlowSchemas().Create(t.Context(), &flowv1.FlowSchema{ObjectMeta: meta, Spec: flowv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowv1.PriorityLevelConfigurationReference{Name: in.name},
		Rules: []flowv1.PolicyRulesWithSubjects{{
			Subjects:         []flowv1.Subject{{Kind: flowv1.SubjectKindUser, User: &flowv1.UserSubject{Name: in.user.Name}}},
			ResourceRules:    []flowv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
			NonResourceRules: []flowv1.NonResourcePolicyRule{{Verbs: all, NonResourceURLs: all}},
		}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	clustertest.Eventually(t, "the server has seen the schema", func() bool {
		schema, err := flow.FlowSchemas().Get(t.Context(), in.name, metav1.GetOptions{})
		return err == nil && len(schema.Status.Conditions) > 0
	})
	return string(level.UID)
}

// hangOnConfigMaps serves a webhook that never answers, and counts its calls once it is in effect.
func (in *install) hangOnConfigMaps(namespaces []string) *atomic.Int32 {
	t, admin := in.t, in.env.Cluster.Admin()
	var calls atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		_, _ = io.Copy(io.Discard, r.Body) // only then is the caller's leaving noticed
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	_, err := admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: in.name},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "hang.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
			ClientConfig: admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: namespaces},
			}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	clustertest.Eventually(t, "the webhook is called", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		trial := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "trial"}}
		_, err := admin.CoreV1().ConfigMaps(namespaces[0]).Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && calls.Swap(0) > 0
	})
	return &calls
}
