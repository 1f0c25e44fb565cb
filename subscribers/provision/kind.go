package provision

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// patience is how many faults in a row tenants sit out before they report one. Reporting
// the first would turn every condition False at a restart that meets one unlucky request.
const patience = 3

// A kind follows our objects of one kind, or those that we patch, in the shards that this process owns.
type kind struct {
	p       *provisioner
	gvk     schema.GroupVersionKind
	key     plan.Key // without a name
	retired bool
	emptied atomic.Bool // it is retired, and no shard has objects of it
	stop    context.CancelFunc
	view    view

	mu       sync.Mutex // guards the fields below
	resource client.Resource
	feed     *feed.Feed
	loadedAt uint64 // the generation in which the last load began; 0 before the first
	err      error  // why the view is not being kept up
	changed  chan struct{}
}

func newKind(p *provisioner, gvk schema.GroupVersionKind, patch bool) *kind {
	return &kind{p: p, gvk: gvk, key: plan.Key{Kind: gvk.GroupKind(), Patch: patch}, view: view{store: newStore()}, changed: make(chan struct{})}
}

// notServed reports whether err says that a kind does not exist, and so has no objects.
func notServed(err error) bool {
	return meta.IsNoMatchError(err) || client.Code(err) == http.StatusNotFound
}

// run waits for the server to know the kind, and then follows it until ctx ends.
func (k *kind) run(ctx context.Context) {
	for failures := 1; ; failures++ {
		resource, err := k.resolve(ctx)
		if err == nil {
			f := k.p.feeds.New(k.query(resource, feed.JSON), k)
			k.update(func() { k.resource, k.feed, k.err = resource, f, nil })
			f.Run(ctx)
			return
		}
		if notServed(err) || failures >= patience {
			k.setErr(err)
		}
		if !dispatch.Sleep(ctx, dispatch.Backoff(failures)) {
			return
		}
	}
}

// resolve takes any version for a retired kind, since the recorded one may have gone.
func (k *kind) resolve(ctx context.Context) (client.Resource, error) {
	resource, err := k.p.feeds.Client.Resolve(ctx, k.gvk)
	if !k.retired || !notServed(err) {
		return resource, err
	}
	versions, askErr := k.versions(ctx)
	if askErr != nil || len(versions) == 0 {
		return resource, errors.Join(askErr, err)
	}
	return k.p.feeds.Client.Resolve(ctx, k.gvk.GroupKind().WithVersion(versions[0]))
}

// versions asks the server afresh in which versions it has the kind.
func (k *kind) versions(ctx context.Context) (versions []string, err error) {
	var group metav1.APIGroup
	if k.gvk.Group == "" {
		return nil, nil
	}
	if err := get(ctx, k.p, &group, "/apis", k.gvk.Group); err != nil && !notServed(err) {
		return nil, err
	}
	for _, version := range group.Versions {
		var list metav1.APIResourceList
		if err := get(ctx, k.p, &list, "/apis", version.GroupVersion); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == k.gvk.Kind }) {
			versions = append(versions, version.Version)
		}
	}
	return versions, nil
}

func get[T any](ctx context.Context, p *provisioner, into *T, path ...string) error {
	result := p.objects.Get().AbsPath(path...).Do(ctx)
	raw, _ := result.Raw()
	if err := result.Error(); err != nil {
		return err
	}
	return json.Unmarshal(raw, into)
}

func sourceName(resource client.Resource) string {
	return "provision/" + resource.GroupResource().String()
}

func (k *kind) query(resource client.Resource, form feed.Form) feed.Query {
	return feed.Query{Source: k.source(resource), Resource: resource, Labels: plan.MarksOf(k.p.install.Name, k.key.Patch).Selector, Form: form}
}

func (k *kind) source(resource client.Resource) string {
	if k.key.Patch {
		return sourceName(resource) + "/patched"
	}
	return sourceName(resource)
}

// update changes the kind's state and wakes those who wait for it.
func (k *kind) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	close(k.changed)
	k.changed = make(chan struct{})
}

func (k *kind) setErr(err error) {
	var turned bool
	k.update(func() { turned, k.err = (k.err == nil) != (err == nil), err })
	if !turned {
		return
	}
	if err != nil {
		k.p.log.Error(err, "Cannot follow a provisioned kind; retrying", "kind", k.gvk.Kind, "apiVersion", k.gvk.GroupVersion().String())
	}
	k.p.recheckAll()
}

// await returns nil once the view has been loaded in the given generation or a later one, or else why it is not.
func (k *kind) await(ctx context.Context, generation uint64) error {
	for {
		k.mu.Lock()
		loaded, err, changed := k.loadedAt >= generation, k.err, k.changed
		k.mu.Unlock()
		if loaded || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("the list of %s objects has not arrived: %w", k.gvk.Kind, context.Cause(ctx))
		}
	}
}

// state is await without the wait.
func (k *kind) state(generation uint64) (loaded bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.loadedAt >= generation, k.err
}

func (k *kind) reload() {
	k.mu.Lock()
	f := k.feed
	k.mu.Unlock()
	if f != nil {
		f.Reload()
	}
}

func (k *kind) located() (resource client.Resource, resolved bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.resource, !k.resource.Empty()
}

// read returns nil for an object that is not ours, or of another replica's shard. Those are
// not decoded, if the namespace shows.
func (k *kind) read(o *wire.Object) *plan.Live {
	if len(o.Namespace) > 0 && !k.p.owns(string(o.Namespace)) {
		return nil
	}
	live, err := k.observe(o)
	if err != nil {
		k.p.log.Error(err, "Skipping an object", "namespace", string(o.Namespace), "name", string(o.Name))
		return nil
	}
	if !live.Ours || live.Tenant == "" || !k.p.owns(live.Tenant) {
		return nil
	}
	return live
}

func (k *kind) observe(o *wire.Object) (*plan.Live, error) {
	return plan.Observe(k.p.install.Name, k.key, bytes.Clone(o.Raw))
}

// Event implements feed.Sink. Losing the owner label also arrives as a delete.
func (k *kind) Event(deleted bool, o *wire.Object) {
	e := event{namespace: string(o.Namespace), name: string(o.Name), uid: types.UID(o.UID), version: string(o.ResourceVersion), deleted: deleted}
	if !deleted {
		e.live = k.read(o)
	}
	for _, namespace := range k.view.apply(e) {
		k.p.noticed(namespace)
	}
	if k.retired {
		k.p.sweeper.wake()
	}
}

// Health implements feed.Sink.
func (k *kind) Health(h part.Health) {
	switch {
	case h.Err != nil && (feed.Refused(h) || h.Failures >= patience):
		k.setErr(h.Err)
	case h.Waiting != "" && !h.Ready:
		k.setErr(errors.New("waiting for " + h.Waiting))
	case h.Ready && h.Err == nil && h.Waiting == "":
		k.setErr(nil)
	}
}

// Load implements feed.Sink.
func (k *kind) Load() feed.Load {
	return &load{kind: k, generation: k.p.kinds.generation.Load(), objects: newStore()}
}

type load struct {
	kind       *kind
	generation uint64
	objects    store
}

func (l *load) Add(o *wire.Object) {
	if live := l.kind.read(o); live != nil {
		l.objects.put(live)
	}
}

func (l *load) Commit(version string) {
	k := l.kind
	k.view.replace(l.objects, version)
	var awaited bool
	k.update(func() { awaited, k.loadedAt = k.loadedAt == 0 && !k.retired, l.generation })
	if awaited {
		k.p.sweeper.wake()
		return
	}
	// Comparing two loads would miss an object that was created and deleted between them.
	k.p.recheckAll()
}
