package provision_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/subscribers/provision"
)

const worker = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: worker}, spec: {selector: {matchLabels: {app: w}}, template: {
	metadata: {labels: {app: w}}, spec: {hostNetwork: false, volumes: [{name: tmp, emptyDir: {}}], containers: [
	{name: main, image: "worker:1", ports: [{containerPort: 80}], env: [{name: A, value: ""}], resources: {limits: {cpu: 0.5, memory: 1024Mi}}}]}}}}`

func TestRegisterRefusesBadInput(t *testing.T) {
	object := func(name string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"name": name}}}
	}
	register := func(name string, objects ...*unstructured.Unstructured) error {
		mgr, err := tenantry.New(&rest.Config{Host: "https://127.0.0.1:1"}, tenantry.Options{Name: name, Selector: "a"})
		require.NoError(t, err)
		return provision.Register(mgr, provision.Options{Objects: objects})
	}
	assert.NoError(t, register("x", object("a")))
	assert.ErrorContains(t, register("", object("a")), "Options.Name")
	assert.ErrorContains(t, register("x", object("$(TENANT)")), "unknown variable $(TENANT)")
	assert.ErrorContains(t, register("x", object("a"), object("a")), "twice")
	assert.ErrorContains(t, register("x", nil), "empty")
}

func TestTenantsGetMarkedObjectsAndOthersNone(t *testing.T) {
	in := newInstall(t)
	ns, other := in.tenants.Create(t, 1)[0], in.tenants.CreateOthers(t, 1)[0]
	p := in.start(
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: u}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
		settings, binding("ClusterRoleBinding", "$(NAMESPACE)-view", "view"),
	).waitActive(ns)

	namespace, err := in.env.Admin.CoreV1().Namespaces().Get(t.Context(), ns, metav1.GetOptions{})
	require.NoError(t, err)
	obj := in.get(configMaps, ns, "settings")
	assert.Equal(t, map[string]any{"tenant": ns, "mode": "fast"}, obj.Object["data"])
	assert.Equal(t, map[string]string{"tenantry.io/owner": in.name, "tenantry.io/tenant": ns}, obj.GetLabels())
	assert.EqualValues(t, namespace.UID, obj.GetAnnotations()["tenantry.io/namespace-uid"])
	assert.Equal(t, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: ns, UID: namespace.UID}},
		in.get(clusterBindings, "", ns+"-view").GetOwnerReferences())
	assert.Equal(t, 1, p.requests.Count(apirecord.Verb("patch"), apirecord.Resource("rolebindings")), "the Role goes first")
	assert.Empty(t, p.requests.Requests(apirecord.Namespace(other)))
}

func TestRestartWritesNothing(t *testing.T) {
	in := newInstall(t)
	widgets := in.env.InstallCRD(t, in.name+".example.com", "Widget")
	names := in.tenants.Create(t, 2)
	objects := []string{
		account, settings, claim, worker, binding("RoleBinding", "runner", "view"),
		`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {user: $(NAMESPACE)}}`,
		`{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, max: {cpu: 0.5}}]}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {selector: {app: w}, ports: [{port: 80}]}}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: n}, spec: {podSelector: {}, egress: [], ingress: [{ports: [{port: 80}]}]}}`,
		`{apiVersion: ` + widgets.Group + `/v1, kind: Widget, metadata: {name: w}, spec: {size: 1.0, parts: [{a: 1}], none: {}}}`,
	}
	first := in.start(objects...).waitActive(names...)
	in.patch(configMaps, names[0], "settings", `{"metadata":{"labels":{"theirs":"x"}},"data":{"extra":"x"}}`)
	in.patch(deployments, names[0], "worker", `{"spec":{"replicas":3}}`)
	first.stop()
	assert.Equal(t, len(names)*len(objects), first.requests.Count(apirecord.Verb("patch")), "one apply for each object")

	second := in.start(objects...).waitActive(names...)
	second.stop()
	assert.Empty(t, second.writes())
	assert.Empty(t, second.requests.Requests(apirecord.Namespace(names[0])), "the watch answers every read")
}

func TestDriftIsRepairedAtOnceAndOthersFieldsStay(t *testing.T) {
	in := newInstall(t)
	widgets := in.env.InstallCRD(t, in.name+".example.com", "Widget")
	ns := in.tenants.Create(t, 1)[0]
	in.start(account, settings, worker, `{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {k: v}}`,
		`{apiVersion: `+widgets.Group+`/v1, kind: Widget, metadata: {name: w}, spec: {size: big}}`).waitActive(ns)

	in.delete(accounts, ns, "runner")
	in.waitHas(true, accounts, ns, "runner")

	in.patch(configMaps, ns, "settings", `{"data":{"mode":"slow","tenant":null,"extra":"x"}}`)
	in.waitField("fast", configMaps, ns, "settings", "data", "mode")
	assert.Equal(t, map[string]any{"tenant": ns, "mode": "fast", "extra": "x"}, in.get(configMaps, ns, "settings").Object["data"])

	in.patch(secrets, ns, "key", `{"data":{"k":"eA=="}}`)
	in.waitField("dg==", secrets, ns, "key", "data", "k")

	in.patch(widgets, ns, "w", `{"spec":{"size":"small"}}`)
	in.waitField("big", widgets, ns, "w", "spec", "size")

	deployment, err := in.env.Admin.AppsV1().Deployments(ns).Get(t.Context(), "worker", metav1.GetOptions{})
	require.NoError(t, err)
	deployment.Spec.Template.Spec.Containers[0].Image = "other:2"
	_, err = in.env.Admin.AppsV1().Deployments(ns).Update(t.Context(), deployment, metav1.UpdateOptions{})
	require.NoError(t, err)
	clustertest.EventuallyEqual(t, "worker:1", func() string {
		deployment, err := in.env.Admin.AppsV1().Deployments(ns).Get(t.Context(), "worker", metav1.GetOptions{})
		require.NoError(t, err)
		return deployment.Spec.Template.Spec.Containers[0].Image
	})
}

func TestFightWithAnotherWriterIsSlowedAndReported(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var fighting atomic.Bool
	fighting.Store(true)
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if r.Method == http.MethodPatch && fighting.Load() {
			in.patch(configMaps, ns, "settings", `{"data":{"mode":"slow"}}`)
		}
		return response, err
	}
	p := in.start(settings).waitActive(ns)
	p.waitReport(ns, "as fast as it is repaired")
	fighting.Store(false)
	in.waitField("fast", configMaps, ns, "settings", "data", "mode")
	p.stop()
}

func TestChangedConfigIsAppliedAndDroppedFieldsGo(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(settings).waitActive(ns).stop()
	in.start(strings.Replace(settings, ", mode: fast", "", 1)).waitActive(ns)
	assert.Equal(t, map[string]any{"tenant": ns}, in.get(configMaps, ns, "settings").Object["data"])
}

func TestStrippedLabelsDoNotMakeAnObjectForeign(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(account).waitActive(ns)

	// This leaves no field of ours, and so no trace of our field manager.
	in.patch(accounts, ns, "runner", `{"metadata":{"labels":null,"annotations":null}}`)
	in.waitField(in.name, accounts, ns, "runner", "metadata", "labels", "tenantry.io/owner")
	p.stop()

	in.patch(accounts, ns, "runner", `{"metadata":{"labels":null}}`)
	in.start(account).waitActive(ns)
	assert.Equal(t, in.name, in.get(accounts, ns, "runner").GetLabels()["tenantry.io/owner"])
}

func TestForeignObjectsAreReportedAndLeftAlone(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	copied := map[string]string{"tenantry.io/owner": in.name, "tenantry.io/tenant": names[1]}
	versions := []string{in.createForeign(names[0], "settings", nil), in.createForeign(names[1], "settings", copied)}
	in.createForeign(names[1], "not-in-the-config", copied)

	p := in.start(settings, account).waitActive(names...)
	for i, ns := range names {
		p.waitReport(ns, "was not created by "+in.name)
		assert.True(t, in.has(accounts, ns, "runner"), "the other objects are provisioned")
		in.tenants.Unlabel(t, ns)
		p.waitRemoved(ns)
		assert.Equal(t, versions[i], in.get(configMaps, ns, "settings").GetResourceVersion())
		assert.Empty(t, p.writes(accepted, apirecord.Resource("configmaps"), apirecord.Namespace(ns)))
	}
}

func TestObjectIsProvisionedOnceTheForeignOneGoes(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.createForeign(ns, "settings", nil)
	in.start(settings).waitActive(ns)
	in.delete(configMaps, ns, "settings")
	in.waitField("fast", configMaps, ns, "settings", "data", "mode")
}

func TestForeignObjectThatAppearsJustBeforeOurWriteSurvives(t *testing.T) {
	for _, method := range []string{http.MethodPatch, http.MethodDelete} {
		t.Run(method, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			version := make(chan string, 1)
			var once sync.Once
			in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				if r.Method == method && strings.HasSuffix(r.URL.Path, "/settings") {
					once.Do(func() {
						if method == http.MethodDelete {
							in.delete(configMaps, ns, "settings")
						}
						version <- in.createForeign(ns, "settings", nil)
					})
				}
				return next.RoundTrip(r)
			}
			p := in.start(settings).waitActive(ns)
			in.tenants.Unlabel(t, ns)
			p.waitRemoved(ns)
			assert.Equal(t, clustertest.Receive(t, "the race", version), in.field(configMaps, ns, "settings", "metadata", "resourceVersion"))
		})
	}
}

func TestRefusedChangeDeletesNothing(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(claim, binding("RoleBinding", "runner", "view")).waitActive(ns).stop()

	invalid := strings.Replace(binding("RoleBinding", "runner", "edit"), "kind: ServiceAccount", "kind: Robot", 1)
	p := in.start(strings.Replace(claim, "ReadWriteOnce", "ReadWriteMany", 1), invalid)
	p.waitReport(ns, "Robot")
	p.waitReport(ns, "storage is never deleted")
	assert.Empty(t, p.requests.Requests(apirecord.Verb("delete")))
}

func TestSecondTenantWithACollidingNameFails(t *testing.T) {
	in := newInstall(t)
	// "x-" + first equals second + "-x" only for these two shapes of name.
	first, second := in.name+"-x", "x-"+in.name
	for _, name := range []string{first, second} {
		in.createNamespace(name)
	}
	in.tenants.Label(t, first)
	p := in.start(binding("ClusterRoleBinding", "x-$(NAMESPACE)", "view"), binding("ClusterRoleBinding", "$(NAMESPACE)-x", "view")).waitActive(first)

	in.tenants.Label(t, second)
	p.waitReport(second, "belongs to tenant "+first)
	assert.False(t, p.Active(second))
	in.tenants.Unlabel(t, second)
	p.waitRemoved(second)
	assert.Equal(t, first, in.get(clusterBindings, "", "x-"+first).GetLabels()["tenantry.io/tenant"])
}

func TestMissingKindIsReportedAndPickedUp(t *testing.T) {
	in := newInstall(t)
	ns, group := in.tenants.Create(t, 1)[0], in.name+".example.com"
	p := in.start(account, `{apiVersion: `+group+`/v1, kind: Widget, metadata: {name: w}}`)
	p.waitReport(ns, "CRD")
	in.waitHas(true, accounts, ns, "runner")
	assert.False(t, p.Active(ns))
	clustertest.Receive(t, "readiness", p.Ready())

	widgets := in.env.InstallCRD(t, group, "Widget")
	p.waitActive(ns)
	assert.True(t, in.has(widgets, ns, "w"))
}

func TestNothingIsCreatedInATerminatingNamespace(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.createForeign(ns, "anchor", nil)
	in.patch(configMaps, ns, "anchor", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	require.NoError(t, in.env.Admin.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))

	p := in.start(account, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")).waitActive(ns)
	assert.Empty(t, p.requests.Requests(apirecord.Verb("patch")))
}
