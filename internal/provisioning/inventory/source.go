package inventory

import (
	"context"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

var noSource = plan.Source{Err: errors.New("it does not exist")}

// A source is an object that tenants get copies of. It is watched by name, which is all the right that it needs.
type source struct {
	*stream
	gvk   schema.GroupVersionKind
	state plan.Source // guarded by mu
}

func newSource(c *Config, gvk schema.GroupVersionKind, name types.NamespacedName) *source {
	query := func(ctx context.Context) (feed.Query, error) {
		resource, err := c.Server.Resolve(ctx, gvk)
		if err == nil && !resource.Namespaced {
			err = errors.New("only what lives in a namespace can be copied")
		}
		return feed.Query{
			Source: "provision/" + resource.GroupResource().String() + "/copy-from", Resource: resource, Namespace: name.Namespace, Shared: true,
			Fields: fields.OneTermEqualSelector("metadata.name", name.Name).String(),
		}, err
	}
	return &source{gvk: gvk, stream: newStream(query, func(error) { c.ChangedAll() })}
}

// get fails for a source that can no longer be watched, since its copies no longer follow it.
func (s *source) get(ctx context.Context) plan.Source {
	if err := s.await(ctx, 1, s.gvk.Kind); err != nil {
		return plan.Source{Err: err}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *source) set(state plan.Source) {
	var changed bool
	if s.update(func() { changed, s.state, s.loadedAt = !reflect.DeepEqual(state, s.state), state, 1 }); changed {
		s.turned(nil)
	}
}

func (s *source) decode(raw *wire.Object) plan.Source {
	var obj unstructured.Unstructured
	if err := kjson.Unmarshal(raw.Raw, &obj.Object); err != nil {
		return plan.Source{Err: errors.New("it cannot be decoded")} // the cause could quote a Secret
	}
	obj.SetGroupVersionKind(s.gvk) // the items of a list lack it
	return plan.Source{Content: manifest.Content(&obj)}
}

// Event implements feed.Sink.
func (s *source) Event(deleted bool, raw *wire.Object) {
	if deleted {
		s.set(noSource)
	} else {
		s.set(s.decode(raw))
	}
}

// Load implements feed.Sink.
func (s *source) Load() feed.Load {
	state := noSource
	return feed.LoadOf(func(raw *wire.Object) { state = s.decode(raw) }, func(string) { s.set(state) })
}
