package informers

import (
	"context"
	"fmt"
	"math"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/podspec"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// item is one version of one object. It never changes.
type item[T Object] struct {
	object  T // unless packed
	packed  packed
	version uint64
	uid     uint64 // a hash
}

// update is news of one object, from a load or an event.
type update[T Object] struct {
	name    string
	version uint64
	deleted bool
	item    *item[T] // nil if err is set
	err     error    // it cannot be decoded
}

// parseVersion reads a resourceVersion. One that is not a number, as an
// aggregated API may send, is hashed: it can then be told from others, but has no order.
func parseVersion[S string | []byte](text S) (version uint64, ordered bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 || version >= math.MaxUint64/10 {
			return xxhash.Sum64String(string(text)), false
		}
		version = version*10 + uint64(digit)
	}
	return version, version != 0
}

// read turns an encoded object of a bucket into an update. If known is that same
// version, it is reused, which makes a relist cheap and silent. Otherwise the object
// shares what it can with like, which is any item of the bucket, or nil, and with what
// decoder has read before, which must be of this bucket too.
func (s *source[T]) read(namespace string, o *wire.Object, known, like *item[T], decoder *podspec.Decoder) update[T] {
	u := update[T]{name: string(o.Name)}
	u.version, _ = parseVersion(o.ResourceVersion)
	uid := xxhash.Sum64(o.UID)
	if known != nil && known.version == u.version && known.uid == uid && u.version != 0 {
		u.item = known
		return u
	}
	if !s.kind.KeepManagedFields {
		o.Trim()
	}
	it := &item[T]{version: u.version, uid: uid}
	if s.kind.Packed {
		it.packed = pack(o.Format, o.Raw)
	}
	// Only JSON that does not fit its Go type, or a Transform, can fail later. It
	// must be found now, so that it is reported and not met by some reader.
	if !s.kind.Packed || o.Format == wire.JSON && !s.kind.untyped || s.kind.Transform != nil {
		object, err := s.decode(o.Format, o.Raw, decoder)
		if err != nil {
			u.err = fmt.Errorf("cannot read %s %s/%s: %w", s.kind.GVK.Kind, namespace, u.name, err)
			return u
		}
		if !s.kind.Packed {
			it.object = object
			var earlier Object
			if like != nil {
				earlier = like.object
			}
			podspec.Share(object, earlier)
			if !s.kind.untyped { // share the strings
				object.SetNamespace(namespace)
				object.SetName(u.name)
			}
		}
	}
	u.item = it
	return u
}

func (s *source[T]) decode(format wire.Format, raw []byte, decoder *podspec.Decoder) (T, error) {
	object, err := s.kind.unmarshal(format, raw, decoder)
	typed, _ := object.(T)
	if err != nil {
		return typed, err
	}
	if s.kind.untyped {
		object.GetObjectKind().SetGroupVersionKind(s.kind.GVK)
	}
	if !s.kind.KeepManagedFields {
		object.SetManagedFields(nil)
	}
	if s.kind.Transform != nil {
		err = dispatch.Guard(context.Background(), func(context.Context) error { return s.kind.Transform(object) })
	}
	return typed, err
}

func (k *kind) unmarshal(format wire.Format, raw []byte, decoder *podspec.Decoder) (Object, error) {
	object := k.newObject()
	if u, ok := object.(*unstructured.Unstructured); ok {
		return object, utiljson.Unmarshal(raw, &u.Object) // UnmarshalJSON insists on a kind
	}
	// A Transform may change the object, which must share nothing until then.
	if format == wire.Protobuf && k.Transform == nil && podspec.In(object) {
		if decoder.Unmarshal(raw, object) {
			return object, nil
		}
		object = k.newObject()
	}
	return object, wire.Unmarshal(format, raw, object)
}

// object returns an item's object. It may run user code, so no lock may be held.
func (s *source[T]) object(it *item[T]) (object T, err error) {
	if it.packed == nil {
		return it.object, nil
	}
	err = it.packed.unpack(func(format wire.Format, raw []byte) (err error) {
		object, err = s.decode(format, raw, &podspec.Decoder{})
		return err
	})
	if err != nil {
		err = fmt.Errorf("cannot unpack a %s: %w", s.kind.GVK.Kind, err)
	}
	return object, err
}

func (s *source[T]) query(namespace string) feed.Query {
	return feed.Query{
		Source: s.name, Resource: s.resource, Namespace: namespace,
		Labels: s.kind.LabelSelector, Fields: s.kind.FieldSelector, Form: s.kind.form,
	}
}
