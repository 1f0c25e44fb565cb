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
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/apirecord"
	"github.com/tenantry/tenantry/internal/clustertest"
	"github.com/tenantry/tenantry/internal/config"
	"github.com/tenantry/tenantry/internal/rights"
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
	claim    = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
)

func binding(kind, name, role string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %s},
		subjects: [{kind: ServiceAccount, name: runner, namespace: $(NAMESPACE)}]}`, kind, name, role)
}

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
	static      []string
	keep, force bool
	intercept   func(r *http.Request, next http.RoundTripper) (*http.Response, error)
}

func newInstall(t *testing.T) *install {
	t.Parallel()
	env := clustertest.Shared(t)
	in := &install{t: t, env: env, tenants: env.Tenants(t), user: env.User(t), name: "p-" + rand.String(8), granted: map[string]bool{}}
	in.home = in.tenants.CreateOthers(t, 1)[0]
	return in
}

// A process is one run of an install.
type process struct {
	*tenantry.Manager
	t        *testing.T
	requests apirecord.Recorder
	stop     func()

	mu  sync.Mutex // guards log
	log strings.Builder
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (in *install) start(objects ...string) *process {
	t := in.t
	t.Helper()
	choice := "selector: " + in.tenants.Selector
	if in.static != nil {
		choice = "namespaces: " + strings.Join(in.static, ",")
	}
	c, err := config.Parse("test.yaml", fmt.Appendf(nil, "name: %s\n%s\nconditions: false\nprovision:\n  namespace: %s\n  objects: [%s]",
		in.name, choice, in.home, strings.Join(strings.Fields(strings.Join(objects, ",")), " ")))
	require.NoError(t, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		if id := fmt.Sprint(namespace, rules); !in.granted[id] {
			in.granted[id] = true
			in.user.Grant(t, namespace, rules...)
		}
	}

	p := &process{t: t}
	restConfig := rest.CopyConfig(in.user.Config)
	if intercept := in.intercept; intercept != nil {
		restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) { return intercept(r, next) })
		})
	}
	p.Manager, err = tenantry.New(p.requests.Wrap(restConfig), tenantry.Options{
		Name: c.Name, Selector: c.Selector, Namespaces: c.Namespaces,
		Logger: funcr.New(func(_, line string) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.log.WriteString(line + "\n")
		}, funcr.Options{Verbosity: 1}),
	})
	require.NoError(t, err)
	require.NoError(t, provision.Register(p.Manager, provision.Options{
		Objects: c.Provision.Unstructured(), Namespace: in.home, KeepOnLeave: in.keep, ForceSweep: in.force,
	}))

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
		if t.Failed() {
			t.Log(p.logged())
		}
	})
	t.Cleanup(p.stop)
	return p
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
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

func (p *process) waitRemoved(namespace string) {
	p.t.Helper()
	clustertest.EventuallyEqual(p.t, "", func() string { return p.status(namespace) })
}

func (p *process) writes() []apirecord.Request { return p.requests.Requests(apirecord.Request.IsWrite) }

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

func (in *install) createNamespace(name string) {
	_, err := in.env.Admin.CoreV1().Namespaces().Create(in.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(in.t, err)
}

func (in *install) recorded() []string {
	return slices.Collect(strings.Lines(in.field(configMaps, in.home, in.name+"-provisioned-kinds", "data", "kinds")))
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
