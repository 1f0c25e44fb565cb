package provision_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestChangeThatADefaultContradictsIsMadeInPlace(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p, inPlace := in.apply(ns, nil,
		change{workload("Deployment", "a", ""), workload("Deployment", "a", "strategy: {type: Recreate}")},
		change{workload("StatefulSet", "a", ""), workload("StatefulSet", "a", "updateStrategy: {type: OnDelete}")},
		change{workload("DaemonSet", "a", ""), workload("DaemonSet", "a", "updateStrategy: {type: OnDelete}")},
		change{service("balanced", "type: LoadBalancer"), service("balanced", "type: ClusterIP")},
		change{service("sticky", "sessionAffinity: ClientIP"), service("sticky", "sessionAffinity: None")},
	)
	assert.NotContains(t, inPlace, false)
	assert.Empty(t, p.deletes())
	assert.Equal(t, "Recreate", in.field(deployments, ns, "app", "spec", "strategy", "type"))
}

func TestObjectLastAppliedInADroppedVersionIsUpdatedInPlace(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	const fields = "size: {type: string}, dropped: {type: string}"
	in.defineWidgets(crdVersion("v1", fields), crdVersion("v1beta1", fields))
	c := change{in.widget("v1beta1", "{size: small, dropped: x}"), in.widget("v1", "{size: big}")}
	_, inPlace := in.apply(ns, func() {
		in.edit("", crd(in.group()), "{spec: {versions: ["+crdVersion("v1", fields)+"]}}")
		clustertest.Eventually(t, "v1beta1 is gone", func() bool { return !in.has(in.locate(ns, c.before)) })
	}, c)
	assert.Equal(t, []bool{true}, inPlace)
	assert.Equal(t, map[string]any{"size": "big"}, in.live(ns, c.after).Object["spec"])
}

func TestRecordThatAPolicyRefusesBlocksNoTenant(t *testing.T) {
	const words = "no ConfigMaps here"
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.denyByPolicy(in.home, "CREATE, UPDATE", "configmaps", words)
	in.waitRefused(words, func() error { return in.tryCreate(in.home, settings, metav1.DryRunAll) })

	p := in.start(account).waitActive(ns)
	p.waitLog(words)
	assert.True(t, in.has(accounts, ns, "runner"))
	in.tenants.Unlabel(t, ns)
	in.waitHas(false, accounts, ns, "runner")
}

func TestDeletedRecordIsRestored(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(account, settings).waitHealthy(ns)
	kinds := in.recorded()
	in.delete(configMaps, in.home, manifest.RecordName(in.name))
	clustertest.EventuallyEqual(t, kinds, in.recorded)
	p.stop()

	in.start(account)
	in.waitHas(false, configMaps, ns, "settings")
}

func TestMistypedVersionCostsTheRecordNoGoodLine(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.defineWidgets(crdVersion("v1", ""))
	widget := in.widget("v1", "{}")
	in.start(account, widget).waitHealthy(ns).stop()

	p := in.start(account, settings, in.widget("v11", "{}"))
	p.waitReport(ns, "v11")
	clustertest.Eventually(t, "this config is on record", func() bool { return slices.Contains(in.recorded(), "v1 ConfigMap\n") })
	p.stop()
	assert.Contains(t, in.recorded(), in.group()+"/v1 Widget\n")
	assert.Empty(t, p.deletes())

	in.start(account)
	in.waitCount(0, []string{ns}, widget)
	clustertest.EventuallyEqual(t, []string{"v1 ServiceAccount\n"}, in.recorded)
}

func TestJobStaysWhenItHasFinishedAndSoRunsOnce(t *testing.T) {
	in := newInstall(t)
	ns, home := in.tenants.Create(t, 1)[0], in.tenants.CreateOthers(t, 1)[0]
	expiring := replacing(job, "spec: {", "spec: {ttlSecondsAfterFinished: 60, ").after
	copied := steered(`{apiVersion: batch/v1, kind: Job, metadata: {name: copied}}`, "copy-from: "+home+"/j")
	in.create(home, expiring)
	in.start(expiring, copied).waitHealthy(ns).waitLog("ttlSecondsAfterFinished")
	for _, object := range []string{expiring, copied} {
		assert.NotNil(t, in.value(ns, object, "spec", "template"))
		assert.Nil(t, in.value(ns, object, "spec", "ttlSecondsAfterFinished"))
	}
}
