package provision_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// readersPreview is previewOf for a user who may write nothing.
func (in *install) readersPreview(objects ...string) *provision.Report {
	in.t.Helper()
	manager, options := in.commandOptions(objects)
	reader := in.env.User(in.t, clustertest.Rule("*", "*", "get", "list"))
	report, err := provision.Preview(in.t.Context(), reader.Config, manager, options)
	require.NoError(in.t, err)
	return report
}

// countedPreview also returns how many dry runs were sent.
func (in *install) countedPreview(objects ...string) (*provision.Report, int) {
	in.t.Helper()
	manager, options := in.commandOptions(objects)
	var dryRuns atomic.Int32
	config := rest.CopyConfig(in.user.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				assert.True(in.t, r.URL.Query().Has("dryRun"), "%s %s", r.Method, r.URL)
				dryRuns.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	report, err := provision.Preview(in.t.Context(), config, manager, options)
	require.NoError(in.t, err)
	return report, int(dryRuns.Load())
}

func valuesIn(report *provision.Report) (values []string) {
	for _, change := range report.Changes {
		for _, v := range change.Values {
			values = append(values, fmt.Sprintf("%s %s: %s > %s", change.Op, v.Path, v.Old, v.New))
		}
	}
	return values
}

func podQuota(pods string) string {
	return `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {cpu: 0.5, pods: ` + pods + `}}}`
}

func TestPreviewGivesOldAndNewValuesWithOrWithoutTheRightToWrite(t *testing.T) {
	t.Parallel()
	const web = `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: web, port: 80, targetPort: 80}]}}`
	narrow, wide := networkPolicy("p", `{podSelector: {}, ingress: [{from: [{podSelector: {}}], ports: [{port: 80}]}]}`), networkPolicy("p", `{podSelector: {}, ingress: [{}]}`)
	limits := func(cpu string) string {
		return `{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, max: {memory: 1024Mi}, defaultRequest: {cpu: ` + cpu + `}}]}}`
	}
	for name, c := range map[string]struct {
		foreign, from, edit, to string
		want                    []string
		needsDryRun             bool
	}{
		"quota":         {from: podQuota("50"), to: podQuota("5"), want: []string{`update spec.hard.pods: "50" > "5"`}},
		"removal":       {from: configMap("c", "{a: x, b: z}"), to: configMap("c", "{a: x}"), want: []string{`update data.b: "z" > `}},
		"repair":        {from: podQuota("5"), edit: `{spec: {hard: {pods: "9", secrets: "1"}}}`, to: podQuota("5"), want: []string{`update spec.hard.pods: "9" > "5"`}},
		"with defaults": {from: limits("100m"), to: limits("50m"), want: []string{`update spec.limits[0].defaultRequest.cpu: "100m" > "50m"`}},
		"atomic list": {from: narrow, to: wide, want: []string{
			`update spec.ingress[0].from: [{"podSelector":{}}] > `, `update spec.ingress[0].ports: [{"port":80,"protocol":"TCP"}] > `,
		}},
		"empty selector": {from: narrow, to: strings.Replace(narrow, "[{podSelector: {}}]", "[{podSelector: {}, namespaceSelector: {}}]", 1), want: []string{
			`update spec.ingress[0].from[0].namespaceSelector:  > {}`,
		}},
		"image": {from: workload("Deployment", "w", ""), to: strings.Replace(workload("Deployment", "w", ""), "app:1", "app:2", 1), want: []string{
			`update spec.template.spec.containers[0].image: "app:1" > "app:2"`,
		}},
		"adoption":          {foreign: wide, to: steered(networkPolicy("p", `{podSelector: {}}`), adopt), want: []string{`update spec.ingress: [{}] > `}},
		"adoption as it is": {foreign: narrow, to: steered(narrow, adopt)},
		"exact adoption": {foreign: configMap("c", "{a: x, b: z}"), to: steered(configMap("c", "{a: w}"), adopt, exact), want: []string{
			`update data.a: "x" > "w"`, `update data.b: "z" > `,
		}},
		"adoption with no owners": {foreign: configMap("c", "{a: x, b: z}"), edit: `{metadata: {managedFields: [{}]}}`, to: steered(configMap("c", "{a: x}"), adopt, exact), want: []string{
			`update data.b: "z" > `,
		}},
		"displaced with no owners": {
			foreign: strings.Replace(web, "port: 80", "port: 81", 1), edit: `{metadata: {managedFields: [{}]}}`, to: steered(web, adopt), needsDryRun: true,
			want: []string{`update spec.ports[0].port: 81 > 80`},
		},
		"displaced": {from: web, edit: `{spec: {ports: [{name: web, port: 81, targetPort: 80}]}}`, to: web, needsDryRun: true, want: []string{`update spec.ports[0].port: 81 > 80`}},
		"patch":     {foreign: configMap("c", "{a: x}"), to: steered(configMap("c", "{a: w}"), patchMode), want: []string{`update data.a: "x" > "w"`}},
		"put back": {foreign: configMap("c", "{a: x}"), from: steered(configMap("c", "{a: w, b: z}"), patchMode), to: account, want: []string{
			`release data.a: "w" > "x"`, `release data.b: "z" > `,
		}},
		"stripped": {from: password("hunter-one"), edit: `{stringData: {theirs: hunter}}`, to: account, want: []string{`release data.password: "(hidden)" > `}},
		"recreate": {from: binding("RoleBinding", "b", "edit"), to: binding("RoleBinding", "b", "view"), want: []string{`recreate roleRef.name: "edit" > "view"`}},
		"secret": {
			from: password("hunter-one"), to: `{apiVersion: v1, kind: Secret, metadata: {name: login, labels: {a: b}, annotations: {copy: hunter-two}}, stringData: {password: hunter-two}}`,
			want: []string{`update data.password: "(hidden)" > "(hidden)"`, `update metadata.annotations.copy:  > "(hidden)"`, `update metadata.labels.a:  > "b"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			if c.foreign != "" {
				in.create(ns, c.foreign)
			}
			if c.from != "" {
				in.start(c.from).waitHealthy(ns).stop()
			}
			if c.edit != "" {
				in.edit(ns, cmp.Or(c.from, c.foreign), c.edit)
			}
			reports := []*provision.Report{in.previewOf(c.to)}
			if !c.needsDryRun {
				reports = append(reports, in.readersPreview(c.to))
			}
			for i, report := range reports {
				assert.Equal(t, c.want, valuesIn(report), "report %d", i)
				assert.NotEmpty(t, report.Changes)
				assert.Empty(t, report.Problems)
				text, err := json.Marshal(report)
				require.NoError(t, err)
				assert.NotRegexp(t, "hunter|aHVudGVy|tenantry.io", string(text))
			}
		})
	}
}

func TestPreviewOfACustomKindKeepsTheEntriesOfOthers(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.defineWidgets(crdVersion("v1", `size: {type: integer, maximum: 5}, parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
		items: {type: object, required: [name], properties: {name: {type: string}}}}`))
	sized := func(size string) string { return in.widget("v1", "{size: "+size+", parts: [{name: a}]}") }
	for cause, size := range map[string]string{"spec.size": "6", "spec.colour": "1, colour: red"} {
		report := in.previewOf(sized(size))
		require.Len(t, report.Problems, 1, cause)
		assert.Contains(t, report.Problems[0].Message, cause)
	}
	in.start(sized("1")).waitHealthy(ns).stop()
	assert.Equal(t, []string{"update spec.size: 1 > 2"}, valuesIn(in.readersPreview(sized("2"))))
	in.edit(ns, sized("1"), `{spec: {parts: [{name: a}, {name: theirs}]}}`)
	assert.Equal(t, []string{"update spec.size: 1 > 2"}, valuesIn(in.previewOf(sized("2"))))
}

func TestWriteThatValidationRefusesIsAProblem(t *testing.T) {
	t.Parallel()
	valid := networkPolicy("p", `{podSelector: {}}`)
	for cause, spec := range map[string]string{
		"99999":   `{podSelector: {}, ingress: [{ports: [{port: 99999}]}]}`,
		"Inbound": `{podSelector: {}, policyTypes: [Inbound]}`,
	} {
		t.Run(cause, func(t *testing.T) {
			in := newInstall(t)
			names := in.tenants.Create(t, 3)
			check := func() (dryRuns int) {
				report, dryRuns := in.countedPreview(networkPolicy("p", spec))
				assert.Empty(t, report.Changes)
				require.Len(t, report.Problems, len(names))
				assert.Contains(t, report.Problems[0].Message, cause)
				return dryRuns
			}
			assert.Equal(t, 1, check())
			in.start(valid).waitActive(names...).stop()
			check()
		})
	}
}

func TestOneDryRunServesAllTenantsAndNeedsNothingThatTheRunCreates(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 3)
	objects := func(version string) []string {
		return []string{
			account, configMap("c", "{url: $(NAMESPACE)."+version+"}"), rbac("Role", version, `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`),
			rbac("RoleBinding", "b", "roleRef: {kind: Role, name: "+version+"}"), binding("ClusterRoleBinding", "$(NAMESPACE)", "view"),
		}
	}
	pod := `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: runner, containers: [{name: c, image: a}]}}`
	report, dryRuns := in.countedPreview(append(objects("one"), pod)...)
	assert.Empty(t, report.Problems)
	assert.Len(t, report.Changes, 6*len(names))
	assert.Equal(t, 6, dryRuns)

	in.start(objects("one")...).waitActive(names...).stop()
	report, dryRuns = in.countedPreview(objects("two")...)
	assert.Empty(t, report.Problems)
	assert.LessOrEqual(t, dryRuns, 4, "the map, the role, and the binding as changed and as new")
	for _, ns := range names {
		assert.Contains(t, valuesIn(report), fmt.Sprintf(`update data.url: "%s.one" > "%[1]s.two"`, ns))
	}
}

func TestSecretThatAWebhookRewritesMatchesAfterARun(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var rewrites atomic.Bool
	rewrites.Store(true)
	in.serveWebhook("Mutating", ns, "CREATE, UPDATE", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if r.Kind.Kind != "Secret" || !rewrites.Load() {
			return admissionv1.AdmissionResponse{Allowed: true}
		}
		return admissionv1.AdmissionResponse{
			Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op":"add","path":"/data/password","value":"` + encoded("sealed") + `"}]`),
		}
	})
	probe := namedSecret("probe", "stringData: {a: b}")
	in.create(ns, probe)
	clustertest.Eventually(t, "the webhook is called", func() bool {
		obj, err := in.tryEdit(ns, probe, `{stringData: {a: c}}`, metav1.DryRunAll)
		return err == nil && strings.Contains(fmt.Sprint(obj), encoded("sealed"))
	})

	in.start(password("first")).waitHealthy(ns).stop()
	version := in.live(ns, login("")).GetResourceVersion()
	assert.Empty(t, in.previewOf(password("first")).Changes)
	assert.Empty(t, in.readersPreview(password("first")).Changes)
	assert.Len(t, in.readersPreview(password("second")).Changes, 1)
	in.start(password("first")).waitHealthy(ns).stop()
	assert.Equal(t, version, in.live(ns, login("")).GetResourceVersion(), "a restart stores nothing")

	hint := func() string { return in.live(ns, login("")).GetAnnotations()["rewritten.tenantry.io/"+in.name] }
	first := hint()
	in.start(password("second")).waitHealthy(ns).stop()
	assert.Empty(t, in.readersPreview(password("second")).Changes)
	assert.Equal(t, first[:len(first)-2], hint()[:len(first)-2], "one byte depends on the value")

	rewrites.Store(false)
	in.start(password("second")).waitHealthy(ns).stop()
	assert.Equal(t, encoded("second"), in.value(ns, login(""), "data", "password"))
	assert.Empty(t, hint())
	in.assertSettled(ns, password("second"))
}

func TestFateIsWhatALeaveThenDoes(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	named := func(name string) string { return configMap(name, "{a: ours}") }
	for _, name := range []string{"adopted", "patched", "foreign"} {
		in.create(ns, configMap(name, "{a: theirs}"))
	}
	objects := []string{
		named("plain"), named("mixed"), steered(named("adopted"), adopt), steered(named("patched"), patchMode), steered(named("kept"), `keep: "true"`),
		steered(named("once"), onceMode), steered(named("foreign"), onceMode), claim,
	}
	p := in.start(objects...).waitHealthy(ns)
	in.edit(ns, named("mixed"), `{data: {b: theirs}}`)
	manager, options := in.commandOptions(append(objects, named("missing")))
	report, err := provision.Preview(t.Context(), in.user.Config, manager, options, ns)
	require.NoError(t, err)
	fates := map[string]string{}
	for _, fate := range report.Fates {
		fates[fate.Name] = fate.OnLeave + ": " + fate.Why
	}
	assert.Equal(t, map[string]string{
		"plain": "deleted: ", "mixed": "our keys go: others have keys in it, so only ours go", "adopted": "released: somebody else made it", "patched": "put back: ",
		"kept": "released: its manifest says to keep it", "once": "released: it was left to the tenant, who may have edited it",
		"foreign": "stays: it is not ours", "data": "stays: deleting it would destroy data",
	}, fates)

	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	for name, want := range map[string]any{"plain": nil, "mixed": nil, "adopted": "ours", "patched": "theirs", "kept": "ours", "once": "ours", "foreign": "theirs"} {
		assert.Equal(t, want, in.value(ns, named(name), "data", "a"), name)
	}
}
