package onboard

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
)

func tenConfigMaps() string {
	var objects strings.Builder
	for i := range 10 {
		fmt.Fprintf(&objects, "    - {apiVersion: v1, kind: ConfigMap, metadata: {name: %%[1]s-%d}, data: {mode: %%[3]s}}\n", i)
	}
	return objects.String()
}

var configMapWrites = admissionv1.RuleWithOperations{
	Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
	Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
}

func within(namespaces []string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: namespaces},
	}}
}

// Denial is what a policy that denies ten objects in every tenant costs.
type Denial struct {
	PerSecond float64       // requests of any kind, once each object has been tried
	Recovery  time.Duration // from the policy's removal until every tenant is healthy
}

// Denied provisions under such a policy for a while, and then removes it.
func Denied(ctx context.Context, f *fixture.Fixture, window time.Duration) (d Denial, err error) {
	in, err := newInstall(ctx, f, tenConfigMaps())
	if err != nil {
		return d, err
	}
	admin, tenants := f.Cluster.Admin(), in.tenants.Namespaces
	if err := deny(ctx, admin, in.name, tenants); err != nil {
		return d, err
	}
	mgr, stop, err := in.run(ctx, "first")
	if err != nil {
		return d, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	if err := await(ctx, func() (bool, error) { return count(mgr, hasError) == len(tenants), nil }); err != nil {
		return d, fmt.Errorf("not every tenant was denied: %w", err)
	}
	before := in.requests.Load()
	if !dispatch.Sleep(ctx, window) {
		return d, ctx.Err()
	}
	d.PerSecond = float64(in.requests.Load()-before) / window.Seconds()

	lifted := time.Now()
	if err := admin.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(ctx, in.name, metav1.DeleteOptions{}); err != nil {
		return d, err
	}
	err = await(ctx, func() (bool, error) { return count(mgr, healthy) == len(tenants), nil })
	d.Recovery = time.Since(lifted)
	return d, err
}

// deny returns once the policy is in effect.
func deny(ctx context.Context, admin kubernetes.Interface, name string, namespaces []string) error {
	admission, meta := admin.AdmissionregistrationV1(), metav1.ObjectMeta{Name: name}
	_, err := admission.ValidatingAdmissionPolicies().Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: configMapWrites}}},
		Validations:      []admissionv1.Validation{{Expression: `request.namespace == "default"`}}, // where the record is
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return await(ctx, func() (bool, error) { return apierrors.IsInvalid(tryConfigMap(ctx, admin, namespaces[0])), nil })
}

func tryConfigMap(ctx context.Context, admin kubernetes.Interface, namespace string) error {
	_, err := admin.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "trial"}},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// Hang is what a webhook that hangs on ConfigMaps in some tenants costs.
type Hang struct {
	SlowestRepair time.Duration // of a deleted object, in a tenant that the webhook spares
	Others        time.Duration // from their joining until the other tenants have the object that is listed after the ConfigMaps
}

// Hung has that many tenants join under such a webhook, and repairs in the rest for a while.
func Hung(ctx context.Context, f *fixture.Fixture, hung int, window time.Duration) (h Hang, err error) {
	in, err := newInstall(ctx, f, tenConfigMaps()+"    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s}}\n")
	if err != nil {
		return h, err
	}
	admin, stricken, spared := f.Cluster.Admin(), in.tenants.Namespaces[:hung], in.tenants.Namespaces[hung:]
	label := func(tenant bool) (err error) {
		for _, namespace := range stricken {
			err = errors.Join(err, f.Relabel(ctx, namespace, tenant))
		}
		return err
	}
	if err := label(false); err != nil {
		return h, err
	}
	remove, err := hang(ctx, admin, in.name, stricken)
	if err != nil {
		return h, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	mgr, stop, err := in.run(ctx, "first")
	if err != nil {
		return h, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	if err := await(ctx, func() (bool, error) { return count(mgr, healthy) == len(spared), nil }); err != nil {
		return h, err
	}

	joined := time.Now()
	if err := label(true); err != nil {
		return h, err
	}
	// An object that is deleted much more often than this counts as fought over, and its repairs slow down.
	pace := rate.NewLimiter(min(5, rate.Limit(len(spared))/10), 1)
	for turn := 0; time.Since(joined) < window || h.Others == 0; turn++ {
		if err := pace.Wait(ctx); err != nil {
			return h, err
		}
		took, err := repair(ctx, admin, spared[turn%len(spared)], in.name)
		if err != nil {
			return h, err
		}
		h.SlowestRepair = max(h.SlowestRepair, took)
		accounts, err := admin.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + in.name})
		if err != nil {
			return h, err
		}
		if h.Others == 0 && len(accounts.Items) == len(in.tenants.Namespaces) {
			h.Others = time.Since(joined)
		}
	}
	return h, nil
}

// repair deletes an account and times its return.
func repair(ctx context.Context, admin kubernetes.Interface, namespace, name string) (time.Duration, error) {
	accounts, began := admin.CoreV1().ServiceAccounts(namespace), time.Now()
	if err := accounts.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return 0, err
	}
	err := await(ctx, func() (bool, error) {
		_, err := accounts.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	})
	return time.Since(began), err
}

// hang serves a webhook on loopback that never answers, and returns once it is in effect.
func hang(ctx context.Context, admin kubernetes.Interface, name string, namespaces []string) (remove func() error, err error) {
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		called.Store(true)
		_, _ = io.Copy(io.Discard, r.Body) // only then is the caller's leaving noticed
		<-r.Context().Done()
	}))
	webhooks := admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err = webhooks.Create(ctx, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "hang.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		NamespaceSelector: within(namespaces), Rules: []admissionv1.RuleWithOperations{configMapWrites},
	}}}, metav1.CreateOptions{})
	if err == nil {
		err = await(ctx, func() (bool, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return tryConfigMap(ctx, admin, namespaces[0]) != nil && called.Load(), nil
		})
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	return func() error {
		defer server.Close()
		return webhooks.Delete(ctx, name, metav1.DeleteOptions{})
	}, nil
}

func healthy(s tenantry.TenantStatus) bool { return s.Phase == tenantry.PhaseActive && !s.Degraded }

func hasError(s tenantry.TenantStatus) bool {
	return slices.ContainsFunc(s.Parts, func(p tenantry.PartStatus) bool { return p.Error != "" })
}

func count(mgr *tenantry.Manager, is func(tenantry.TenantStatus) bool) int {
	return len(slices.DeleteFunc(mgr.Snapshot(), func(s tenantry.TenantStatus) bool { return !is(s) }))
}
