package releasetest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const podSecurity = "pod-security.kubernetes.io/enforce"

var (
	keptLimits = kind{corev1.SchemeGroupVersion.WithResource("limitranges"), `
apiVersion: v1
kind: LimitRange
metadata: {name: kept, annotations: {tenantry.io/keep: "true"}}
spec: {limits: [{type: Pod, max: {cpu: "2"}}]}`}
	adoptedPolicy = kind{policy.resource, `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: adopted, annotations: {tenantry.io/adopt: "true"}}
spec: {podSelector: {}, policyTypes: [Egress]}`}
	adoptedQuota = kind{corev1.SchemeGroupVersion.WithResource("resourcequotas"), `
apiVersion: v1
kind: ResourceQuota
metadata: {name: adopted, annotations: {tenantry.io/adopt: "true"}}
spec: {hard: {pods: "10"}}`}
	patchedNamespace = kind{corev1.SchemeGroupVersion.WithResource("namespaces"), `
apiVersion: v1
kind: Namespace
metadata: {labels: {` + podSecurity + `: baseline}, annotations: {tenantry.io/mode: patch}}`}
	patchedAccount = kind{account.resource, `
apiVersion: v1
kind: ServiceAccount
metadata: {name: patched, annotations: {tenantry.io/mode: patch}}
automountServiceAccountToken: false
imagePullSecrets: [{name: registry}]`}

	// earlier is what another manager has made in each tenant. The policy equals its manifest, so that
	// manager stays in its managedFields. The quota's one value is overwritten, which leaves no such trace.
	earlier = []kind{
		{adoptedPolicy.resource, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: adopted}, spec: {podSelector: {}, policyTypes: [Egress]}}`},
		{adoptedQuota.resource, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: adopted}, spec: {hard: {pods: "5"}}}`},
		{patchedNamespace.resource, `{apiVersion: v1, kind: Namespace, metadata: {labels: {` + podSecurity + `: restricted}}}`},
		{patchedAccount.resource, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: patched}, automountServiceAccountToken: true}`},
	}
)

// Release 2 stored neither where an object came from nor what a patch replaced, so both stay.
func TestUpgradeDeletesOnlyWhatTheReleaseCreated(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]bool{"leaves-after": false, "held-before": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forReleasesSince(t, 2, func(t *testing.T, from release) { deletesOnlyWhatWasCreated(t, from, name, held) })
		})
	}
}

func deletesOnlyWhatWasCreated(t *testing.T, from release, name string, held bool) {
	created, adopted := []kind{secret, account, policy, binding}, []kind{adoptedPolicy, adoptedQuota}
	in := newInstall(t, from, name, "delete", slices.Concat(created, adopted, []kind{keptLimits, patchedNamespace, patchedAccount})...)
	if held {
		in.limitDeletes(0)
	}
	tenants := in.tenants.Create(t, 3)
	for _, tenant := range tenants {
		in.applyAsAnother(tenant, earlier...)
	}
	old := in.start(from.tree)
	in.awaitConditions(tenants...)
	leaver, staying := tenants[0], len(tenants)-1
	before := map[kind]*unstructured.Unstructured{}
	for _, k := range in.kinds {
		before[k] = in.get(t, k, leaver)
	}
	in.assertPatched(t, leaver)

	var now replica
	if held {
		in.tenants.Unlabel(t, leaver)
		in.awaitHeld(old, len(created)+len(adopted))
		in.awaitLeft(old, leaver)
		old.stop(t)
		now = in.takeOver(staying)
		in.approve(today)
	} else {
		old.stop(t)
		now = in.takeOver(len(tenants))
		in.tenants.Unlabel(t, leaver)
	}
	in.awaitLeft(now, leaver)
	in.awaitObjects(leaver)
	clustertest.Eventually(t, "the patches' marks are off", func() bool {
		mark := "patch.tenantry.io/" + in.name
		return in.get(t, patchedNamespace, leaver).GetLabels()[mark]+in.get(t, patchedAccount, leaver).GetLabels()[mark] == ""
	})
	in.settle(now, staying)
	in.awaitHeld(now, 0)
	in.stop(now)

	t.Run("created", func(t *testing.T) {
		for _, k := range created {
			client, object := in.locate(k, leaver)
			_, err := client.Get(t.Context(), object.GetName(), metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "%s is not deleted: %v", k.resource.Resource, err)
		}
	})
	for name, k := range map[string]kind{"kept": keptLimits, "adopted-as-it-was": adoptedPolicy, "adopted-and-overwritten": adoptedQuota} {
		t.Run(name, func(t *testing.T) {
			after := in.get(t, k, leaver)
			assert.Equal(t, before[k].GetUID(), after.GetUID())
			assert.Equal(t, before[k].Object["spec"], after.Object["spec"])
			assert.Equal(t, map[string]string{"tenantry.io/kept": in.name}, after.GetLabels())
		})
	}
	t.Run("patched", func(t *testing.T) { in.assertPatched(t, leaver) })
}

func (in *install) assertPatched(t *testing.T, tenant string) {
	t.Helper()
	assert.Equal(t, "baseline", in.get(t, patchedNamespace, tenant).GetLabels()[podSecurity], "the Namespace's label")
	assert.Equal(t, any(false), in.get(t, patchedAccount, tenant).Object["automountServiceAccountToken"], "the ServiceAccount's field")
}

// awaitLeft waits until a leave has ended: the replica lists no such tenant, and the condition is gone.
func (in *install) awaitLeft(r replica, tenant string) {
	in.Helper()
	clustertest.Eventually(in, "the leave of "+tenant+" has ended", func() bool {
		listed, _, err := get(r.admin + "/api/v1/tenants")
		require.NoError(in, err)
		return !strings.Contains(string(listed), `"`+tenant+`"`) && len(in.conditions(tenant)[tenant]) == 0
	})
}

// locate returns a kind's manifest for one tenant, and the client for that object.
func (in *install) locate(k kind, tenant string) (dynamic.ResourceInterface, *unstructured.Unstructured) {
	object, client := &unstructured.Unstructured{}, in.env.Dynamic.Resource(k.resource)
	require.NoError(in, yaml.Unmarshal([]byte(strings.ReplaceAll(k.manifest, "$(NAMESPACE)", tenant)), &object.Object))
	switch k.resource {
	case patchedNamespace.resource:
		object.SetName(tenant)
		return client, object
	case binding.resource:
		return client, object
	}
	return client.Namespace(tenant), object
}

func (in *install) get(t *testing.T, k kind, tenant string) *unstructured.Unstructured {
	t.Helper()
	client, object := in.locate(k, tenant)
	live, err := client.Get(t.Context(), object.GetName(), metav1.GetOptions{})
	require.NoError(t, err)
	return live
}

func (in *install) applyAsAnother(tenant string, kinds ...kind) {
	for _, k := range kinds {
		client, object := in.locate(k, tenant)
		_, err := client.Apply(in.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: "another"})
		require.NoError(in, err)
	}
}
