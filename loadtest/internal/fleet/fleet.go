package fleet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/shard"
)

// Shards is the number of shards, unless Options says otherwise.
const Shards = 16

const pollEvery = 50 * time.Millisecond

// Every tenant gets a ServiceAccount with the component's name.
const configFormat = `name: %[1]s
selector: %[2]s=true
conditions: true
drainTimeout: %[3]s
coordination: {namespace: %[4]s, leaseDuration: %[5]s}
provision:
  namespace: %[4]s
  objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s}}]
`

// A Fleet is the replicas of one component, which runs as a user with no spare rights.
type Fleet struct {
	Journal Journal

	world                    *World
	name, config, kubeconfig string
	adopt                    bool
	steady                   map[string]bool // the tenants that must be served at all times
	started                  int
}

// Fleet returns a component that serves every tenant, and may adopt their Pods.
func (w *World) Fleet(ctx context.Context, adopt bool) (*Fleet, error) {
	return w.newFleet(ctx, "fleet", tenantLabel, w.steady, adopt)
}

// Tenth returns another component, which serves a tenth of the steady tenants.
func (w *World) Tenth(ctx context.Context) (*Fleet, error) {
	return w.newFleet(ctx, "tenth", tenthLabel, w.steady[:w.tenth()], false)
}

func (w *World) newFleet(ctx context.Context, name, label string, steady []string, adopt bool) (*Fleet, error) {
	f := &Fleet{
		world: w, name: name, adopt: adopt, steady: map[string]bool{},
		config: fmt.Sprintf(configFormat, name, label, w.Drain, home, w.Lease), kubeconfig: filepath.Join(w.Cluster.Dir(), name+".kubeconfig"),
	}
	for _, tenant := range steady {
		f.steady[tenant] = true
	}
	c, err := config.Parse("the fleet's config", []byte(f.config))
	if err != nil {
		return nil, err
	}
	pods := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list", "watch"}}
	if adopt {
		pods.Verbs = append(pods.Verbs, "patch", "delete")
	}
	needs := rights.For(c, nil).ByNamespace()
	needs[""] = append(needs[""], pods)
	for namespace, rules := range needs {
		if _, err := w.Cluster.Grant(ctx, name, namespace, rules...); err != nil {
			return nil, err
		}
	}
	user, err := w.Cluster.UserConfig(name)
	if err != nil {
		return nil, err
	}
	return f, localcluster.WriteKubeconfig(f.kubeconfig, user)
}

// Steady reports whether a namespace has been a tenant all along.
func (f *Fleet) Steady(namespace string) bool { return f.steady[namespace] }

// Await polls check until it returns nil, or returns its last error when ctx ends.
func Await(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if !dispatch.Sleep(ctx, pollEvery) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// Shares returns how many shards each replica owns, largest first.
func Shares(replicas []*Replica) (shares []int) {
	for _, r := range replicas {
		shares = append(shares, r.Shards())
	}
	slices.Sort(shares)
	slices.Reverse(shares)
	return shares
}

// Settle waits until the replicas are ready, share that many shards evenly, and serve
// every steady tenant between them.
func (f *Fleet) Settle(ctx context.Context, shards int, replicas ...*Replica) error {
	return Await(ctx, func() error {
		if err := unready(replicas); err != nil {
			return err
		}
		serving, owned := 0, 0
		for _, r := range replicas {
			serving, owned = serving+len(r.Tenants()), owned+r.Shards()
		}
		if shares := Shares(replicas); owned != shards || shares[0]-shares[len(shares)-1] > 1 {
			return fmt.Errorf("the shares of %d shards are %v", shards, shares)
		}
		if serving != len(f.steady) {
			return fmt.Errorf("%d of %d tenants are served", serving, len(f.steady))
		}
		return nil
	})
}

// AwaitReady waits until the replicas are ready, whether or not they own a shard.
func AwaitReady(ctx context.Context, replicas ...*Replica) error {
	return Await(ctx, func() error { return unready(replicas) })
}

func unready(replicas []*Replica) error {
	for _, r := range replicas {
		select {
		case <-r.gone:
			return r.child.Explain(errors.New("it has ended"))
		default:
		}
		if !r.ready.Load() {
			return fmt.Errorf("%s is not ready", r.Name)
		}
	}
	return nil
}

func (f *Fleet) condition(ns *corev1.Namespace) corev1.ConditionStatus {
	for _, c := range ns.Status.Conditions {
		if string(c.Type) == "tenantry.io/"+f.name {
			return c.Status
		}
	}
	return ""
}

// AwaitConditions waits until every steady tenant's condition is True.
func (f *Fleet) AwaitConditions(ctx context.Context) error {
	return Await(ctx, func() error {
		list, err := f.world.Cluster.Admin().CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for i := range list.Items {
			if ns := &list.Items[i]; f.steady[ns.Name] && f.condition(ns) != corev1.ConditionTrue {
				return fmt.Errorf("the condition of %s is not True", ns.Name)
			}
		}
		return nil
	})
}

// Dismiss removes a steady tenant's label for good.
func (f *Fleet) Dismiss(ctx context.Context, tenant string) error {
	delete(f.steady, tenant)
	return f.world.label(ctx, tenant, false)
}

// AwaitCleanUp waits until a namespace has lost its provisioned object and its condition.
func (f *Fleet) AwaitCleanUp(ctx context.Context, namespace string) error {
	core := f.world.Cluster.Admin().CoreV1()
	return Await(ctx, func() error {
		if _, err := core.ServiceAccounts(namespace).Get(ctx, f.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(fmt.Errorf("%s keeps its ServiceAccount", namespace), err)
		}
		ns, err := core.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		if err == nil && f.condition(ns) != "" {
			return fmt.Errorf("%s keeps its condition", namespace)
		}
		return err
	})
}

// DeleteLease deletes the Lease of a tenant's shard.
func (f *Fleet) DeleteLease(ctx context.Context, tenant string) error {
	name := fmt.Sprintf("%s-shard-%d", f.name, shard.Of(tenant, Shards))
	return f.world.Cluster.Admin().CoordinationV1().Leases(home).Delete(ctx, name, metav1.DeleteOptions{})
}
