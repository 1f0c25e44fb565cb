package provision

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/feed"
	"github.com/tenantry/tenantry/internal/kube"
	"github.com/tenantry/tenantry/internal/manifest"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/internal/wire"
)

// patience is how many faults in a row tenants sit out before they report one. Reporting
// the first would turn every condition False at a restart that meets one unlucky request.
const patience = 3

// A kind is the view of our objects of one kind, in the shards that this process owns.
// Only the server adds to it, never the reply to a write, so it may lag but cannot invent.
type kind struct {
	p         *provisioner
	gvk       schema.GroupVersionKind
	templates []manifest.Template // none if the kind is retired: in the record, but not in the config
	stop      context.CancelFunc  // of a retired kind

	mu       sync.Mutex // guards the fields below
	resource kube.Resource
	feed     *feed.Feed
	objects  store
	loadedAt uint64 // the provisioner's generation when the last load began; 0 before the first
	err      error  // why the view is not being kept up
	changed  chan struct{}
}

func (p *provisioner) newKind(gvk schema.GroupVersionKind) *kind {
	return &kind{p: p, gvk: gvk, objects: newStore(), changed: make(chan struct{})}
}

func (k *kind) retired() bool { return len(k.templates) == 0 }

func (k *kind) template(tenant, name string) (manifest.Template, bool) {
	for _, t := range k.templates {
		if manifest.Expand(t.Name, tenant) == name {
			return t, true
		}
	}
	return manifest.Template{}, false
}

// notServed reports whether err says that a kind does not exist, and so has no objects.
func notServed(err error) bool {
	return meta.IsNoMatchError(err) || kube.Code(err) == http.StatusNotFound
}

// run waits for the server to know the kind, and then follows it until ctx ends.
func (k *kind) run(ctx context.Context) {
	h := k.p.host
	for failures := 1; ; failures++ {
		resource, err := h.Client.Resolve(ctx, k.gvk)
		if err == nil {
			f := h.Feeds.New(k.query(resource, feed.JSON), k)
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

func (k *kind) query(resource kube.Resource, form feed.Form) feed.Query {
	return feed.Query{
		Source: "provision/" + resource.GroupResource().String(), Resource: resource,
		Labels: manifest.OwnerLabel + "=" + k.p.host.Name, Form: form,
	}
}

// update changes the view's state and wakes those who wait for it.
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
		k.p.log.Error(err, "cannot follow a provisioned kind; retrying", "kind", k.gvk.Kind, "apiVersion", k.gvk.GroupVersion().String())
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

func (k *kind) located() kube.Resource {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.resource
}

// of returns a tenant's objects by name.
func (k *kind) of(tenant string) map[string]summary {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.objects.of(tenant)
}

// tenants returns the namespaces that have an object which could be deleted.
func (k *kind) tenants() []string {
	if manifest.HoldsData(k.gvk.GroupKind()) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.objects.tenants()
}

// forget drops an object that we deleted, so that it is not deleted again while the watch lags.
func (k *kind) forget(tenant, name string, uid types.UID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.objects.byTenant[tenant][name].uid == uid {
		k.objects.remove(tenant, name)
	}
}

func (k *kind) forgetTenant(tenant string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name := range k.objects.byTenant[tenant] {
		k.objects.remove(tenant, name)
	}
}

// read summarizes an object of an owned shard. Those of other shards are not decoded, if the namespace shows.
func (k *kind) read(o *wire.Object) (s summary, owned bool) {
	if len(o.Namespace) > 0 && !k.p.host.Owns(string(o.Namespace)) {
		return summary{}, false
	}
	var live unstructured.Unstructured
	if err := kjson.Unmarshal(o.Raw, &live.Object); err != nil {
		k.p.log.Error(err, "skipping an object that cannot be decoded", "kind", k.gvk.Kind, "namespace", string(o.Namespace), "name", string(o.Name))
		return summary{}, false
	}
	s = k.summarize(&live)
	return s, s.tenant != "" && k.p.host.Owns(s.tenant)
}

// Event implements feed.Sink. Losing the owner label also arrives as a delete.
func (k *kind) Event(deleted bool, o *wire.Object) {
	s, owned := k.read(o)
	namespace, name := string(o.Namespace), string(o.Name)
	k.mu.Lock()
	previous := k.objects.remove(namespace, name)
	if owned && s.ours && !deleted {
		k.objects.put(namespace, name, s)
	}
	k.mu.Unlock()

	if previous != "" && previous != s.tenant {
		k.p.noticed(previous, summary{})
	}
	if owned {
		s.intact = s.intact && !deleted
		k.p.noticed(s.tenant, s)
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
	return &load{kind: k, generation: k.p.generation.Load(), objects: newStore()}
}

type load struct {
	kind       *kind
	generation uint64
	objects    store
}

func (l *load) Add(o *wire.Object) {
	if s, owned := l.kind.read(o); owned && s.ours {
		l.objects.put(string(o.Namespace), string(o.Name), s)
	}
}

func (l *load) Commit(string) {
	k := l.kind
	var awaited bool
	k.update(func() { awaited, k.objects, k.loadedAt = k.loadedAt == 0 && !k.retired(), l.objects, l.generation })
	if awaited {
		k.p.sweeper.wake()
		return
	}
	// Comparing two loads would miss an object that was created and deleted between them.
	k.p.recheckAll()
}
