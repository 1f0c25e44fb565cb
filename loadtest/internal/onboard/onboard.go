// Package onboard provisions the tenants of a fixture: beside a bare loop that sends the same writes, or against admission that gets in the way.
package onboard

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// A config is this head and then objects. Both are formats of the name, the selector and a mode.
const configHead = `name: %[1]s
selector: %[2]s
provision:
  namespace: default
  objects:
`

const threeObjects = `    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s}, data: {mode: %[3]s}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: %[1]s}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
      subjects: [{kind: ServiceAccount, name: %[1]s, namespace: $(NAMESPACE)}]
`

// Figures are those of one onboarding. The bare loop has no restart and no change, and so NaN for those.
type Figures struct {
	Took      time.Duration // until every tenant has its condition
	PerObject float64       // requests of any kind but those for conditions
	AtRestart float64       // requests that name a tenant
	PerChange float64       // the same for each tenant, when one manifest has changed
}

// An Install has a name of its own, so that it starts from nothing whatever ran before.
type Install struct {
	name    string
	objects string
	tenants fixture.Group
	user    *rest.Config

	requests, conditions, ofTenants, others atomic.Int64 // all requests, and three sorts of them
}

// New returns an install of three objects, and grants the fixture's user what it needs.
func New(ctx context.Context, f *fixture.Fixture) (*Install, error) {
	return newInstall(ctx, f, threeObjects)
}

func newInstall(ctx context.Context, f *fixture.Fixture, objects string) (*Install, error) {
	in := &Install{name: "load-" + rand.String(6), objects: objects, tenants: f.Tenants}
	c, err := in.config("first")
	if err != nil {
		return nil, err
	}
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		if err := f.Grant(ctx, namespace, rules...); err != nil {
			return nil, err
		}
	}
	if in.user, err = clientcmd.BuildConfigFromFlags("", f.Kubeconfig); err != nil {
		return nil, err
	}
	in.user.QPS = -1
	in.user.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{in, next} })
	return in, nil
}

func (in *Install) config(mode string) (*config.Config, error) {
	return config.Parse("onboard.yaml", fmt.Appendf(nil, configHead+in.objects, in.name, in.tenants.Selector, mode))
}

type counter struct {
	in   *Install
	next http.RoundTripper
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	c.in.requests.Add(1)
	response, err := c.next.RoundTrip(r)
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/status"):
		if err == nil && response.StatusCode == http.StatusOK && saysTrue(r) {
			c.in.conditions.Add(1)
		}
	case strings.Contains(path, "/namespaces/") && !strings.Contains(path, "/namespaces/default/"):
		c.in.ofTenants.Add(1)
	default:
		c.in.others.Add(1)
	}
	return response, err
}

// saysTrue tells the condition of an active tenant from that of one which has long been waiting its turn.
func saysTrue(r *http.Request) bool {
	body, err := r.GetBody()
	if err != nil {
		return false
	}
	text, err := io.ReadAll(body)
	return err == nil && bytes.Contains(text, []byte(`"status":"True"`))
}

func (in *Install) perObject() float64 {
	return float64(in.ofTenants.Load()+in.others.Load()) / float64(3*len(in.tenants.Namespaces))
}

// Provision onboards with the library as the daemon uses it, restarts, and restarts with one manifest changed.
func (in *Install) Provision(ctx context.Context) (f Figures, err error) {
	if f.Took, err = in.serve(ctx, "first"); err != nil {
		return f, err
	}
	f.PerObject = in.perObject()
	in.ofTenants.Store(0)
	if _, err = in.serve(ctx, "first"); err != nil {
		return f, err
	}
	f.AtRestart = float64(in.ofTenants.Swap(0))
	_, err = in.serve(ctx, "second")
	f.PerChange = float64(in.ofTenants.Load()) / float64(len(in.tenants.Namespaces))
	return f, err
}

// serve runs a process until every tenant is active and has a condition that says so.
func (in *Install) serve(ctx context.Context, mode string) (time.Duration, error) {
	began, all := time.Now(), len(in.tenants.Namespaces)
	mgr, stop, err := in.run(ctx, mode)
	if err != nil {
		return 0, err
	}
	err = await(ctx, func() (bool, error) { return int(in.conditions.Load()) >= all && len(mgr.Tenants()) == all, nil })
	took := time.Since(began)
	return took, errors.Join(err, stop())
}

// quiet formats each line, as the daemon would, and drops it.
var quiet = funcr.New(func(string, string) {}, funcr.Options{})

// run starts the library as the daemon uses it.
func (in *Install) run(ctx context.Context, mode string) (mgr *tenantry.Manager, stop func() error, err error) {
	c, err := in.config(mode)
	if err != nil {
		return nil, nil, err
	}
	mgr, err = tenantry.New(in.user, tenantry.Options{Name: c.Name, Selector: c.Selector, Conditions: true, Logger: quiet})
	if err == nil {
		err = provision.Register(mgr, provision.Options{Objects: c.Provision.Unstructured(), Namespace: c.Provision.Namespace})
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running errgroup.Group
	running.Go(func() error { return mgr.Run(ctx) })
	return mgr, func() error {
		cancel()
		return running.Wait()
	}, nil
}

func await(ctx context.Context, done func() (bool, error)) error {
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, false, func(context.Context) (bool, error) { return done() })
}

// Bare sends the writes that Provision would, rendered beforehand, and nothing else.
func (in *Install) Bare(ctx context.Context, concurrency int) (Figures, error) {
	c, err := in.config("first")
	if err != nil {
		return Figures{}, err
	}
	httpClient, err := rest.HTTPClientFor(in.user)
	if err != nil {
		return Figures{}, err
	}
	client, err := rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(in.user), httpClient)
	if err != nil {
		return Figures{}, err
	}
	install, writes := plan.Install{Name: in.name, Templates: c.Provision.Objects}, map[string][]*rest.Request{}
	for _, tenant := range in.tenants.Namespaces {
		for _, want := range install.Render(plan.Tenant{Name: tenant, UID: "00000000-0000-0000-0000-000000000000"}, plan.Catalog{}) {
			body, err := json.Marshal(want.Object.Object)
			if err != nil {
				return Figures{}, err
			}
			root := "/apis"
			if want.Kind.Group == "" {
				root = "/api"
			}
			writes[tenant] = append(writes[tenant], client.Patch(types.ApplyYAMLPatchType).Param("fieldManager", in.name).Body(body).
				AbsPath(root, want.Object.GetAPIVersion(), "namespaces", tenant, strings.ToLower(want.Kind.Kind)+"s", want.Name))
		}
		condition := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"tenantry.io/%s","status":"True","reason":"Active"}]}}`, in.name)
		writes[tenant] = append(writes[tenant], client.Patch(types.StrategicMergePatchType).Param("fieldManager", in.name).Body(condition).
			SetHeader("Accept", "application/vnd.kubernetes.protobuf").AbsPath("/api/v1/namespaces", tenant, "status"))
	}

	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for _, requests := range writes {
		group.Go(func() error {
			for _, request := range requests {
				if _, err := request.DoRaw(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = group.Wait()
	return Figures{Took: time.Since(began), PerObject: in.perObject(), AtRestart: math.NaN(), PerChange: math.NaN()}, err
}
