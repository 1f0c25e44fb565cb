package provision

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// census counts over the whole cluster, or each replica would find its own share of a sweep
// small enough. A kind is left out if listing it fails in a way that is bearable.
func (p *provisioner) census(ctx context.Context, kinds []*kind, bearable func(error) bool) (plan.Census, error) {
	census, counts := plan.Census{Strays: map[string]int{}}, map[string]int{}
	for _, k := range kinds {
		if manifest.HoldsData(k.gvk.GroupKind()) {
			continue
		}
		switch err := k.count(ctx, counts); {
		case err == nil, notServed(err):
		case bearable(err):
			census.Partial = true
		default:
			return plan.Census{}, err
		}
	}
	for namespace, count := range counts {
		if p.manager.Standing(namespace).Selected {
			census.Tenants++
		} else {
			census.Strays[namespace] = count
		}
	}
	return census, nil
}

// count adds, for each namespace of any shard, its objects that take a step once they are not wanted.
func (k *kind) count(ctx context.Context, counts map[string]int) error {
	resource, err := k.resolve(ctx)
	if err != nil {
		return err
	}
	c := &counter{kind: k, counts: counts}
	if err := k.p.feeds.List(ctx, k.query(resource, feed.Metadata), &feed.Retry{}, func() feed.Load { return c }); err != nil {
		return err
	}
	return c.err
}

type counter struct {
	kind   *kind
	counts map[string]int
	err    error
}

func (c *counter) Add(o *wire.Object) {
	var obj metav1.PartialObjectMetadata
	if err := wire.Unmarshal(o.Format, o.Raw, &obj); err != nil {
		c.err = fmt.Errorf("cannot decode %s/%s: %w", o.Namespace, o.Name, err)
	} else if live := plan.Describe(c.kind.p.install.Name, c.kind.gvk.GroupKind(), &obj.ObjectMeta); live.Tenant != "" && live.Ours && live.Pending() {
		c.counts[live.Tenant]++
	}
}

func (*counter) Commit(string) {}
