package provision_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// matching selects requests in one namespace only, since the cluster is shared.
func matching(namespace, rulesKey, operations, resource string) string {
	return fmt.Sprintf(`namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}},
		%s: [{scope: Namespaced, apiGroups: ["*"], apiVersions: ["*"], operations: [%s], resources: [%q]}]`, namespace, rulesKey, operations, resource)
}

// denyByPolicy installs a ValidatingAdmissionPolicy. It takes effect a moment later.
func (in *install) denyByPolicy(namespace, operations, resource, message string) {
	in.t.Helper()
	in.create("", fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s},
		spec: {matchConstraints: {%s}, validations: [{expression: "false", message: %q}]}}`,
		in.name, matching(namespace, "resourceRules", operations, resource), message))
	in.create("", fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s},
		spec: {policyName: %[1]s, validationActions: [Deny]}}`, in.name))
}

// serveWebhook installs a Mutating or Validating webhook on loopback. It takes effect a moment later.
func (in *install) serveWebhook(kind, namespace, operations string, admit func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse) {
	t := in.t
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		response := admit(review.Request)
		response.UID = review.Request.UID
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response}) // the caller may have gone
	}))
	t.Cleanup(server.Close)

	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	configuration := fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s},
		webhooks: [{name: test.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %q}, %s}]}`,
		kind, in.name, server.URL, base64.StdEncoding.EncodeToString(authority), matching(namespace, "rules", operations, "*"))
	in.create("", configuration)
	gvr, _, name := in.locate("", configuration)
	t.Cleanup(func() {
		assert.NoError(t, in.env.Dynamic.Resource(gvr).Delete(context.Background(), name, metav1.DeleteOptions{}))
	})
}

// waitRefused waits until a dry run is refused with the given words.
func (in *install) waitRefused(words string, dryRun func() error) {
	in.t.Helper()
	clustertest.Eventually(in.t, "the server answers "+words, func() bool {
		err := dryRun()
		return err != nil && strings.Contains(err.Error(), words)
	})
}

func TestDenialInTheWordsOfAnImmutableFieldDeletesNothing(t *testing.T) {
	const words = "field is immutable"
	for name, deny := range map[string]func(in *install, ns string){
		"policy": func(in *install, ns string) { in.denyByPolicy(ns, "UPDATE", "*", "data: Forbidden: "+words) },
		"webhook": func(in *install, ns string) {
			in.serveWebhook("Validating", ns, "UPDATE", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
				return admissionv1.AdmissionResponse{Result: &metav1.Status{
					Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid,
					Message: fmt.Sprintf("%s %q is invalid: %s", r.Kind.Kind, r.Name, words),
					Details: &metav1.StatusDetails{Group: r.Kind.Group, Kind: r.Kind.Kind, Name: r.Name, Causes: []metav1.StatusCause{
						{Type: metav1.CauseTypeForbidden, Field: "data", Message: "Forbidden: " + words + " when `immutable` is set"},
						{Type: metav1.CauseTypeFieldValueInvalid, Field: "spec.selector", Message: "Invalid value: " + words},
						{Type: metav1.CauseTypeFieldValueInvalid, Field: "spec.engine", Message: "Invalid value: " + words},
					}},
				}}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			in.defineWidgets(crdVersion("v1", "engine: {type: string}"))
			objects := func(value string) []string {
				return []string{
					strings.Replace(settings, "fast", value, 1),
					recreate("true", strings.Replace(secret, "k: v", "k: "+value, 1)),
					recreate("true", strings.Replace(worker, "worker:1", value, 1)),
					recreate("true", in.widget("v1", "{engine: "+value+"}")),
				}
			}
			in.start(objects("a")...).waitHealthy(ns).stop()
			deny(in, ns)
			in.waitRefused(words, func() error {
				_, err := in.tryEdit(ns, settings, `{data: {mode: b}}`, metav1.DryRunAll)
				return err
			})

			p := in.start(objects("b")...)
			p.waitReport(ns, words)
			p.stop()
			for _, object := range objects("b") {
				gvr, _, _ := in.locate(ns, object)
				assert.NotEmpty(t, p.writes(apirecord.Resource(gvr.Resource), apirecord.Status(http.StatusUnprocessableEntity)), "%s were tried", gvr.Resource)
			}
			assert.Empty(t, p.deletes())
		})
	}
}

func TestMutatingWebhookCausesNoWriteLoop(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	set := func(path, value string) string { return fmt.Sprintf(`{"op":"add","path":%q,"value":%s}`, path, value) }
	mutations := map[string][]string{
		"ConfigMap": {set("/data", `{"mode":"mutated","added":"x"}`)}, // which also drops a key of ours
		"Deployment": {
			set("/spec/template/spec/containers/0/image", `"mirror.example.com/worker:1"`),
			set("/spec/template/spec/initContainers", `[{"name":"proxy","image":"proxy:1"}]`),
		},
		"Service":        {set("/spec/selector/mesh", `"on"`)},
		"NetworkPolicy":  {set("/spec/podSelector", `{"matchLabels":{"mesh":"on"}}`), set("/spec/ingress", `[{"ports":[{"port":15000}]}]`)},
		"ServiceAccount": {set("/imagePullSecrets", `[{"name":"ours"},{"name":"mirror"}]`)},
		"RoleBinding":    {set("/subjects", `[{"kind":"Group","name":"auditors"}]`)},
		"ResourceQuota":  {set("/spec/hard/pods", `"5"`)},
		"LimitRange":     {set("/spec/limits/0/min", `{"cpu":"1m"}`)},
	}
	in.serveWebhook("Mutating", ns, "CREATE, UPDATE", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{
			Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + strings.Join(mutations[r.Kind.Kind], ",") + "]"),
		}
	})
	in.createForeign(ns, "probe", nil)
	clustertest.Eventually(t, "the webhook is called", func() bool {
		in.patch(configMaps, ns, "probe", `{"data":{"mode":"theirs"}}`)
		return in.field(configMaps, ns, "probe", "data", "mode") == "mutated"
	})

	objects := []string{
		settings, worker, service("s", ""), networkPolicy("deny", `{podSelector: {}}`), pullingAccount("{name: ours}"), binding("RoleBinding", "runner", "view"),
		`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 10, requests.cpu: 0.5, requests.memory: 2048Mi}}}`,
		`{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, max: {cpu: 0.5, memory: 1024Mi}}]}}`,
	}
	first := in.start(objects...).waitHealthy(ns)
	assert.Equal(t, "mutated", in.field(configMaps, ns, "settings", "data", "mode"))
	// A repair takes the path of an update, and a loop would have begun by the time of the last one.
	for _, object := range objects {
		in.edit(ns, object, `{metadata: {labels: {tenantry.io/tenant: null}}}`)
		clustertest.EventuallyEqual(t, ns, func() string { return in.live(ns, object).GetLabels()["tenantry.io/tenant"] })
	}
	first.waitHealthy(ns).stop()
	assert.Len(t, first.writes(func(r apirecord.Request) bool { return r.Status != http.StatusConflict }), 2*len(objects), "one create and one repair each")

	second := in.start(objects...).waitHealthy(ns)
	second.stop()
	assert.Empty(t, second.writes())
}
