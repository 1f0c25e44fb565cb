package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

func keyed(field, key string) string {
	return object("Secret", fmt.Sprintf("name: a, %s: {%q: x}", field, key), "")
}

func named(version, kind, more string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: a}, %s}`, version, kind, more)
}

func pod(spec string) string {
	return named("apps/v1", "Deployment", "spec: {template: {spec: {"+spec+"}}}")
}

func TestNearMissOfAnAnnotationIsRefusedWithTheRightOne(t *testing.T) {
	for right, keys := range map[string][]string{
		manifest.WhenAnnotation: {
			"tenantry.io/When", "Tenantry.IO/when", "tenantry.com/when", "tenantry.dev/WHEN", "tenantry.com/wen", "tenantry.io/whne",
			"tenatry.io/when", "tenatnry.io/when", "tennentry.io/when", "tenantry.oi/when", "tenantry/when", "tenantryio/when",
			"tenantry-io/when", "tenantry.io.when", "tenantry.when", "tenantry.io:when", "tenantry.io//when", " tenantry.io/when",
			"tenantry.io/when ", "www.tenantry.io/when", "provision.tenantry.io/when", "tenantry.k8s.io/when", "tenantry.x-k8s.io/when",
		},
		manifest.CopyFromAnnotation: {"tenantry.io/copyFrom", "tenantry.com/copy_from", "tenantry.io/copy-form"},
		manifest.KeepAnnotation:     {"tenantry.io/kept", "tenentry.io/keeep"},
		manifest.AdoptAnnotation:    {"tenantry.io/adpot", "tenantry.dev/adopted"},
		manifest.RecreateAnnotation: {"tenantry.io/re-create", "tenantry.io.recreate"},
	} {
		for _, key := range keys {
			_, err := parse(t, keyed("annotations", key))
			assert.EqualError(t, err, fmt.Sprintf("metadata.annotations.%s: unknown annotation; did you mean %q?", key, right))
		}
	}
}

func TestUnknownAnnotationOfOursIsRefused(t *testing.T) {
	for _, key := range []string{"tenantry.io/selector", "tenantry.io/tenants", "tenantry.io/tenant", "tenantry.io/ownership", "tenantry.io/original", "TENANTRY.IO/only"} {
		_, err := parse(t, keyed("annotations", key))
		assert.ErrorContains(t, err, key+": unknown annotation; ")
	}
}

func TestAnnotationInTheWrongPlaceIsRefused(t *testing.T) {
	for _, text := range []string{
		keyed("labels", "tenantry.io/when"),
		keyed("labels", "tenantry.com/When"),
		named("apps/v1", "Deployment", "spec: {template: {metadata: {annotations: {tenantry.io/when: a}}}}"),
		named("batch/v1", "CronJob", "spec: {jobTemplate: {metadata: {labels: {tenantry.io/when: a}}}}"),
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, labels: {tenantry.io/when: a}}}`,
	} {
		_, err := parse(t, text)
		assert.ErrorContains(t, err, `this has no effect here; write "tenantry.io/when" in the manifest's own metadata.annotations`, text)
	}
}

func TestKeysOfOthersAreKept(t *testing.T) {
	for _, key := range []string{
		"when", "mode", "example.com/when", "sentry.io/mode", "tenant.io/mode", "tenants.io/keep", "tenancy.io/mode", "registry.io/mode",
		"tenantry.com/team", "tenantry.example.com/mode", "tenantry.acme.io/mode", "example.com/tenantry.mode", "test.tenantry.io/hold",
		"capsule.clastix.io/tenant", "helm.sh/resource-policy", "addonmanager.kubernetes.io/mode",
	} {
		for _, field := range []string{"labels", "annotations"} {
			parsed := template(t, keyed(field, key))
			assert.Empty(t, parsed.Warnings)
			assert.Equal(t, map[string]any{"name": "a", field: map[string]any{key: "x"}}, parsed.Object.Object["metadata"])
		}
	}
	template(t, keyed("labels", "tenantry.io/component"))
	template(t, object("ConfigMap", "name: a", "data: {tenantry.io.when: tenantry.com/when}"))
}

func TestOurOwnMarksAreDropped(t *testing.T) {
	for field, keys := range map[string][]string{
		"labels": {manifest.OwnerLabel, manifest.TenantLabel, manifest.KeptLabel, manifest.PatchPrefix + "a"},
		"annotations": {
			manifest.UIDAnnotation, manifest.DigestAnnotation, manifest.OriginAnnotation, manifest.EntriesAnnotation,
			manifest.PatchPrefix + "mode", manifest.PatchEntriesPrefix + "a", manifest.PatchBeforePrefix + "a", "stamp.tenantry.io/adopt",
		},
	} {
		for _, key := range keys {
			assert.True(t, manifest.Generated(key), key)
			assert.Equal(t, map[string]any{"name": "a"}, template(t, keyed(field, key)).Object.Object["metadata"], key)
		}
	}
}

// Each manifest has VALUE in one field. It is tried as a variable, as a fallback and as plain text.
func TestValueThatDoesNotSuitItsFieldIsNamed(t *testing.T) {
	const policy = "networking.k8s.io/v1"
	for _, c := range []struct{ manifest, field, good, bad string }{
		{named("v1", "ResourceQuota", `spec: {hard: {limits.memory: VALUE}}`), "spec.hard.limits.memory", "512Mi", "512 Mi"},
		{named("v1", "ResourceQuota", `spec: {hard: {pods: VALUE}}`), "spec.hard.pods", " 1e3 ", "1e-999999999"},
		{named("v1", "LimitRange", `spec: {limits: [{max: {cpu: VALUE}}]}`), "spec.limits.0.max.cpu", "0.5", "0,5"},
		{named("v1", "PersistentVolumeClaim", `spec: {resources: {requests: {storage: VALUE}}}`), "requests.storage", "1Gi", "1GB"},
		{named("autoscaling/v2", "HorizontalPodAutoscaler", `spec: {metrics: [{pods: {target: {averageValue: VALUE}}}]}`), "averageValue", "1k", "1K"},
		{pod(`volumes: [{name: v, emptyDir: {sizeLimit: VALUE}}]`), "emptyDir.sizeLimit", "1Gi", "Gi"},
		{pod(`initContainers: [{resources: {limits: {cpu: VALUE}}}]`), "limits.cpu", "1", "one"},
		{pod(`nodeSelector: {pool: VALUE}`), "nodeSelector.pool", "A_b", "a/b"},
		{pod(`serviceAccountName: VALUE`), "serviceAccountName", "a.b", "A"},
		{pod(`containers: [{name: VALUE}]`), "containers.0.name", "a", "a.b"},
		{object("Secret", `name: a, labels: {team: VALUE}`, ""), "metadata.labels.team", "Blue", "Blue Team"},
		{object("Secret", `name: a, labels: {VALUE: a}`, ""), "metadata.labels.", "a.io/b", "a/b/c"},
		{object("Secret", `name: a, annotations: {VALUE: a}`, ""), "metadata.annotations.", "A.io/b", "a b"},
		{object("Secret", `name: VALUE`, ""), "metadata.name", "a.b", "Team_A"},
		{object("Service", `name: VALUE`, ""), "metadata.name", "a-b", "a.b"},
		{`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: VALUE}}`, "metadata.name", "Team:A", "a/b"},
		{`{apiVersion: example.com/v1, kind: Widget, metadata: {name: A_b, labels: {a: VALUE}}}`, "metadata.labels.a", "b", strings.Repeat("b", 64)},
		{named("v1", "ConfigMap", `data: {VALUE: a}`), "data.", "a.txt", "a/b"},
		{named("v1", "Service", `spec: {selector: {app: VALUE}}`), "spec.selector.app", "a", "-a"},
		{named("v1", "Service", `spec: {ports: [{targetPort: VALUE}]}`), "targetPort", "http", "8080"},
		{named("apps/v1", "Deployment", `spec: {template: {metadata: {labels: {a: VALUE}}}}`), "template.metadata.labels.a", "b", "b@c"},
		{named(policy, "NetworkPolicy", `spec: {podSelector: {matchLabels: {a: VALUE}}}`), "matchLabels.a", "b", "b c"},
		{named(policy, "NetworkPolicy", `spec: {egress: [{to: [{ipBlock: {cidr: VALUE}}]}]}`), "ipBlock.cidr", "10.0.0.0/8", "10.0.0.0"},
		{named("rbac.authorization.k8s.io/v1", "RoleBinding", `roleRef: {kind: Role, name: a}, subjects: [{namespace: VALUE}]`), "subjects.0.namespace", "a", "A"},
	} {
		with := func(text string) string { return strings.Replace(c.manifest, "VALUE", fmt.Sprintf("%q", text), 1) }
		for _, variable := range []string{"$(annotation:v)", "$(annotation:v:-" + c.good + ")"} {
			parsed := template(t, with(variable))
			_, err := parsed.Render(manifest.Tenant{Name: "one", Annotations: map[string]string{"v": c.good}}, nil)
			require.NoError(t, err, c.manifest)
			_, err = parsed.Render(manifest.Tenant{Name: "one", Annotations: map[string]string{"v": c.bad}}, nil)
			assert.ErrorContains(t, err, c.field)
			assert.ErrorContains(t, err, fmt.Sprintf("%s gives %q, which is not ", variable, c.bad))
		}
		template(t, with(c.good))
		for _, text := range []string{c.bad, "$(annotation:v:-" + c.bad + ")"} {
			_, err := parse(t, with(text))
			assert.ErrorContains(t, err, c.field)
			assert.ErrorContains(t, err, fmt.Sprintf("%q", c.bad))
		}
	}
}

func TestVariableIsJudgedWithTheTextAroundIt(t *testing.T) {
	quota := template(t, named("v1", "ResourceQuota", `spec: {hard: {memory: "$(label:gigs)Gi"}}`))
	_, err := quota.Render(manifest.Tenant{Labels: map[string]string{"gigs": "2"}}, nil)
	require.NoError(t, err)
	_, err = quota.Render(manifest.Tenant{Labels: map[string]string{"gigs": ""}}, nil)
	require.EqualError(t, err, `spec.hard.memory: $(label:gigs)Gi gives "Gi", which is not a valid quantity; write one such as 500m or 2Gi`)
	_, err = quota.Render(manifest.Tenant{}, nil)
	require.ErrorContains(t, err, `the Namespace has no label "gigs"`)

	_, err = template(t, object("Secret", `name: a, labels: {a: of-$(NAMESPACE)}`, "")).Render(manifest.Tenant{Name: strings.Repeat("n", 63)}, nil)
	require.ErrorContains(t, err, "metadata.labels.a: of-$(NAMESPACE) gives")
}

func TestFreeTextTakesAnyValue(t *testing.T) {
	for _, text := range []string{
		withData("ConfigMap", "$(annotation:v)"),
		object("Secret", `name: a, annotations: {a: "$(annotation:v)"}`, `stringData: {k: "$(annotation:v)"}`),
		pod(`containers: [{env: [{name: a, value: "$(annotation:v)"}]}]`),
		named("example.com/v1", "Widget", `spec: {limits: {cpu: "$(annotation:v)"}, labels: {a: "$(annotation:v)"}}`),
	} {
		_, err := template(t, text).Render(manifest.Tenant{Annotations: map[string]string{"v": "512 Mi"}}, nil)
		assert.NoError(t, err, text)
	}
}

func TestQuantityIsBounded(t *testing.T) {
	for _, text := range []string{"0", "1", "+1", "-1.5", ".5", "5.", "100m", "1n", "2Gi", "1.5Ei", "1E", "1e3", "1E+3", "1e-9", "1e-999", "9223372036854775807"} {
		got, err := manifest.ParseQuantity(text)
		require.NoError(t, err, text)
		assert.True(t, got.Equal(resource.MustParse(text)), text)
	}
	long := strings.Repeat("9", 1<<22)
	for _, text := range []string{"", ".", "Gi", "1GB", "1Gi\n", "1e-999999999", "1e999999999", "1E+2147483648", "1.5e4294967296", "0e-999999999", long, "0." + long, "1e" + long} {
		_, err := manifest.ParseQuantity(text)
		assert.Error(t, err, "%.20s", text)
	}
}

func TestPastedObjectLosesItsIdentity(t *testing.T) {
	const (
		identity = `controller-uid: u, batch.kubernetes.io/controller-uid: u, job-name: a, batch.kubernetes.io/job-name: a`
		live     = "name: a, namespace: old, uid: u"
		liveJob  = `{apiVersion: batch/v1, kind: Job, metadata: {%s, labels: {` + identity + `}},
 spec: {selector: {matchLabels: {batch.kubernetes.io/controller-uid: u}}, template: {metadata: {labels: {app: a, ` + identity + `}}}}}`
	)
	job := named("batch/v1", "Job", `spec: {template: {metadata: {labels: {app: a}}}}`)
	manual := named("batch/v1", "Job", `spec: {manualSelector: true, selector: {matchLabels: {controller-uid: u}}, template: {metadata: {labels: {controller-uid: u}}}}`)
	for _, c := range []struct{ pasted, want string }{
		{fmt.Sprintf(liveJob, live), job},
		{fmt.Sprintf(liveJob, "name: a"), job},
		{manual, manual},
		{object("Pod", live+", labels: {"+identity+"}", `spec: {nodeName: x, ephemeralContainers: [{name: debug}]}`), named("v1", "Pod", "spec: {}")},
		{named("v1", "Pod", "spec: {nodeName: x}"), named("v1", "Pod", "spec: {nodeName: x}")},
		{object("PersistentVolumeClaim", live+`, annotations: {pv.kubernetes.io/bind-completed: "yes"}`, `spec: {volumeName: v}`), named("v1", "PersistentVolumeClaim", "spec: {}")},
		{object("PersistentVolume", "name: $(NAMESPACE), uid: u", `spec: {claimRef: {name: c, uid: u, resourceVersion: "1"}}`), object("PersistentVolume", "name: one", `spec: {claimRef: {name: c}}`)},
		{object("Service", live, `spec: {clusterIP: None, clusterIPs: [None]}`), named("v1", "Service", "spec: {clusterIP: None}")},
		{`{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, annotations: {deployment.kubernetes.io/revision: "3"}}}`, named("apps/v1", "Deployment", "")},
		{`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a, annotations: {deprecated.daemonset.template.generation: "3"}}}`, named("apps/v1", "DaemonSet", "")},
		{
			object("Secret", live, `type: kubernetes.io/service-account-token, data: {token: eA==, ca.crt: eA==, namespace: eA==, mine: eA==}`),
			named("v1", "Secret", `type: kubernetes.io/service-account-token, data: {mine: eA==}`),
		},
		{object("Secret", live, `type: Opaque, data: {token: eA==}`), named("v1", "Secret", `type: Opaque, data: {token: eA==}`)},
	} {
		got, err := template(t, c.pasted).Render(manifest.Tenant{Name: "one"}, nil)
		require.NoError(t, err)
		want := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(c.want), &want.Object))
		assert.Equal(t, want, got)
	}
}
