package provision

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

var errNoSource = errors.New("it does not exist")

type originalKey struct {
	kind schema.GroupKind
	name types.NamespacedName
}

// An original is an object that tenants get copies of. It is watched by name, which is all
// the right that it needs, and once for all tenants.
type original struct {
	p    *provisioner
	gvk  schema.GroupVersionKind
	name types.NamespacedName

	known chan struct{} // closed once content or err is set

	mu      sync.Mutex     // guards all below
	told    bool           // known is closed, or about to be
	missed  bool           // a call has given up waiting for that
	content map[string]any // replaced, never changed; nil if there is none
	err     error          // why it cannot be read
}

func newOriginals(p *provisioner) map[originalKey]*original {
	all := map[originalKey]*original{}
	for _, t := range p.install.Templates {
		if t.CopyFrom.Name != "" {
			all[originalKey{t.GVK.GroupKind(), t.CopyFrom}] = &original{p: p, gvk: t.GVK, name: t.CopyFrom, known: make(chan struct{})}
		}
	}
	return all
}

func (o *original) query(ctx context.Context) (feed.Query, error) {
	resource, err := o.p.feeds.Client.Resolve(ctx, o.gvk)
	if err == nil && !resource.Namespaced {
		err = errors.New("only what lives in a namespace can be copied")
	}
	return feed.Query{
		Source: sourceName(resource) + "/copy-from", Resource: resource, Namespace: o.name.Namespace, Shared: true,
		Fields: fields.OneTermEqualSelector("metadata.name", o.name.Name).String(),
	}, err
}

func (o *original) run(ctx context.Context) {
	for failures := 1; ; failures++ {
		query, err := o.query(ctx)
		if err == nil {
			o.p.feeds.New(query, o).Run(ctx)
			return
		}
		if notServed(err) || failures >= patience {
			o.set(nil, err)
		}
		if !dispatch.Sleep(ctx, dispatch.Backoff(failures)) {
			return
		}
	}
}

// set has the tenants planned again, if anything that they copy or report has changed.
func (o *original) set(content map[string]any, err error) {
	o.mu.Lock()
	first := !o.told
	o.told = true
	changed := !reflect.DeepEqual(content, o.content) || (err == nil) != (o.err == nil)
	due := changed && !first || o.missed
	o.content, o.err, o.missed = content, err, false
	o.mu.Unlock()
	if first {
		close(o.known)
	}
	if due {
		o.p.recheckAll()
	}
}

func (o *original) get(ctx context.Context) (map[string]any, error) {
	select {
	case <-o.known:
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	err := o.err
	if !o.told {
		o.missed, err = true, context.Cause(ctx)
	} else if err == nil && o.content == nil {
		err = errNoSource
	}
	if err != nil {
		return nil, fmt.Errorf("cannot copy its source %s: %w", o.name, err)
	}
	return o.content, nil
}

func (o *original) decode(raw *wire.Object) (map[string]any, error) {
	var obj unstructured.Unstructured
	if err := kjson.Unmarshal(raw.Raw, &obj.Object); err != nil {
		return nil, errors.New("it cannot be decoded") // the cause could quote a Secret
	}
	obj.SetGroupVersionKind(o.gvk) // the items of a list lack it
	return manifest.Content(&obj), nil
}

// Event implements feed.Sink.
func (o *original) Event(deleted bool, raw *wire.Object) {
	if deleted {
		o.set(nil, nil)
	} else {
		o.set(o.decode(raw))
	}
}

// Health implements feed.Sink. Copies do not follow a source that can no longer be watched, so their tenants say so.
func (o *original) Health(h part.Health) {
	o.mu.Lock()
	content, failed := o.content, o.err != nil
	o.mu.Unlock()
	switch {
	case h.Err != nil && (feed.Refused(h) || h.Failures >= patience):
		o.set(content, h.Err)
	case failed && h.Ready && h.Err == nil && h.Waiting == "":
		o.set(content, nil)
	}
}

// Load implements feed.Sink.
func (o *original) Load() feed.Load { return &originalLoad{of: o} }

type originalLoad struct {
	of      *original
	content map[string]any
	err     error
}

func (l *originalLoad) Add(raw *wire.Object) { l.content, l.err = l.of.decode(raw) }
func (l *originalLoad) Commit(string)        { l.of.set(l.content, l.err) }

// catalog is the plan.Catalog of one call, whose context bounds the wait for a source.
type catalog struct {
	ctx context.Context
	p   *provisioner
}

// Namespaced gives a kind that is not resolved yet the benefit of the doubt. Nothing is planned for it.
func (c catalog) Namespaced(gk schema.GroupKind) bool {
	for _, k := range c.p.kinds.all() {
		if resource, resolved := k.located(); resolved && k.key.Kind == gk {
			return resource.Namespaced
		}
	}
	return !manifest.ClusterScoped(gk)
}

func (c catalog) Source(gk schema.GroupKind, name types.NamespacedName) (map[string]any, error) {
	return c.p.originals[originalKey{gk, name}].get(c.ctx)
}
