package provision_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/subscribers/provision"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

var (
	accounts        = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}
	configMaps      = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	secrets         = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	claims          = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	deployments     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	bindings        = schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "rolebindings"}
	clusterBindings = schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterrolebindings"}
)

const (
	account  = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}`
	settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {tenant: $(NAMESPACE), mode: fast}}`
	secret   = `{apiVersion: v1, kind: Secret, metadata: {name: key}, type: example.com/a, stringData: {k: v}}`
	volume   = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: $(NAMESPACE)}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}}}`
	claim    = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
)

func binding(kind, name, role string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %s},
		subjects: [{kind: ServiceAccount, name: runner, namespace: $(NAMESPACE)}]}`, kind, name, role)
}

func networkPolicy(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: %s}`, name, spec)
}

// workload is a Deployment, DaemonSet or StatefulSet named "app". more continues its spec.
func workload(kind, label, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: app}, spec: {selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: "app:1"}]}}, %s}}`, kind, label, more)
}

func statefulSet(whenDeleted, size string) string {
	return workload("StatefulSet", "db", fmt.Sprintf(`persistentVolumeClaimRetentionPolicy: {whenDeleted: %s},
		volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}]`, whenDeleted, size))
}

func service(name, more string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: w}, ports: [{port: 80}], %s}}`, name, more)
}

var clusterIPs atomic.Int32

// freeClusterIP counts through the start of the range, from which the server allocates last.
func freeClusterIP() string { return fmt.Sprintf("10.96.0.%d", 1+clusterIPs.Add(1)) }

// crd defines the kind Widget. Each of versions comes from crdVersion.
func crd(group string, versions ...string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%[1]s},
		spec: {group: %[1]s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s]}}`, group, strings.Join(versions, ","))
}

// crdVersion takes the schemas of the fields in a Widget's spec. v1 is the version that is stored.
func crdVersion(name, properties string) string {
	return fmt.Sprintf(`{name: %s, served: true, storage: %t,
		schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`, name, name == "v1", properties)
}

// oneLine drops the tabs that indent a manifest here, and that YAML forbids.
func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// An install is one name and one user, over any number of restarts. The user has
// exactly the rights of the configs that it has run so far.
type install struct {
	t       *testing.T
	env     *clustertest.Env
	tenants *clustertest.Tenants
	user    *clustertest.User
	name    string
	home    string
	granted map[string]bool

	// What the next start uses.
	selector    string
	static      []string // in place of the selector
	keep, force bool
	maxDeletes  int
	conditions  bool
	bare        bool // no provisioning
	coordinate  bool
	updatable   bool
	budgetSpent bool                   // for retries
	moving      func(namespace string) // called in each Remove with Moved, so it can hold a hand-over open
	intercept   func(r *http.Request, next http.RoundTripper) (*http.Response, error)
}

func newInstall(t *testing.T) *install {
	t.Parallel()
	return newInstallOn(t, clustertest.Shared(t))
}

func newInstallOn(t *testing.T, env *clustertest.Env) *install {
	in := &install{t: t, env: env, tenants: env.Tenants(t), user: env.User(t), name: "p-" + rand.String(8), granted: map[string]bool{}}
	in.selector, in.home = in.tenants.Selector, in.tenants.CreateOthers(t, 1)[0]
	return in
}

// A process is one run of an install.
type process struct {
	*tenantry.Manager
	t        *testing.T
	home     string
	requests apirecord.Recorder
	metrics  *prometheus.Registry
	stop     func()
	live     *provision.Provisioner // if it was started as updatable

	mu  sync.Mutex // guards log
	log strings.Builder
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// configure returns the config of the next start, and grants the rights that it needs.
func (in *install) configure(objects []string) *config.Config {
	in.t.Helper()
	choice := "selector: " + in.selector
	if in.static != nil {
		choice = "namespaces: " + strings.Join(in.static, ",")
	}
	text := fmt.Sprintf("name: %s\n%s\nconditions: %t\nprovision:\n  namespace: %s\n  objects: [%s]\n",
		in.name, choice, in.conditions, in.home, oneLine(strings.Join(objects, ",")))
	if in.coordinate {
		text += "coordination: {namespace: " + in.home + "}\n"
	}
	c, err := config.Parse("test.yaml", []byte(text))
	require.NoError(in.t, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		if id := fmt.Sprint(namespace, rules); !in.granted[id] {
			in.granted[id] = true
			in.user.Grant(in.t, namespace, rules...)
		}
	}
	return c
}

func (in *install) start(objects ...string) *process {
	t := in.t
	t.Helper()
	c := in.configure(objects)
	p := &process{t: t, home: in.home, metrics: prometheus.NewRegistry()}
	restConfig := rest.CopyConfig(in.user.Config)
	if intercept := in.intercept; intercept != nil {
		restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) { return intercept(r, next) })
		})
	}
	options := tenantry.Options{
		Name: c.Name, Selector: c.Selector, Namespaces: c.Namespaces, Conditions: c.Conditions, Registerer: p.metrics,
		Logger: funcr.New(func(_, line string) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.log.WriteString(line + "\n")
		}, funcr.Options{Verbosity: 1}),
	}
	if in.coordinate {
		options.Shards, options.Coordination = 2, &tenantry.Coordination{Namespace: in.home}
	}
	var err error
	p.Manager, err = tenantry.New(p.requests.Wrap(restConfig), options)
	require.NoError(t, err)
	if !in.bare {
		register := provision.Register
		if in.budgetSpent {
			register = provision.RegisterWithBudgetSpent
		}
		if in.updatable {
			p.live, err = provision.Start(p.Manager, in.options(c))
		} else {
			err = register(p.Manager, in.options(c))
		}
		require.NoError(t, err)
	}
	if in.moving != nil {
		require.NoError(t, p.Subscribe(mover(in.moving)))
	}

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(func() {
		p.stop()
		if t.Failed() {
			t.Log(p.logged())
		}
	})
	return p
}

func (in *install) options(c *config.Config) provision.Options {
	return provision.Options{Objects: c.Provision.Unstructured(), Namespace: in.home, KeepOnLeave: in.keep, ForceSweep: in.force, MaxDeletes: in.maxDeletes}
}

func mover(moving func(namespace string)) tenantry.Subscriber {
	return tenantry.Subscriber{
		Name: "mover",
		Add:  func(context.Context, tenantry.Tenant) error { return nil },
		Remove: func(_ context.Context, tenant tenantry.Tenant, why tenantry.Reason) error {
			if why == tenantry.Moved {
				moving(tenant.Name)
			}
			return nil
		},
	}
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// logLines returns the lines that hold text.
func (p *process) logLines(text string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(p.logged())), func(line string) bool { return !strings.Contains(line, text) })
}

func (p *process) waitLog(text string) {
	p.t.Helper()
	clustertest.Eventually(p.t, "the log says "+text, func() bool { return strings.Contains(p.logged(), text) })
}

func (p *process) waitActive(namespaces ...string) *process {
	p.t.Helper()
	for _, ns := range namespaces {
		clustertest.Eventually(p.t, ns+" is active", func() bool { return p.Active(ns) })
	}
	return p
}

// status is the tenant's snapshot as JSON, or empty once it is removed.
func (p *process) status(namespace string) string {
	for _, s := range p.Snapshot() {
		if s.Name == namespace {
			data, err := json.Marshal(s)
			require.NoError(p.t, err)
			return string(data)
		}
	}
	return ""
}

func (p *process) waitReport(namespace, text string) {
	p.t.Helper()
	clustertest.EventuallyNoError(p.t, func() error {
		if status := p.status(namespace); !strings.Contains(status, text) {
			return fmt.Errorf("%q is not in %s", text, status)
		}
		return nil
	})
}

// waitHealthy waits until the tenant is active and not degraded.
func (p *process) waitHealthy(namespace string) *process {
	p.t.Helper()
	clustertest.EventuallyNoError(p.t, func() error {
		for _, s := range p.Snapshot() {
			failing := slices.ContainsFunc(s.Parts, func(part tenantry.PartStatus) bool { return part.Error != "" })
			if s.Name == namespace && s.Phase == tenantry.PhaseActive && !failing {
				return nil
			}
		}
		return fmt.Errorf("%s is not healthy: %s", namespace, p.status(namespace))
	})
	return p
}

func (p *process) waitRemoved(namespaces ...string) {
	p.t.Helper()
	for _, ns := range namespaces {
		clustertest.EventuallyEqual(p.t, "", func() string { return p.status(ns) })
	}
}

// writes leaves out those to the record and the Leases.
func (p *process) writes(filters ...func(apirecord.Request) bool) []apirecord.Request {
	return slices.DeleteFunc(p.requests.Requests(filters...), func(r apirecord.Request) bool { return !r.IsWrite() || r.Namespace == p.home })
}

// accepted leaves out the create with which a new tenant finds that a name is taken.
func accepted(r apirecord.Request) bool { return r.Status != http.StatusConflict }

func (p *process) deletes() []apirecord.Request { return p.writes(apirecord.Verb("delete")) }

// get returns nil for an object that does not exist.
func (in *install) get(gvr schema.GroupVersionResource, namespace, name string) *unstructured.Unstructured {
	in.t.Helper()
	obj, err := in.env.Dynamic.Resource(gvr).Namespace(namespace).Get(in.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(in.t, err)
	return obj
}

func (in *install) has(gvr schema.GroupVersionResource, namespace, name string) bool {
	obj := in.get(gvr, namespace, name)
	return obj != nil && obj.GetDeletionTimestamp() == nil
}

func (in *install) waitHas(want bool, gvr schema.GroupVersionResource, namespace, name string) {
	in.t.Helper()
	clustertest.Eventually(in.t, fmt.Sprintf("%s %s/%s exists: %t", gvr.Resource, namespace, name, want),
		func() bool { return in.has(gvr, namespace, name) == want })
}

func (in *install) field(gvr schema.GroupVersionResource, namespace, name string, path ...string) string {
	obj := in.get(gvr, namespace, name)
	if obj == nil {
		return ""
	}
	value, _, _ := unstructured.NestedString(obj.Object, path...)
	return value
}

func (in *install) waitField(want string, gvr schema.GroupVersionResource, namespace, name string, path ...string) {
	in.t.Helper()
	clustertest.EventuallyEqual(in.t, want, func() string { return in.field(gvr, namespace, name, path...) })
}

func (in *install) patch(gvr schema.GroupVersionResource, namespace, name, patch string) {
	in.t.Helper()
	_, err := in.env.Dynamic.Resource(gvr).Namespace(namespace).Patch(in.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	assert.NoError(in.t, err)
}

func (in *install) delete(gvr schema.GroupVersionResource, namespace, name string) {
	in.t.Helper()
	assert.NoError(in.t, in.env.Dynamic.Resource(gvr).Namespace(namespace).Delete(in.t.Context(), name, metav1.DeleteOptions{}))
}

// createForeign makes a ConfigMap as Helm would, and returns its resourceVersion. Any goroutine may call it.
func (in *install) createForeign(namespace, name string, labels map[string]string) string {
	obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": map[string]any{"mode": "theirs"}}}
	obj.SetName(name)
	obj.SetLabels(labels)
	obj, err := in.env.Dynamic.Resource(configMaps).Namespace(namespace).Create(in.t.Context(), obj, metav1.CreateOptions{FieldManager: "helm"})
	if !assert.NoError(in.t, err) {
		return ""
	}
	return obj.GetResourceVersion()
}

func (in *install) parse(tenant, object string) *unstructured.Unstructured {
	in.t.Helper()
	obj := &unstructured.Unstructured{}
	require.NoError(in.t, yaml.Unmarshal([]byte(strings.ReplaceAll(oneLine(object), manifest.Variable, tenant)), &obj.Object))
	return obj
}

// locate says where a manifest's object is in one tenant.
func (in *install) locate(tenant, object string) (gvr schema.GroupVersionResource, namespace, name string) {
	in.t.Helper()
	obj := in.parse(tenant, object)
	gvr, _ = meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	if manifest.ClusterScoped(obj.GroupVersionKind().GroupKind()) {
		tenant = ""
	}
	return gvr, tenant, obj.GetName()
}

// live returns a manifest's object, which must exist and not be on its way out.
func (in *install) live(tenant, object string) *unstructured.Unstructured {
	in.t.Helper()
	obj := in.get(in.locate(tenant, object))
	require.NotNil(in.t, obj, "missing from %s: %s", tenant, object)
	require.Nil(in.t, obj.GetDeletionTimestamp(), "deleted from %s: %s", tenant, object)
	return obj
}

func (in *install) uids(tenant string, objects ...string) (uids []types.UID) {
	in.t.Helper()
	for _, object := range objects {
		uids = append(uids, in.live(tenant, object).GetUID())
	}
	return uids
}

// count returns how many of the objects exist, over all the tenants.
func (in *install) count(tenants []string, objects ...string) (n int) {
	in.t.Helper()
	for _, tenant := range tenants {
		for _, object := range objects {
			if in.has(in.locate(tenant, object)) {
				n++
			}
		}
	}
	return n
}

func (in *install) waitCount(want int, tenants []string, objects ...string) {
	in.t.Helper()
	clustertest.EventuallyEqual(in.t, want, func() int { return in.count(tenants, objects...) })
}

// create makes a manifest's object as someone else.
func (in *install) create(tenant, object string) {
	in.t.Helper()
	require.NoError(in.t, in.tryCreate(tenant, object))
}

func (in *install) tryCreate(tenant, object string, dryRun ...string) error {
	gvr, namespace, _ := in.locate(tenant, object)
	_, err := in.env.Dynamic.Resource(gvr).Namespace(namespace).Create(in.t.Context(), in.parse(tenant, object), metav1.CreateOptions{FieldManager: "helm", DryRun: dryRun})
	return err
}

// edit sends a merge patch, written in YAML, as someone else. It returns the object as patched.
func (in *install) edit(tenant, object, patch string) *unstructured.Unstructured {
	in.t.Helper()
	obj, err := in.tryEdit(tenant, object, patch)
	require.NoError(in.t, err)
	return obj
}

func (in *install) tryEdit(tenant, object, patch string, dryRun ...string) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(in.parse(tenant, patch).Object)
	require.NoError(in.t, err)
	gvr, namespace, name := in.locate(tenant, object)
	return in.env.Dynamic.Resource(gvr).Namespace(namespace).Patch(in.t.Context(), name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: "kubectl-edit", DryRun: dryRun})
}

func (in *install) group() string { return in.name + ".example.com" }

// defineWidgets installs a CRD in the install's own group.
func (in *install) defineWidgets(versions ...string) {
	in.t.Helper()
	in.create("", crd(in.group(), versions...))
	in.env.InstallCRD(in.t, in.group(), "Widget") // only waits, since it exists
}

func (in *install) widget(version, spec string) string {
	return fmt.Sprintf(`{apiVersion: %s/%s, kind: Widget, metadata: {name: w}, spec: %s}`, in.group(), version, spec)
}

func (in *install) createNamespace(name string) {
	_, err := in.env.Admin.CoreV1().Namespaces().Create(in.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(in.t, err)
}

func (in *install) recorded() []string {
	return slices.Collect(strings.Lines(in.field(configMaps, in.home, manifest.RecordName(in.name), "data", "kinds")))
}

func refusal(r *http.Request, err *apierrors.StatusError) (*http.Response, error) {
	status := err.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	body, jsonErr := json.Marshal(status)
	return &http.Response{
		StatusCode: int(status.Code), Request: r,
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(string(body))),
	}, jsonErr
}
