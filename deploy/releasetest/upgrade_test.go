package releasetest

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

var (
	secret = kind{corev1.SchemeGroupVersion.WithResource("secrets"), `
{apiVersion: v1, kind: Secret, metadata: {name: registry}, stringData: {token: of-$(NAMESPACE)}}`}
	account = kind{corev1.SchemeGroupVersion.WithResource("serviceaccounts"), `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: builder}, imagePullSecrets: [{name: registry}]}`}
	policy = kind{networkingv1.SchemeGroupVersion.WithResource("networkpolicies"), `
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress]}}`}
	binding = kind{rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"), `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: view-$(NAMESPACE)}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: builder, namespace: $(NAMESPACE)}]`}
	deployment = kind{appsv1.SchemeGroupVersion.WithResource("deployments"), `
apiVersion: apps/v1
kind: Deployment
metadata: {name: agent}
spec:
  replicas: 1
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: agent, image: agent, ports: [{containerPort: 80}], resources: {limits: {cpu: "0.5", memory: 1024Mi}}}]`}
	claim = kind{corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`}
	volume = kind{corev1.SchemeGroupVersion.WithResource("persistentvolumes"), `
apiVersion: v1
kind: PersistentVolume
metadata: {name: data-$(NAMESPACE)}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data/$(NAMESPACE)}}`}
	definition = kind{schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$(NAMESPACE).example.com}
spec:
  group: $(NAMESPACE).example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`}

	usual = []kind{secret, account, policy, binding, deployment, claim}
)

func TestUpgradeWritesNothingAndKeepsWorking(t *testing.T) {
	t.Parallel()
	for name, coordinated := range map[string]bool{"with-leases": true, "without-leases": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forReleasesSince(t, 1, func(t *testing.T, from release) { writesNothingAndKeepsWorking(t, from, name, coordinated) })
		})
	}
}

func writesNothingAndKeepsWorking(t *testing.T, from release, name string, coordinated bool) {
	in := newInstall(t, from, name, "delete", usual...)
	coordinate := func() {
		if !coordinated {
			delete(in.config, "coordination")
		}
	}
	coordinate()
	old := in.start(from.tree)
	tenants := in.join(8)
	placement, conditions, objects := in.placement(old), in.conditions(tenants...), in.objects("")
	require.Len(t, objects, len(tenants)*len(usual))
	require.Len(t, placement, len(tenants))
	require.NotEmpty(t, in.writes(old), "the proxy sees writes")
	old.stop(t)

	now := in.takeOver(len(tenants))
	assert.Equal(t, placement, in.placement(now))
	assert.Equal(t, conditions, in.conditions(tenants...))
	assert.Equal(t, objects, in.objects(""))

	in.requireRepair(tenants[0])

	in.tenants.Unlabel(t, tenants[1])
	in.awaitObjects(tenants[1], "persistentvolumeclaims "+tenants[1]+"/data")
	in.stop(now)

	in.helm("delete", []kind{secret, account, policy, claim}, []kind{binding, deployment})
	coordinate()
	now = in.start(today)
	clustertest.EventuallyEqual(t, 4*(len(tenants)-1)+1, func() int { return len(in.objects("")) })
	for _, write := range in.writes(now) {
		assert.Regexp(t, "^delete (clusterrolebindings|deployments) ", write)
	}
	now.stop(t)
}

// requireRepair edits one object of a tenant and deletes another, and waits until both are back.
func (in *install) requireRepair(tenant string) {
	in.Helper()
	secrets, policies := in.env.Admin.CoreV1().Secrets(tenant), in.env.Admin.NetworkingV1().NetworkPolicies(tenant)
	_, err := secrets.Patch(in.Context(), "registry", types.MergePatchType, []byte(`{"stringData":{"token":"edited"}}`), metav1.PatchOptions{})
	require.NoError(in, err)
	require.NoError(in, policies.Delete(in.Context(), "deny", metav1.DeleteOptions{}))
	clustertest.Eventually(in, "the drift in "+tenant+" is repaired", func() bool {
		got, err := secrets.Get(in.Context(), "registry", metav1.GetOptions{})
		require.NoError(in, err)
		_, err = policies.Get(in.Context(), "deny", metav1.GetOptions{})
		return err == nil && string(got.Data["token"]) == "of-"+tenant
	})
}

// Release 1 makes the Namespace the owner of every cluster-scoped object, so deleting it would
// take volumes, CRDs and whatever is to be kept along. Later releases leave nothing to take off.
func TestUpgradeTakesOnlyOurOwnerReferencesOffWhatMustStay(t *testing.T) {
	t.Parallel()
	for onLeave, freed := range map[string][]string{
		"keep":   {"PersistentVolume", "CustomResourceDefinition", "ClusterRoleBinding"},
		"delete": {"PersistentVolume", "CustomResourceDefinition"},
	} {
		t.Run(onLeave, func(t *testing.T) {
			t.Parallel()
			forReleasesSince(t, 1, func(t *testing.T, from release) { takesOwnerReferencesOff(t, from, onLeave, freed) })
		})
	}
}

func takesOwnerReferencesOff(t *testing.T, from release, onLeave string, freed []string) {
	if from.number > 1 {
		freed = nil
	}
	in := newInstall(t, from, "owners-"+onLeave, onLeave, volume, definition, binding, secret)
	old := in.start(from.tree)
	tenants := in.join(3)
	old.stop(t)
	theirs := in.addOwner(volume, "data-"+tenants[0])
	conditions, before := in.conditions(tenants...), in.objects("")
	require.Len(t, before, len(tenants)*len(in.kinds))

	now := in.start(today)
	in.settle(now, len(tenants))
	after := in.objects("")
	var writes []string
	for key, want := range before {
		require.Contains(t, after, key)
		if !slices.Contains(freed, want.GetKind()) {
			assert.Equal(t, want, after[key])
			continue
		}
		writes = append(writes, "patch "+key)
		require.NotEmpty(t, want.GetOwnerReferences(), key)
		want.SetOwnerReferences(nil)
		if want.GetName() == "data-"+tenants[0] {
			want.SetOwnerReferences([]metav1.OwnerReference{theirs})
		}
		require.NoError(t, unstructured.SetNestedField(want.Object, "created", "metadata", "annotations", "tenantry.io/origin"))
		assert.Equal(t, content(want), content(after[key]), key)
	}
	assert.ElementsMatch(t, writes, in.writes(now))
	assert.LessOrEqual(t, in.recordWrites(now), 1)
	assert.Equal(t, conditions, in.conditions(tenants...))
	in.stop(now)
}

// addOwner gives a cluster-scoped object a second owner, as another controller would.
func (in *install) addOwner(k kind, name string) metav1.OwnerReference {
	other, err := in.env.Admin.CoreV1().Namespaces().Get(in.Context(), metav1.NamespaceDefault, metav1.GetOptions{})
	require.NoError(in, err)
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Namespace", Name: other.Name, UID: other.UID}
	object, err := in.env.Dynamic.Resource(k.resource).Get(in.Context(), name, metav1.GetOptions{})
	require.NoError(in, err)
	object.SetOwnerReferences(append(object.GetOwnerReferences(), owner))
	_, err = in.env.Dynamic.Resource(k.resource).Update(in.Context(), object, metav1.UpdateOptions{})
	require.NoError(in, err)
	return owner
}

// content leaves out what the server changes by itself, and the digest, which covers the owner reference.
func content(object *unstructured.Unstructured) map[string]any {
	for _, field := range [][]string{{"status"}, {"metadata", "resourceVersion"}, {"metadata", "managedFields"}, {"metadata", "annotations", "tenantry.io/digest"}} {
		unstructured.RemoveNestedField(object.Object, field...)
	}
	return object.Object
}

func TestUpgradeSideBySideHasNoFight(t *testing.T) {
	t.Parallel()
	forReleasesSince(t, 1, sideBySide)
}

func sideBySide(t *testing.T, from release) {
	in := newInstall(t, from, "side-by-side", "delete", usual...)
	old := in.start(from.tree)
	tenants := in.join(24) // enough that each replica gets some
	placement, conditions, objects := in.placement(old), in.conditions(tenants...), in.objects("")
	old.Reset()

	now := in.start(today)
	for _, r := range []replica{old, now} {
		clustertest.EventuallyEqual(t, shards/2, func() int { return in.sum(r, `tenantry_shard_owned\{`) })
	}
	var ofOld, ofNow map[string]int
	clustertest.Eventually(t, "each tenant is active on one replica, in its old shard", func() bool {
		ofOld, ofNow = in.placement(old), in.placement(now)
		both := maps.Clone(ofOld)
		maps.Copy(both, ofNow)
		return len(ofOld)+len(ofNow) == len(tenants) && maps.Equal(placement, both)
	})
	in.settle(now, len(ofNow))
	assert.Empty(t, in.writes(old))
	assert.Empty(t, in.writes(now))
	assert.Equal(t, conditions, in.conditions(tenants...))
	assert.Equal(t, objects, in.objects(""))

	// Each repairs its own tenant, and the other leaves the result alone.
	first := func(placed map[string]int) string { return slices.Min(slices.Collect(maps.Keys(placed))) }
	in.requireRepair(first(ofOld))
	in.requireRepair(first(ofNow))
	in.settle(old, len(ofOld))
	for tenant, r := range map[string]replica{first(ofOld): old, first(ofNow): now} {
		want := []string{"patch secrets " + tenant + "/registry", "patch networkpolicies " + tenant + "/deny"}
		if r.Recorder == now.Recorder { // it tells of each repair
			want = append(want, "create events default", "create events default")
		}
		assert.ElementsMatch(t, want, in.writes(r))
	}
	assert.LessOrEqual(t, in.recordWrites(old)+in.recordWrites(now), 1, "of which the release's: %d; the record: %v", in.recordWrites(old), in.record())

	// The rolling update ends.
	old.stop(t)
	now.Reset()
	in.settle(now, len(tenants))
	assert.Empty(t, in.writes(now))
	assert.Equal(t, placement, in.placement(now))
	assert.Equal(t, conditions, in.conditions(tenants...))
	now.stop(t)
}
