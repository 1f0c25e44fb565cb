package adopt_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

const (
	key = "example.com/instance"
	old = "12345678" // another program's id, which must not be read as an epoch
)

// A site is one tenant, and a user with no more rights than adoption needs there.
type site struct {
	t       *testing.T
	env     *clustertest.Env
	tenants *clustertest.Tenants
	user    *clustertest.User
	tenant  string
	leases  string // the namespace, if the replicas coordinate
}

func newSite(t *testing.T) *site {
	env := clustertest.Shared(t)
	s := &site{t: t, env: env, tenants: env.Tenants(t), user: env.User(t, clustertest.Rule("", "namespaces", "list", "watch"))}
	s.tenant = s.tenants.Create(t, 1)[0]
	s.allow(s.tenant, "", "configmaps")
	return s
}

func (s *site) allow(namespace, group, resource string) {
	s.user.Grant(s.t, namespace, clustertest.Rule(group, resource, "list", "patch", "delete"))
}

func (s *site) coordinate() *site {
	s.leases = s.tenants.CreateOthers(s.t, 1)[0]
	s.user.Grant(s.t, s.leases, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
	return s
}

// put makes ConfigMaps. An empty stamp means none.
func (s *site) put(namespace, stamp string, names ...string) {
	for _, name := range names {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if stamp != "" {
			object.Annotations = map[string]string{key: stamp}
		}
		_, err := s.env.Admin.CoreV1().ConfigMaps(namespace).Create(s.t.Context(), object, metav1.CreateOptions{})
		require.NoError(s.t, err)
	}
}

// annotate may be called from any goroutine.
func (s *site) annotate(name, annotation, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotation, value)
	_, err := s.env.Admin.CoreV1().ConfigMaps(s.tenant).Patch(s.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	assert.NoError(s.t, err)
}

func (s *site) stamps(namespace string) map[string]string {
	list, err := s.env.Admin.CoreV1().ConfigMaps(namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	stamps := map[string]string{}
	for _, item := range list.Items {
		stamps[item.Name] = item.Annotations[key]
	}
	return stamps
}

// byName discards the objects whose name starts with "drop".
func byName(_ context.Context, _ tenantry.Tenant, object *corev1.ConfigMap) (bool, error) {
	return !strings.HasPrefix(object.Name, "drop"), nil
}

type replica struct {
	*tenantry.Manager
	*adopt.Adopter
	site     *site
	faults   faults.Injector
	requests apirecord.Recorder
	metrics  *prometheus.Registry
	stop     func()
}

func (s *site) prepare(opts adopt.Options) *replica {
	if opts.Kinds == nil {
		opts.Kinds = []adopt.Kind{adopt.For(byName)}
	}
	if opts.StampKey == "" {
		opts.StampKey = key
	}
	options := tenantry.Options{Selector: s.tenants.Selector, Shards: 1}
	if s.leases != "" {
		options.Coordination = &tenantry.Coordination{Namespace: s.leases, LeaseDuration: 5 * time.Second}
	}
	r := &replica{site: s, metrics: prometheus.NewRegistry()}
	options.Registerer = r.metrics
	var err error
	r.Manager, err = tenantry.New(r.faults.Wrap(r.requests.Wrap(s.user.Config)), options)
	require.NoError(s.t, err)
	r.Adopter, err = adopt.Register(r.Manager, opts)
	require.NoError(s.t, err)
	return r
}

func (r *replica) run() *replica {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.site.t, <-done)
	})
	r.site.t.Cleanup(r.stop)
	return r
}

func (r *replica) await(what string, check func(tenantry.TenantStatus) bool) (found tenantry.TenantStatus) {
	r.site.t.Helper()
	clustertest.EventuallyNoError(r.site.t, func() error {
		snapshot := r.Snapshot()
		for _, found = range snapshot {
			if check(found) {
				return nil
			}
		}
		return fmt.Errorf("no tenant %s: %+v", what, snapshot)
	})
	return found
}

// active waits for the tenant, and returns the stamp that the replica uses there.
func (r *replica) active(namespace string) string {
	r.site.t.Helper()
	status := r.await("is active", func(s tenantry.TenantStatus) bool { return s.Name == namespace && s.Phase == tenantry.PhaseActive })
	return r.StampFor(tenantry.Tenant{Epoch: status.Epoch})
}

func (r *replica) reports(text string) tenantry.TenantStatus {
	r.site.t.Helper()
	return r.await("reports "+text, func(s tenantry.TenantStatus) bool { return strings.Contains(s.Parts[0].Error, text) })
}

func (r *replica) counted(result string) int {
	families, err := r.metrics.Gather()
	require.NoError(r.site.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "tenantry_adoptions_total" && series.GetLabel()[0].GetValue() == result {
				return int(series.GetCounter().GetValue())
			}
		}
	}
	return -1
}

func (r *replica) sent(verb string, more ...func(apirecord.Request) bool) int {
	return r.requests.Count(append(more, apirecord.Verb(verb), apirecord.Resource("configmaps"))...)
}

func method(name string) faults.Match {
	return func(req *http.Request) bool {
		return req.Method == name && strings.Contains(req.URL.Path, "/configmaps/")
	}
}

// before runs fn ahead of each request, which is then sent even if its caller has given
// up, like bytes that were already on their way.
func before(fn func()) faults.Fault {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		fn()
		return next.RoundTrip(req.WithContext(context.WithoutCancel(req.Context())))
	}
}
