package bench_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
)

const (
	selector    = "tenant=true"
	subscribers = 3
)

// program is the user's code, which is the same for every design. Each hook is optional.
type program struct {
	add, remove func(tenant string) // called once per subscriber
	resync      func(tenant string) // called once per tenant and period
	period      time.Duration
	packed      bool // Tenantry alone
	handlers    []func(*corev1.ConfigMap)
}

func call(hook func(string), tenant string) error {
	if hook != nil {
		hook(tenant)
	}
	return nil
}

// subject is a running design.
type subject interface {
	Active(tenant string) bool
	get(tenant, name string) (*corev1.ConfigMap, error)
	snapshot() (tenants int)
	names() (tenants int)
	stop()
}

// design starts a subject, and returns once its first tenants are active.
type design func(testing.TB, *rest.Config, program) subject

type ours struct {
	*tenantry.Manager
	view *tenantry.View[*corev1.ConfigMap]
	end  func()
}

func (o *ours) get(tenant, name string) (*corev1.ConfigMap, error) { return o.view.Get(tenant, name) }
func (o *ours) snapshot() int                                      { return len(o.Snapshot()) }
func (o *ours) names() int                                         { return len(o.Tenants()) }
func (o *ours) stop()                                              { o.end() }

func sharded(shards int) design {
	return func(tb testing.TB, config *rest.Config, p program) subject {
		m, err := tenantry.New(config, tenantry.Options{Selector: selector, Shards: shards, Resync: p.period, DrainTimeout: time.Minute})
		require.NoError(tb, err)
		view, err := tenantry.Watch[*corev1.ConfigMap](m, tenantry.WatchOptions{Scope: tenantry.ScopeCluster, Packed: p.packed})
		require.NoError(tb, err)
		for i, handle := range p.handlers {
			_, err := view.Handle(fmt.Sprint("handler-", i), func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
				handle(e.Object)
				return nil
			})
			require.NoError(tb, err)
		}
		for i := range subscribers {
			s := tenantry.Subscriber{
				Name:   fmt.Sprint("subscriber-", i),
				Add:    func(_ context.Context, t tenantry.Tenant) error { return call(p.add, t.Name) },
				Remove: func(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error { return call(p.remove, t.Name) },
			}
			if i == 0 {
				s.Resync = func(_ context.Context, t tenantry.Tenant) error { return call(p.resync, t.Name) }
			}
			require.NoError(tb, m.Subscribe(s))
		}
		ctx, cancel := context.WithCancel(context.Background())
		result := make(chan error)
		go func() { result <- m.Run(ctx) }()
		<-m.Ready()
		return &ours{m, view, func() {
			cancel()
			assert.NoError(tb, <-result)
		}}
	}
}

// audited is the design that Tenantry replaces: one mutex over all tenants, an
// errgroup of the subscribers for each event, and informers for each namespace.
// It holds its mutex only briefly, and waits for a sync without polling.
type audited struct {
	client  kubernetes.Interface
	program program
	end     func()
	running sync.WaitGroup

	mu      sync.RWMutex // guards tenants
	tenants map[string]*auditedTenant
}

type auditedTenant struct {
	lister listers.ConfigMapLister
	cancel context.CancelFunc
}

// listOnly makes client-go load by LIST, its cheaper setting for small namespaces.
type listOnly struct{ kubernetes.Interface }

func (listOnly) IsWatchListSemanticsUnSupported() bool { return true }

func startAudited(tb testing.TB, config *rest.Config, p program) subject {
	a := &audited{client: listOnly{kubernetes.NewForConfigOrDie(config)}, program: p, tenants: map[string]*auditedTenant{}}
	ctx, cancel := context.WithCancel(context.Background())
	a.end = cancel
	namespaces := informers.NewSharedInformerFactoryWithOptions(a.client, 0,
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = selector })).Core().V1().Namespaces().TypedInformer()
	registration, err := namespaces.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*corev1.Namespace]{
		AddFunc:    func(ns *corev1.Namespace) { assert.NoError(tb, a.join(ctx, ns.Name)) },
		DeleteFunc: func(ns cache.DeletedObject[*corev1.Namespace]) { assert.NoError(tb, a.leave(ns.OptionalObj.Name)) },
	})
	require.NoError(tb, err)
	a.running.Go(func() { namespaces.RunWithContext(ctx) })
	<-registration.HasSyncedChecker().Done()
	return a
}

func (a *audited) dispatch(hook func(string), tenant string) error {
	var group errgroup.Group
	for range subscribers {
		group.Go(func() error { return call(hook, tenant) })
	}
	return group.Wait()
}

func (a *audited) join(ctx context.Context, tenant string) error {
	configMaps := informers.NewSharedInformerFactoryWithOptions(a.client, a.program.period, informers.WithNamespace(tenant)).Core().V1().ConfigMaps()
	informer := configMaps.TypedInformer()
	for _, handle := range a.program.handlers {
		_, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*corev1.ConfigMap]{
			AddFunc: handle,
			UpdateFunc: func(old, now *corev1.ConfigMap) {
				if old != now {
					handle(now)
				} else if a.program.resync != nil {
					a.program.resync(tenant)
				}
			},
		})
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	t := &auditedTenant{configMaps.Lister(), cancel}
	a.running.Go(func() { informer.RunWithContext(ctx) })
	select {
	case <-informer.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	err := a.dispatch(a.program.add, tenant)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tenants[tenant] = t
	return err
}

func (a *audited) leave(tenant string) error {
	a.mu.Lock()
	t := a.tenants[tenant]
	delete(a.tenants, tenant)
	a.mu.Unlock()
	t.cancel()
	return a.dispatch(a.program.remove, tenant)
}

func (a *audited) find(tenant string) *auditedTenant {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.tenants[tenant]
}

func (a *audited) Active(tenant string) bool { return a.find(tenant) != nil }

func (a *audited) get(tenant, name string) (*corev1.ConfigMap, error) {
	t := a.find(tenant)
	if t == nil {
		return nil, fmt.Errorf("%s is not a tenant", tenant)
	}
	return t.lister.ConfigMaps(tenant).Get(name)
}

// snapshot gives names only, where ours also describes each tenant's parts.
func (a *audited) snapshot() int {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return len(slices.Sorted(maps.Keys(a.tenants)))
}

func (a *audited) names() int { return a.snapshot() }

func (a *audited) stop() {
	a.end()
	a.running.Wait()
}
