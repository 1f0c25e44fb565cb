package provision_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	adopt = `adopt: "true"`
	exact = "mode: exact"
)

func allSteered(objects []string, rules ...string) (all []string) {
	for _, object := range objects {
		all = append(all, steered(object, rules...))
	}
	return all
}

// earlierTools make an object as others do.
var earlierTools = map[string]func(in *install, ns, object string){
	"kubectl create": (*install).create,
	"kubectl apply": func(in *install, ns, object string) {
		gvr, _, name := in.locate(ns, object)
		_, err := in.env.Dynamic.Resource(gvr).Namespace(ns).Apply(in.t.Context(), name, in.parse(ns, object), metav1.ApplyOptions{FieldManager: "kubectl"})
		require.NoError(in.t, err)
	},
	"helm": func(in *install, ns, object string) {
		in.create(ns, strings.Replace(object, "metadata: {", "metadata: {labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: r}, ", 1))
	},
	"a restore": func(in *install, ns, object string) {
		in.create(ns, strings.Replace(object, "metadata: {", "metadata: {labels: {"+ownerLabel+": "+in.name+"}, ", 1))
		require.Empty(in.t, in.edit(ns, object, `{metadata: {managedFields: [{}]}}`).GetManagedFields())
	},
}

func TestAdoptionKeepsTheUIDAndSettles(t *testing.T) {
	wanted := []string{settings, workload("Deployment", "w", ""), service("s", ""), claim}
	earlier := []string{
		configMap("settings", "{mode: slow, theirs: x}"), workload("Deployment", "w", "minReadySeconds: 7"),
		service("s", "publishNotReadyAddresses: true"), strings.Replace(claim, "spec: {", "spec: {storageClassName: chosen, volumeName: bound, ", 1),
	}
	for name, rules := range map[string][]string{"merge": {adopt}, "exact": {adopt, exact}} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			tenants, before := map[string]string{}, map[string]any{}
			for tool, create := range earlierTools {
				ns := in.tenants.Create(t, 1)[0]
				for _, object := range earlier {
					create(in, ns, object)
				}
				tenants[tool], before[tool] = ns, []any{in.uids(ns, wanted...), in.value(ns, wanted[2], "spec", "clusterIP")}
			}

			p := in.start(allSteered(wanted, rules...)...)
			for tool, ns := range tenants {
				p.waitHealthy(ns)
				in.assertOurs(ns, wanted...)
				after := []any{in.uids(ns, wanted...), in.value(ns, wanted[2], "spec", "clusterIP")}
				assert.Equal(t, before[tool], after, tool)
				assert.Equal(t, "fast", in.value(ns, settings, "data", "mode"), tool)
				for i, path := range [][]string{{"data", "theirs"}, {"spec", "minReadySeconds"}, {"spec", "publishNotReadyAddresses"}} {
					assert.Equal(t, name == "exact", in.value(ns, wanted[i], path...) == nil, "%v from %s", path, tool)
				}
			}
			p.stop()
			assert.LessOrEqual(t, len(p.writes()), 3*len(wanted)*len(tenants), "an apply, and two writes to remove fields")

			p = in.start(allSteered(wanted, rules...)...)
			for _, ns := range tenants {
				p.waitHealthy(ns)
			}
			assert.Empty(t, p.writes())
		})
	}
}

func TestRestoredObjectIsForeignAndTheMessageSaysWhatToDo(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	earlierTools["a restore"](in, ns, settings)
	p := in.start(settings)
	p.waitReport(ns, "after a restore from a backup: to take it back, annotate its manifest with tenantry.io/adopt")
	assert.Empty(t, p.writes(accepted))
}

func TestRefusedAdoptionDeletesNothing(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	theirs := []string{workload("Deployment", "theirs", "minReadySeconds: 7"), binding("RoleBinding", "b", "view")}
	for _, object := range theirs {
		in.create(ns, object)
	}
	uids := in.uids(ns, theirs...)
	p := in.start(allSteered([]string{
		workload("Deployment", "ours", "strategy: {type: Recreate}"), rbac("RoleBinding", "b", "roleRef: {kind: ClusterRole, name: edit}"),
	}, adopt, exact)...)
	p.waitReport(ns, "spec.selector cannot be changed in place, and somebody else made it")
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Equal(t, uids, in.uids(ns, theirs...))
}

func TestExactAdoptionRemovesAFieldThatContradictsOurs(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	withVolume := func(source string) string {
		return strings.Replace(workload("Deployment", "w", ""), "containers:", "volumes: [{name: v, "+source+"}], containers:", 1)
	}
	in.create(ns, withVolume("secret: {secretName: s}"))
	bare := in.tenants.Create(t, 1)[0]
	earlierTools["a restore"](in, bare, withVolume("secret: {secretName: s}"))
	wanted := steered(withVolume("emptyDir: {}"), adopt, exact)
	uids := in.uids(ns, wanted)
	in.start(wanted).waitHealthy(ns).waitHealthy(bare).stop()
	assert.Equal(t, uids, in.uids(ns, wanted))
	in.assertSettled(ns, wanted)
}

func TestExactUndoesAdditions(t *testing.T) {
	newInstall(t).assertUndone(
		drift{steered(settings, exact), `{data: {theirs: x}, binaryData: {more: eA==}}`},
		drift{steered(workload("Deployment", "w", ""), exact), `{spec: {replicas: 3, template: {spec: {initContainers: [{name: more, image: x}]}}}}`},
		drift{steered(service("s", ""), exact), `{spec: {externalIPs: [192.0.2.1]}}`},
		drift{steered(pullingAccount("{name: a}"), exact), `{imagePullSecrets: [{name: a}, {name: theirs}]}`},
	)
}
