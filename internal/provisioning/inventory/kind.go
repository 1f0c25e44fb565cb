package inventory

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/kube/alike"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// A Kind follows our objects of one kind, or those that we patch, in the shards that this process owns.
type Kind struct {
	*stream
	view
	config     *Config
	generation *atomic.Uint64
	gvk        schema.GroupVersionKind
	key        plan.Key // without a name
	retired    bool
	emptied    atomic.Bool
	stop       context.CancelFunc
}

// State describes the kind, for those who need the objects of one generation.
func (k *Kind) State(generation uint64) policy.Kind {
	k.mu.Lock()
	defer k.mu.Unlock()
	return policy.Kind{
		GVK: k.gvk, Patch: k.key.Patch, Retired: k.retired, Emptied: k.emptied.Load(),
		Resolved: !k.resource.Empty(), Loaded: k.loadedAt >= generation, Err: k.err, Unserved: client.NotServed(k.err),
	}
}

// locate takes any version for a retired kind, since the recorded one may have gone.
func (k *Kind) locate(ctx context.Context) (feed.Query, error) {
	resource, err := k.config.Server.Resolve(ctx, k.gvk)
	if k.retired && client.NotServed(err) {
		versions, askErr := k.config.Server.Versions(ctx, k.key.Kind)
		if err = errors.Join(askErr, err); len(versions) > 0 {
			resource, err = k.config.Server.Resolve(ctx, k.key.Kind.WithVersion(versions[0]))
		}
	}
	return feed.Query{Source: k.name(resource.GroupResource()), Resource: resource, Labels: plan.MarksOf(k.config.Install.Name, k.key.Patch).Selector, Filter: k.config.Filter}, err
}

func (k *Kind) name(resource schema.GroupResource) string {
	if k.key.Patch {
		return "provision/" + resource.String() + "/patched"
	}
	return "provision/" + resource.String()
}

// Observe reads any object of the kind.
func (k *Kind) Observe(o *wire.Object) (*plan.Live, error) {
	return plan.Observe(k.config.Install.Name, k.key, bytes.Clone(o.Raw))
}

// read returns nil for an object that is not ours, or of another replica's shard. Those are
// not decoded, if the namespace shows.
func (k *Kind) read(o *wire.Object) *plan.Live {
	if len(o.Namespace) > 0 && !k.config.Owns(string(o.Namespace)) {
		return nil
	}
	live, err := k.Observe(o)
	if err != nil {
		k.config.Log.Error(err, "Skipping an object", "namespace", string(o.Namespace), "name", string(o.Name))
	}
	if err != nil || !live.Ours || live.Tenant == "" || !k.config.Owns(live.Tenant) {
		return nil
	}
	return live
}

// Event implements feed.Sink. Losing the owner label also arrives as a delete.
func (k *Kind) Event(deleted bool, o *wire.Object) {
	var live *plan.Live
	if len(o.Namespace) > 0 && !k.config.Owns(string(o.Namespace)) {
		k.feed.Stray() // it was set on this goroutine
	}
	if !deleted && !k.has(o) { // the answer to our own write need not be decoded again
		live = k.read(o)
	}
	for _, namespace := range k.apply(deleted, o, live) {
		k.config.Changed(namespace)
	}
	if k.retired {
		k.config.Changed("")
	}
}

// Load implements feed.Sink.
func (k *Kind) Load() feed.Load {
	generation, objects := k.generation.Load(), newStore()
	k.begin()
	var packer alike.Packer // a load holds every tenant's objects before any is planned
	add := func(o *wire.Object) {
		if live := k.read(o); live != nil {
			live.Pack(&packer)
			objects.put(live)
		}
	}
	return feed.LoadOf(add, func(version string) {
		k.replace(objects, version)
		var awaited bool
		if k.update(func() { awaited, k.loadedAt = k.loadedAt == 0 && !k.retired, generation }); awaited {
			k.config.Changed("")
		} else { // comparing two loads would miss an object that was created and deleted between them
			k.config.ChangedAll()
		}
	})
}

// count adds, for each namespace of any shard, its objects that take a step once they are not wanted.
func (k *Kind) count(ctx context.Context, counts map[string]int) error {
	query, err := k.locate(ctx)
	if err != nil {
		return err
	}
	query.Form, query.Filter = feed.Metadata, nil // a census covers all replicas
	tenants, err := feed.Collect(ctx, k.config.Server, query, func(o *wire.Object) (tenant string, err error) {
		var obj metav1.PartialObjectMetadata
		err = wire.Unmarshal(o.Format, o.Raw, &obj)
		if live := plan.Describe(k.config.Install.Name, k.key, &obj.ObjectMeta); live.Ours && live.Pending() {
			tenant = live.Tenant
		}
		return tenant, err
	})
	for _, tenant := range tenants {
		counts[tenant]++
	}
	delete(counts, "")
	return err
}
