package provision_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestFieldThatLeavesTheManifestLeavesAnAdoptedObject(t *testing.T) {
	in := newInstall(t)
	quota := func(hard string) string {
		return `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: ` + hard + `}}`
	}
	both, fewer := quota(`{pods: "5", services: "2"}`), steered(quota(`{pods: "5"}`), adopt)
	tenants := map[string]string{}
	for tool, create := range earlierTools {
		tenants[tool] = in.tenants.Create(t, 1)[0]
		create(in, tenants[tool], both)
	}
	p := in.start(steered(both, adopt))
	for _, ns := range tenants {
		p.waitHealthy(ns)
	}
	p.stop()

	assert.Len(t, in.previewOf(fewer).Changes, len(tenants))
	p = in.start(fewer)
	for tool, ns := range tenants {
		p.waitHealthy(ns)
		assert.Equal(t, map[string]any{"pods": "5"}, in.value(ns, fewer, "spec", "hard"), tool)
	}
	assert.Empty(t, in.previewOf(fewer).Changes)
}

func TestKeyThatLeavesTheSourceLeavesAnAdoptedCopy(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	source := login(`stringData: {password: a, withdrawn: b}`)
	in.create(in.home, source)
	in.create(ns, source)
	uids := in.uids(ns, source)
	in.start(steered(login(""), adopt, "copy-from: "+in.home+"/login")).waitHealthy(ns)

	in.edit(in.home, source, `{data: {withdrawn: null}}`)
	in.waitValue(map[string]any{"password": encoded("a")}, ns, source, "data")
	assert.Equal(t, uids, in.uids(ns, source))
}

// podDrift is a Deployment whose one container continues with ours, and an edit that puts theirs in its place.
func podDrift(ours, theirs string) drift {
	const container = `name: main, image: "app:1"`
	return drift{
		strings.Replace(workload("Deployment", "w", ""), container, container+", "+ours, 1),
		`{spec: {template: {spec: {containers: [{` + container + ", " + theirs + `}]}}}}`,
	}
}

func TestEditThatCannotStandBesideOursIsPutBackInPlace(t *testing.T) {
	const (
		fromField = `env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]`
		fromText  = `env: [{name: A, value: x}]`
		rolling   = `strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 1}}`
		web       = `{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: w}, ports: [{name: web, port: 80}]}}`
		otherPort = `{spec: {ports: [{name: web, port: 81, targetPort: 80}]}}`
	)
	var drifts []drift
	for name, d := range map[string]drift{
		"service-port":                {web, otherPort},
		"service-port-under-recreate": {recreate("true", web), otherPort},
		"container-port":              podDrift(`ports: [{name: web, containerPort: 80}]`, `ports: [{name: web, containerPort: 81}]`),
		"value-for-field":             podDrift(fromField, fromText),
		"field-for-value":             podDrift(fromText, fromField),
		"probe-handler":               podDrift(`livenessProbe: {httpGet: {port: 80}}`, `livenessProbe: {exec: {command: [ok]}}`),
		"volume-source": {
			strings.Replace(workload("Deployment", "w", ""), "containers:", "volumes: [{name: v, configMap: {name: c}}], containers:", 1),
			`{spec: {template: {spec: {volumes: [{name: v, secret: {secretName: s}}]}}}}`,
		},
		"rolling-for-recreate": {workload("Deployment", "w", "strategy: {type: Recreate}"), `{spec: {` + rolling + `}}`},
		"recreate-for-rolling": {workload("Deployment", "w", rolling), `{spec: {strategy: {type: Recreate, rollingUpdate: null}}}`},
		"budget-bound": {
			`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: app}, spec: {minAvailable: 1, selector: {matchLabels: {app: w}}}}`,
			`{spec: {minAvailable: null, maxUnavailable: 1}}`,
		},
	} {
		drifts = append(drifts, drift{strings.Replace(d.object, "name: app}", "name: "+name+"}", 1), d.patch})
	}
	// That compares the UID and the whole spec, and so a Service's cluster IP.
	newInstall(t).assertUndone(drifts...)
}

func TestRolloutRestartOutlastsExactMode(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	const key, at = "kubectl.kubernetes.io/restartedAt", "2026-01-02T03:04:05Z"
	app := steered(workload("Deployment", "w", ""), exact)
	p := in.start(app).waitHealthy(ns)
	restart := `{"spec":{"template":{"metadata":{"annotations":{"` + key + `":"` + at + `"}}}}}`
	_, err := in.env.Admin.AppsV1().Deployments(ns).Patch(t.Context(), "app", types.StrategicMergePatchType, []byte(restart),
		metav1.PatchOptions{FieldManager: "kubectl-rollout"})
	require.NoError(t, err)

	// Once this later addition is gone, the restart has been judged too.
	in.edit(ns, app, `{spec: {template: {metadata: {annotations: {theirs: x}}}}}`)
	in.waitValue(nil, ns, app, "spec", "template", "metadata", "annotations", "theirs")
	p.waitHealthy(ns).stop()
	in.assertSettled(ns, app)
	assert.Equal(t, at, in.value(ns, app, "spec", "template", "metadata", "annotations", key))
}

func TestCopyThatOthersHaveLabelledFollowsItsSourceThroughARecreate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ copy, before, after string }{
		"another type": {before: "type: example.com/a", after: "type: example.com/b"},
		"immutable":    {copy: "immutable: true", before: "immutable: true", after: "immutable: true"},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			copied := steered(login(c.copy), "copy-from: "+in.home+"/login")
			in.create(in.home, login("stringData: {password: first}, "+c.before))
			p := in.start(copied).waitHealthy(ns)
			in.edit(ns, copied, `{metadata: {labels: {team: a}, annotations: {note: b}}}`)

			// The second round begins with a label and an annotation that the first has carried over.
			for _, round := range []struct{ value, fields string }{{"second", c.after}, {"third", c.before}} {
				in.delete(secrets, in.home, "login")
				in.create(in.home, login("stringData: {password: "+round.value+"}, "+round.fields))
				in.waitValue(encoded(round.value), ns, copied, "data", "password")
				in.waitValue("a", ns, copied, "metadata", "labels", "team")
				in.waitValue("b", ns, copied, "metadata", "annotations", "note")
				assert.Equal(t, in.value(in.home, copied, "type"), in.value(ns, copied, "type"))
			}
			p.waitHealthy(ns).stop()
			in.assertSettled(ns, copied)
			assert.Equal(t, "a", in.live(ns, copied).GetLabels()["team"])
		})
	}
}

// refuseVersionedCreates stands in for Calico's API server, which refuses to create an object that has
// a resourceVersion. It calls passing just before it lets any other write to the object's kind through.
func (in *install) refuseVersionedCreates(ns, object string, passing func()) {
	gvr, _, name := in.locate(ns, object)
	refused := apierrors.NewInvalid(in.parse(ns, object).GroupVersionKind().GroupKind(), name, field.ErrorList{
		field.Invalid(field.NewPath("Metadata", "ResourceVersion"), "1", "field must not be set for a Create request"),
	})
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodGet || !strings.Contains(r.URL.Path, "/namespaces/"+ns+"/"+gvr.Resource) {
			return next.RoundTrip(r)
		}
		r, version, err := appliedVersion(r)
		if err != nil {
			return nil, err
		}
		if version != "" {
			_, err := in.env.Dynamic.Resource(gvr).Namespace(ns).Get(r.Context(), name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return refusal(r, refused)
			}
			if err != nil {
				return nil, err
			}
		}
		if !r.URL.Query().Has("dryRun") {
			passing()
		}
		return next.RoundTrip(r)
	}
}

// appliedVersion returns a request to send in place of r, and its resourceVersion if it is an apply.
func appliedVersion(r *http.Request) (*http.Request, string, error) {
	if r.Header.Get("Content-Type") != string(types.ApplyPatchType) {
		return r, "", nil
	}
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, "", err
	}
	again := r.Clone(r.Context())
	again.Body = io.NopCloser(bytes.NewReader(body))
	var obj unstructured.Unstructured
	err = yaml.Unmarshal(body, &obj.Object)
	return again, obj.GetResourceVersion(), err
}

// strictKinds each return a manifest with the given fields, and the name of the map that has them.
var strictKinds = map[string]func(in *install) (manifest func(fields string) string, holder string){
	"built-in": func(*install) (func(string) string, string) {
		return func(fields string) string { return configMap("settings", fields) }, "data"
	},
	"custom": func(in *install) (func(string) string, string) {
		in.defineWidgets(crdVersion("v1", "a: {type: string}, b: {type: string}"))
		return func(fields string) string { return in.widget("v1", fields) }, "spec"
	},
}

func TestObjectIsCreatedOnAServerThatRefusesAVersionedCreate(t *testing.T) {
	t.Parallel()
	for name, define := range strictKinds {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			manifest, holder := define(in)
			both, fewer := manifest("{a: ours, b: ours}"), manifest("{a: ours}")
			in.refuseVersionedCreates(ns, both, func() {})
			in.start(both).waitHealthy(ns).stop()
			in.assertOurs(ns, both)
			in.assertSettled(ns, both)

			// However it was created, its fields are ours alone, and so is the object.
			p := in.start(fewer).waitHealthy(ns)
			assert.Equal(t, map[string]any{"a": "ours"}, in.value(ns, fewer, holder))
			in.tenants.Unlabel(t, ns)
			p.waitRemoved(ns)
			assert.Zero(t, in.count([]string{ns}, fewer))
		})
	}
}

func TestForeignObjectSurvivesOnAServerThatRefusesAVersionedCreate(t *testing.T) {
	t.Parallel()
	for name, define := range strictKinds {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			names := in.tenants.Create(t, 2)
			early, raced := names[0], names[1]
			manifest, _ := define(in)
			ours, theirs := manifest("{a: ours}"), manifest("{a: theirs}")
			in.create(early, theirs)
			versions := map[string]string{early: in.live(early, theirs).GetResourceVersion()}

			// The other one appears at the last moment, so that no read beforehand can have seen it.
			gvr, _, _ := in.locate(raced, theirs)
			foreign, created := in.parse(raced, theirs), make(chan string, 1)
			in.refuseVersionedCreates(raced, ours, sync.OnceFunc(func() {
				defer close(created)
				obj, err := in.env.Dynamic.Resource(gvr).Namespace(raced).Create(t.Context(), foreign, metav1.CreateOptions{FieldManager: "helm"})
				if assert.NoError(t, err) {
					created <- obj.GetResourceVersion()
				}
			}))
			p := in.start(ours)
			versions[raced] = clustertest.Receive(t, "a create that the server would accept", created)
			for _, ns := range names {
				p.waitReport(ns, "was not created by "+in.name)
			}
			in.tenants.Unlabel(t, names...)
			p.waitRemoved(names...)
			for _, ns := range names {
				assert.Equal(t, versions[ns], in.live(ns, theirs).GetResourceVersion())
			}
		})
	}
}
