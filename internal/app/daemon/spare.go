package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// The spare role is looked at soon after a change, and then less and less often.
	firstSpareLook, lastSpareLook = time.Second, time.Minute
	// spareLinger is how long a right outlasts its last use, so that the other replicas can finish with it too.
	spareLinger = 5 * time.Second
)

// A spareKeeper keeps the rights of each config in the spare role, until nothing of that config is left to clear up.
type spareKeeper struct {
	role     rights.Spare
	metadata metadata.Interface
	log      logr.Logger
	current  atomic.Pointer[config.Config]
	changed  chan struct{}
}

// newSpareKeeper does no I/O. The function that it returns closes the connections.
func newSpareKeeper(opts Options) (*spareKeeper, func(), error) {
	client, disconnect, err := Connect(opts.REST)
	if err != nil {
		return nil, nil, err
	}
	k := &spareKeeper{role: rights.Spare{Client: client, Name: opts.SpareRole}, log: opts.Log, changed: make(chan struct{}, 1)}
	unlimited := &rest.Config{Host: opts.REST.Host, QPS: -1, TLSClientConfig: opts.REST.TLSClientConfig}
	if k.metadata, err = metadata.NewForConfigAndClient(unlimited, client.RESTClient().(*rest.RESTClient).Client); err != nil {
		return nil, nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return k, disconnect, nil
}

// expect copies a config's rights before any object of it is made. A failure is left to run.
func (k *spareKeeper) expect(ctx context.Context, c *config.Config) {
	k.current.Store(c)
	if needs, err := k.needs(ctx, c); err == nil {
		_, _ = k.role.Fill(ctx, needs)
	}
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

func (k *spareKeeper) needs(ctx context.Context, c *config.Config) (rights.Needs, error) {
	resources, _, err := checkKinds(ctx, c, newCatalog(k.role.Client))
	return rights.For(c, resources), err
}

// run returns when ctx ends.
func (k *spareKeeper) run(ctx context.Context) {
	var unusedSince time.Time
	var said string
	for pause := firstSpareLook; ; pause = min(pause+pause/2, lastSpareLook) {
		select {
		case <-ctx.Done():
			return
		case <-k.changed:
			pause, unusedSince = firstSpareLook, time.Time{}
		case <-time.After(pause):
		}
		unused, err := k.tend(ctx, !unusedSince.IsZero() && time.Since(unusedSince) >= spareLinger)
		switch {
		case !unused:
			unusedSince = time.Time{}
		case unusedSince.IsZero():
			pause, unusedSince = spareLinger, time.Now()
		}
		if err == nil {
			said = ""
		} else if ctx.Err() == nil && !apierrors.IsConflict(err) && err.Error() != said {
			said = err.Error()
			k.log.Error(err, "cannot keep the spare role; a kind that leaves the config may lose its rights before it is pruned")
		}
	}
}

// tend fills the role, and reports whether it has rules that nothing needs. If trim is set, it takes those out.
func (k *spareKeeper) tend(ctx context.Context, trim bool) (unused bool, err error) {
	c := k.current.Load()
	needs, err := k.needs(ctx, c)
	if err != nil {
		return false, err
	}
	role, err := k.role.Fill(ctx, needs)
	if err != nil || len(needs.Surplus(role)) == 0 {
		return false, err
	}
	if left, err := k.leftOver(ctx, c); left || err != nil {
		return false, err
	}
	if !trim || k.current.Load() != c {
		return true, nil
	}
	if err := k.role.Trim(ctx, role, needs); err != nil {
		return true, err
	}
	k.log.Info("gave up the rights of an earlier config", "clusterRole", role.Name, "rules", len(needs.Surplus(role)))
	return false, nil
}

// leftOver reports whether a process, a kind or an object of an earlier config is still there.
func (k *spareKeeper) leftOver(ctx context.Context, c *config.Config) (bool, error) {
	_, record, err := readRecord(ctx, c, k.role.Client)
	if apierrors.IsNotFound(err) {
		return len(c.Provision.Objects) > 0, nil
	} else if err != nil {
		return true, err
	}
	configs := sets.New[uint64]()
	for _, process := range record.Processes {
		configs.Insert(process.Config)
	}
	if len(configs) > 1 || len(retired(c, record.Kinds, false))+len(retired(c, record.Patched, true)) > 0 {
		return true, nil
	}
	// Of the kinds that stay, these have rights that go with one manifest: a name to patch, a role to bind, a role's rules.
	for i, gvk := range slices.Concat(record.Kinds, record.Patched) {
		if key := (plan.Key{Kind: gvk.GroupKind(), Patch: i >= len(record.Kinds)}); key.Patch || manifest.IsRole(key.Kind) || manifest.IsBinding(key.Kind) {
			if found, err := k.hasUnwanted(ctx, c, gvk, key); found || err != nil {
				return true, err
			}
		}
	}
	return false, nil
}

var errFound = errors.New("found")

// hasUnwanted reports whether an object of ours, of one kind, has no manifest in c.
func (k *spareKeeper) hasUnwanted(ctx context.Context, c *config.Config, gvk schema.GroupVersionKind, key plan.Key) (bool, error) {
	resource, err := newCatalog(k.role.Client).find(ctx, gvk)
	if resource == nil {
		return false, err
	}
	list := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return k.metadata.Resource(gvk.GroupVersion().WithResource(resource.Name)).List(ctx, opts)
	})
	err = list.EachListItem(ctx, metav1.ListOptions{LabelSelector: plan.MarksOf(c.Name, key.Patch).Selector}, func(item runtime.Object) error {
		live := plan.Describe(c.Name, key, &item.(*metav1.PartialObjectMetadata).ObjectMeta)
		wants := func(t manifest.Template) bool {
			return t.GVK.GroupKind() == key.Kind && (t.Mode == manifest.Patch) == key.Patch && mayName(t.Name, live.Tenant, live.Name)
		}
		if live.Ours && live.Pending() && !slices.ContainsFunc(c.Provision.Objects, wants) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// mayName reports whether a manifest's name can come out as name in a tenant. A label or an annotation may hold anything.
func mayName(pattern, tenant, name string) bool {
	pattern = strings.ReplaceAll(pattern, manifest.Variable, tenant)
	if !manifest.HasVariable(pattern) {
		return manifest.Unescape(pattern) == name
	}
	before, _, _ := strings.Cut(pattern, "$")
	return strings.HasPrefix(name, before) && strings.HasSuffix(name, pattern[strings.LastIndex(pattern, ")")+1:])
}
