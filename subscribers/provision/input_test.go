package provision_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// liveObjects get an identity of their own from the server, or hold the one that a controller would give them.
var liveObjects = map[string]string{
	"Job": `{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}`,
	"Pod": `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: node-1, containers: [{name: c, image: i}]}}`,
	"PersistentVolumeClaim": `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
		spec: {volumeName: pvc-1, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
	"Service":     service("a", "type: LoadBalancer, externalTrafficPolicy: Local"),
	"Deployment":  workload("Deployment", "a", ""),
	"DaemonSet":   workload("DaemonSet", "a", ""),
	"StatefulSet": statefulSet("Retain", "1Gi"),
}

// paste returns what kubectl get prints of a manifest's object.
func (in *install) paste(ns, object string) string {
	in.t.Helper()
	data, err := json.Marshal(in.live(ns, object).Object)
	require.NoError(in.t, err)
	return string(data)
}

func TestPastedOrCopiedLiveObjectWorksInEveryTenant(t *testing.T) {
	for kind, object := range liveObjects {
		for _, way := range []string{"pasted", "copied"} {
			t.Run(kind+" "+way, func(t *testing.T) {
				in := newInstall(t)
				names := in.tenants.Create(t, 2)
				for _, ns := range append([]string{in.home}, names...) {
					in.create(ns, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`) // a Pod needs it
				}
				in.create(in.home, object)
				text := in.paste(in.home, object)
				if source := in.live(in.home, object); way == "copied" {
					text = fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: {tenantry.io/copy-from: %s/%[3]s}}}`,
						source.GetAPIVersion(), kind, source.GetName(), in.home)
				}
				in.start(text).waitHealthy(names[0]).waitHealthy(names[1]).stop()
				for _, inherited := range []string{string(in.live(in.home, object).GetUID()), "node-1", "pvc-1", "bind-completed"} {
					assert.NotContains(t, in.paste(names[0], object), inherited)
				}
				in.assertSettled(names[0], text)
			})
		}
	}
}

func TestTokenOfAnotherNamespaceReachesNoTenant(t *testing.T) {
	const (
		metadata = `apiVersion: v1, kind: Secret, metadata: {annotations: {kubernetes.io/service-account.name: runner`
		token    = `{` + metadata + `, kubernetes.io/service-account.uid: u}, name: a}, type: kubernetes.io/service-account-token, stringData: {token: theirs}}`
	)
	for _, way := range []string{"pasted", "copied"} {
		t.Run(way, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			in.create(in.home, token)
			text := in.paste(in.home, token)
			if way == "copied" {
				text = `{` + metadata + `, tenantry.io/copy-from: ` + in.home + `/a}, name: a}}`
			}
			in.start(text).waitHealthy(ns).stop()
			assert.Nil(t, in.value(ns, token, "data", "token"))

			in.edit(ns, token, `{stringData: {token: own}}`) // as the token controller does
			in.assertSettled(ns, text)
		})
	}
}

func TestObjectThatWeProvisionedCanBePasted(t *testing.T) {
	in := newInstall(t)
	first := in.tenants.Create(t, 1)[0]
	in.start(account).waitHealthy(first).stop()
	second := in.tenants.Create(t, 1)[0]
	in.start(in.paste(first, account)).waitHealthy(second)
	assert.Equal(t, second, in.live(second, account).GetLabels()["tenantry.io/tenant"])
}

func TestUnsuitableValueIsAProblemThatNamesItsSource(t *testing.T) {
	const quota = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {limits.memory: "$(annotation:ram:-1Gi)"}}}`
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(quota).waitHealthy(ns)
	p.requests.Reset()

	for _, value := range []string{"512 Mi", "1e-999999999"} {
		in.describe(ns, fmt.Sprintf(`{annotations: {ram: %q}}`, value))
		p.waitReport(ns, `spec.hard.limits.memory: $(annotation:ram:-1Gi) gives \"`+value+`\"`)

		report, err := provision.Preview(t.Context(), in.user.Config, tenantry.Options{Name: in.name, Selector: in.selector},
			provision.Options{Objects: in.configure([]string{quota}).Provision.Unstructured(), Namespace: in.home})
		require.NoError(t, err)
		assert.Empty(t, report.Changes)
		require.Len(t, report.Problems, 1)
		assert.Contains(t, report.Problems[0].Message, fmt.Sprintf("$(annotation:ram:-1Gi) gives %q", value))
	}
	assert.Empty(t, p.writes())

	in.describe(ns, `{annotations: {ram: 512Mi}}`)
	in.waitValue("512Mi", ns, quota, "spec", "hard", "limits.memory")
	p.waitHealthy(ns)
}
