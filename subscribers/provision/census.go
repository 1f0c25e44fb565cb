package provision

import (
	"cmp"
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
	counts, partial := map[string]int{}, false
	for _, k := range kinds {
		if manifest.HoldsData(k.key.Kind) {
			continue
		}
		switch err := k.count(ctx, counts); {
		case err == nil, notServed(err):
		case bearable(err):
			partial = true
		default:
			return plan.Census{}, err
		}
	}
	census := plan.CensusOf(counts, func(namespace string) bool { return p.manager.Standing(namespace).Selected })
	census.Partial = partial
	return census, nil
}

// count adds, for each namespace of any shard, its objects that take a step once they are not wanted.
func (k *kind) count(ctx context.Context, counts map[string]int) error {
	resource, err := k.resolve(ctx)
	if err != nil {
		return err
	}
	own := map[string]int{}
	err = k.p.list(ctx, k.query(resource, feed.Metadata), func() { clear(own) }, func(o *wire.Object) error {
		var obj metav1.PartialObjectMetadata
		if err := wire.Unmarshal(o.Format, o.Raw, &obj); err != nil {
			return fmt.Errorf("cannot decode %s/%s: %w", o.Namespace, o.Name, err)
		}
		if live := plan.Describe(k.p.install.Name, k.key, &obj.ObjectMeta); live.Tenant != "" && live.Ours && live.Pending() {
			own[live.Tenant]++
		}
		return nil
	})
	for namespace, count := range own {
		counts[namespace] += count
	}
	return err
}

// list fails if visit does for any object. It calls begin each time that it starts from the first.
func (p *provisioner) list(ctx context.Context, query feed.Query, begin func(), visit func(*wire.Object) error) error {
	v := &visitor{visit: visit}
	err := p.feeds.List(ctx, query, &feed.Retry{}, func() feed.Load {
		begin()
		return v
	})
	return cmp.Or(err, v.err)
}

type visitor struct {
	visit func(*wire.Object) error
	err   error
}

func (v *visitor) Add(o *wire.Object) { v.err = cmp.Or(v.err, v.visit(o)) }
func (*visitor) Commit(string)        {}
