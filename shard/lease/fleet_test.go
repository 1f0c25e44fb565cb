package lease_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

// short is a Lease duration for tests that wait for one to pass. It still leaves
// a busy machine seconds to renew.
const short = 5 * time.Second

// fleet is the replicas of one component. It fails the test if two of them ever
// work on one tenant at once, or if a tenant's epoch does not grow.
type fleet struct {
	t         *testing.T
	env       *clustertest.Env
	user      *clustertest.User
	set       *clustertest.Tenants
	tenants   []string
	namespace string // of the Leases, and the component's name
	duration  time.Duration

	mu      sync.Mutex
	workers map[string]*replica
	epochs  map[string]uint64
	history map[string][]string
}

type replica struct {
	*tenantry.Manager
	name     string
	faults   faults.Injector
	requests apirecord.Recorder
	stop     func() error
	logs     []string // guarded by the fleet's lock
}

func newFleet(t *testing.T, env *clustertest.Env, duration time.Duration) *fleet {
	f := &fleet{
		t: t, env: env, set: env.Tenants(t), duration: duration,
		workers: map[string]*replica{}, epochs: map[string]uint64{}, history: map[string][]string{},
		user: env.User(t, clustertest.Rule("", "namespaces", "list", "watch"), clustertest.Rule("", "namespaces/status", "patch"),
			clustertest.Rule("", "configmaps", "list", "watch")),
	}
	f.tenants, f.namespace = f.set.Create(t, 24), f.set.CreateOthers(t, 1)[0]
	f.user.Grant(t, f.namespace, clustertest.Rule(coordinationv1.GroupName, "leases", "get", "list", "watch", "create", "update", "delete"))
	return f
}

func (f *fleet) prepare(name string, o tenantry.Options) *replica {
	r := &replica{name: name}
	o.Name, o.Selector = f.namespace, f.set.Selector
	o.Coordination = &tenantry.Coordination{Namespace: f.namespace, Identity: name, LeaseDuration: f.duration}
	o.Logger = funcr.New(func(_, line string) {
		f.mu.Lock()
		defer f.mu.Unlock()
		r.logs = append(r.logs, line)
	}, funcr.Options{})
	var err error
	r.Manager, err = tenantry.New(r.requests.Wrap(r.faults.Wrap(f.user.Config)), o)
	require.NoError(f.t, err)
	require.NoError(f.t, r.Subscribe(tenantry.Subscriber{
		Name: "worker",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			if other := f.workers[t.Name]; other != nil {
				f.t.Errorf("%s starts on %s while %s works on it", name, t.Name, other.name)
			}
			assert.Greater(f.t, t.Epoch, f.epochs[t.Name])
			f.workers[t.Name], f.epochs[t.Name] = r, t.Epoch
			f.history[t.Name] = append(f.history[t.Name], name+" add")
			return nil
		},
		Remove: func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.workers, t.Name)
			f.history[t.Name] = append(f.history[t.Name], fmt.Sprint(name, " ", why))
			return nil
		},
	}))
	return r
}

func (f *fleet) run(r *replica) *replica {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- r.Run(ctx) }()
	r.stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	f.t.Cleanup(func() { assert.NoError(f.t, r.stop()) })
	clustertest.Receive(f.t, r.name+" is ready", r.Ready())
	return r
}

func (f *fleet) start(name string) *replica { return f.run(f.prepare(name, tenantry.Options{})) }

func (r *replica) shards() (n int) {
	for _, shard := range extend.Table(r.Manager).Gauges() {
		if shard.Owned {
			n++
		}
	}
	return n
}

// awaitShares waits until the replicas own that many shards, in any order, and
// serve every tenant between them.
func (f *fleet) awaitShares(replicas []*replica, want ...int) {
	f.t.Helper()
	clustertest.EventuallyNoError(f.t, func() error {
		var got []int
		for _, r := range replicas {
			got = append(got, r.shards())
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the shares are %v, not %v", got, want)
		}
		for _, tenant := range f.tenants {
			if !slices.ContainsFunc(replicas, func(r *replica) bool { return r.Active(tenant) }) {
				return fmt.Errorf("%s is not served", tenant)
			}
		}
		return nil
	})
}

func (f *fleet) historyOf(tenant string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(f.history[tenant], ", ")
}

func (f *fleet) logged(r *replica, texts ...string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(r.logs, func(line string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) })
	})
}

func (f *fleet) leases() (names []string) {
	list, err := f.env.Admin.CoordinationV1().Leases(f.namespace).List(f.t.Context(), metav1.ListOptions{})
	require.NoError(f.t, err)
	for _, l := range list.Items {
		names = append(names, strings.TrimPrefix(l.Name, f.namespace+"-"))
	}
	return names
}
