package provision_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	httpProbe = `livenessProbe: {httpGet: {path: /h, port: 80}}`
	execProbe = `livenessProbe: {exec: {command: [a]}}`
)

func appWith(container string) string {
	return strings.Replace(workload("Deployment", "w", ""), `image: "app:1"`, `image: "app:1", `+container, 1)
}

func containerPatch(fields string) string {
	return podSpecPatch(`{containers: [{name: main, ` + fields + `}]}`)
}

func serviceWith(ports string) string {
	return `{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [` + ports + `]}}`
}

func (in *install) applyAsOwner(ns, object string) error {
	gvr, namespace, name := in.locate(ns, object)
	_, err := in.env.Dynamic.Resource(gvr).Namespace(namespace).Apply(in.t.Context(), name, in.parse(ns, object), metav1.ApplyOptions{FieldManager: "owner"})
	return err
}

func TestPatchThatChangesAndThenLeavesLeavesTheObjectAsItWas(t *testing.T) {
	in := newInstall(t)
	in.defineWidgets(`{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`)
	named := func(name, object string) string { return strings.Replace(object, "{name: app}", "{name: "+name+"}", 1) }
	var theirs, first, second []string
	for name, c := range map[string][3]string{
		"arm":     {appWith(httpProbe), containerPatch(execProbe), containerPatch(`livenessProbe: {tcpSocket: {port: 1}}`)},
		"sibling": {appWith(httpProbe), containerPatch(`livenessProbe: {exec: {command: [a]}, periodSeconds: 5}`), containerPatch(execProbe)},
		"env": {
			appWith(`env: [{name: A, value: a}, {name: B, value: b}]`),
			containerPatch(`env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: C, value: c}]`), containerPatch(`env: [{name: B, value: z}]`),
		},
		"atomic": {appWith(`args: [a, b]`), containerPatch(`args: [c]`), podSpecPatch(`{nodeSelector: {e: f}}`)},
		"port":   {serviceWith(`{name: web, port: 80}`), serviceWith(`{name: web, port: 81}, {name: x, port: 82}`), serviceWith(`{name: web, port: 81}`)},
		"type":   {in.widget("v1", `{a: {b: 1}, s: x}`), in.widget("v1", `{a: text, s: {t: u}}`), in.widget("v1", `{a: other, s: {t: v}}`)},
	} {
		theirs, first, second = append(theirs, named(name, c[0])), append(first, named(name, c[1])), append(second, named(name, c[2]))
	}
	names, before := in.tenants.Create(t, 3), map[string][]map[string]any{}
	for _, object := range theirs {
		in.create(names[0], object)
		require.NoError(t, in.applyAsOwner(names[1], object))
		in.create(names[2], object)
		in.edit(names[2], object, `{metadata: {managedFields: [{}]}}`)
		for _, ns := range names {
			before[ns] = append(before[ns], content(in.live(ns, object)))
		}
	}

	in.start(allSteered(first, patchMode)...).waitActive(names...).stop()
	p := in.start(allSteered(second, patchMode)...).waitActive(names...)
	in.tenants.Unlabel(t, names...)
	p.waitRemoved(names...)
	for i, object := range theirs {
		for _, ns := range names {
			assert.Equal(t, before[ns][i], content(in.live(ns, object)), ns)
		}
	}
	assert.NoError(t, in.applyAsOwner(names[1], named("env", appWith(`env: [{name: B, value: next}]`))), "the owner meets no conflict")
}

func TestConflictInTheMiddleOfAPatchLosesNothing(t *testing.T) {
	in := newInstall(t)
	ns, theirs := in.tenants.Create(t, 1)[0], appWith(httpProbe)
	in.create(ns, theirs)
	before := content(in.live(ns, theirs))
	in.start(steered(containerPatch(`args: [a]`), patchMode)).waitHealthy(ns).stop()
	touch := sync.OnceFunc(func() { in.patch(deployments, ns, "app", `{"metadata":{"annotations":{"touched":"1"}}}`) })
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if r.Header.Get("Content-Type") == string(types.MergePatchType) && !r.URL.Query().Has("dryRun") {
			touch()
		}
		return response, err
	}
	p := in.start(steered(containerPatch(execProbe), patchMode)).waitHealthy(ns)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.Equal(t, before, content(in.live(ns, theirs)))
}

func TestLeaveKeepsWhatTheOwnerHasDoneSinceThePatch(t *testing.T) {
	const sidecar = `{name: side, image: s, args: [a]}`
	for name, c := range map[string]struct{ patch, edit, left string }{
		"removed a field":           {containerPatch(`image: "app:2"`), `[{name: main, image: "app:2"}]`, `[{name: main, image: "app:1"}]`},
		"renamed the container":     {containerPatch(`image: "app:2"`), `[{name: web, image: "app:3"}]`, `[{name: web, image: "app:3"}]`},
		"set a variable in our own": {podSpecPatch(`{containers: [` + sidecar + `]}`), `[{name: main, image: "app:1"}, {name: side, image: s, args: [a], env: [{name: A}]}]`, `[{name: main, image: "app:1"}]`},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns, theirs := in.tenants.Create(t, 1)[0], appWith(`env: [{name: PASSWORD, value: old}]`)
			in.create(ns, theirs)
			in.edit(ns, theirs, `{metadata: {managedFields: [{}]}}`)
			p := in.start(steered(c.patch, patchMode)).waitHealthy(ns)
			assert.NotContains(t, in.live(ns, theirs).GetAnnotations()[beforePrefix+in.name], "PASSWORD")
			p.stop()
			in.edit(ns, theirs, podSpecPatch(`{containers: `+c.edit+`}`))
			p = in.start(steered(c.patch, patchMode)).waitHealthy(ns)
			in.tenants.Unlabel(t, ns)
			p.waitRemoved(ns)
			want, err := in.tryEdit(ns, theirs, podSpecPatch(`{containers: `+c.left+`}`), metav1.DryRunAll)
			require.NoError(t, err)
			assert.Equal(t, content(want), content(in.live(ns, theirs)))
		})
	}
}

func TestLeaveEndsThoughARolesEarlierRightsMayNotBeGranted(t *testing.T) {
	in := newInstall(t)
	ns, narrow := in.tenants.Create(t, 1)[0], rbac("Role", "r", "rules: ["+readPods+"]")
	in.create(ns, strings.Replace(narrow, "[get]", "[get, delete]", 1))
	p := in.start(steered(narrow, patchMode)).waitHealthy(ns)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	p.waitLog("rules stays")
	assert.Empty(t, leftoverMarks(in.live(ns, narrow)))
}

func TestSecondEntryOfOurNameIsUndone(t *testing.T) {
	newInstall(t).assertUndone(drift{appWith(`env: [{name: A, value: a}]`), containerPatch(`image: "app:1", env: [{name: A, value: a}, {name: A, value: theirs}]`)})
}

func TestHoldOutlastsARecordThatIsBrokenAndThenDeleted(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 8)
	p := in.start(account).waitActive(names...)
	in.patch(configMaps, in.home, manifest.RecordName(in.name), `{"data":{"state":"{"}}`)
	in.tenants.Unlabel(t, names...)
	p.waitHeld(len(names))
	in.delete(configMaps, in.home, manifest.RecordName(in.name))
	in.waitHas(true, configMaps, in.home, manifest.RecordName(in.name))
	clustertest.EventuallyEqual(t, len(names), in.heldOnRecord)
	clustertest.Eventually(t, "all are held as a mass departure", func() bool {
		stored, _ := in.record()
		return strings.Count(stored.Data["state"], `"cause":"sweep"`) == len(names)
	})
	assert.Empty(t, p.deletes())
}
