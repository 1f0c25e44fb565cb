package store

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/informers/internal/receive"
	"github.com/tenantry/tenantry/internal/kube/pack"
	"github.com/tenantry/tenantry/internal/kube/podspec"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Object is a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Item is one version of one object. What it says never changes.
type Item[T Object] struct {
	packed  pack.Packed                // nil if no encoding gives the object back, which then stays decoded
	decoded atomic.Pointer[decoded[T]] // while it is in use
	usedIn  atomic.Uint32              // the period of its last use, or zero
	version uint64
	uid     uint64 // a hash
}

// SameObject reports whether two items are versions of one object.
func (it *Item[T]) SameObject(other *Item[T]) bool { return it.uid == other.uid }

// update is news of one object, from a load or an event.
type update[T Object] struct {
	name    string
	version uint64
	deleted bool
	item    *Item[T] // nil if err is set
	err     error    // it cannot be decoded
}

// Codec turns encoded objects into items, and items into objects. Its settings never change.
type Codec[T Object] struct {
	GVK    schema.GroupVersionKind
	GoType reflect.Type // the struct, not the pointer
	// Untyped objects carry their GVK, which the server leaves out of list items.
	Untyped bool
	// Packed bounds the objects that stay decoded, however many are in use.
	Packed            bool
	KeepManagedFields bool
	Transform         func(Object) error // user code; optional

	packer pack.Packer
	usage  usage[T]
}

// secrets are left out of dictionaries, which outlive tenants.
var secrets = schema.GroupKind{Kind: "Secret"}

// Decode returns an object that is not to be stored. No lock may be held.
func (c *Codec[T]) Decode(o *wire.Object) (T, error) {
	if !c.KeepManagedFields {
		o.Trim()
	}
	return c.transformed(o)
}

func (c *Codec[T]) newObject() Object {
	object, _ := reflect.TypeAssert[Object](reflect.New(c.GoType))
	return object
}

// read turns an encoded object of a bucket into an update. If known is that same version, it is
// reused, which makes a relist cheap and silent. soon says that handlers are about to ask for the object.
func (c *Codec[T]) read(namespace string, o *wire.Object, known *Item[T], soon bool) update[T] {
	u := update[T]{name: string(o.Name)}
	u.version, _ = receive.ParseVersion(o.ResourceVersion)
	uid := xxhash.Sum64(o.UID)
	if known != nil && known.version == u.version && known.uid == uid && u.version != 0 {
		u.item = known
		return u
	}
	if !c.KeepManagedFields {
		o.Trim()
	}
	it := &Item[T]{version: u.version, uid: uid}
	if err := c.fill(it, o, soon); err != nil {
		u.err = fmt.Errorf("cannot read %s %s/%s: %w", c.GVK.Kind, namespace, u.name, err)
	} else {
		u.item = it
	}
	return u
}

func (c *Codec[T]) fill(it *Item[T], o *wire.Object, soon bool) error {
	// Only JSON that does not fit its Go type, or a Transform, can fail. That must be
	// found now, so that it is reported and not met by some reader.
	if c.Transform == nil && (o.Format != wire.JSON || c.Untyped) {
		it.packed = c.pack(o.Format, o.Raw)
		return nil
	}
	object, err := c.transformed(o)
	if err != nil {
		return err
	}
	raw, faithful := o.Raw, true
	if c.Transform != nil {
		raw, faithful = c.encode(o.Format, object)
	}
	if !faithful {
		it.decoded.Store(&decoded[T]{object: object})
		return nil
	}
	if it.packed = c.pack(o.Format, raw); soon {
		c.usage.keepBriefly(it, object)
	}
	return nil
}

func (c *Codec[T]) pack(format wire.Format, raw []byte) pack.Packed {
	if c.GVK.GroupKind() != secrets {
		c.packer.Learn(raw)
	}
	return c.packer.Pack(format, raw)
}

// encode reports whether the bytes give the very same object back. A Transform may have set what no encoding holds.
func (c *Codec[T]) encode(format wire.Format, object T) (raw []byte, faithful bool) {
	var err error
	if message, ok := Object(object).(interface{ Marshal() ([]byte, error) }); ok && format == wire.Protobuf {
		raw, err = message.Marshal()
	} else {
		err = dispatch.Guard(context.Background(), func(context.Context) (err error) { // a type may have a MarshalJSON
			raw, err = json.Marshal(object)
			return err
		})
	}
	if err != nil {
		return nil, false
	}
	again, err := c.decode(format, raw, nil)
	return raw, err == nil && reflect.DeepEqual(object, again)
}

func (c *Codec[T]) transformed(o *wire.Object) (T, error) {
	object, err := c.decode(o.Format, o.Raw, nil)
	if err == nil && c.Transform != nil {
		err = dispatch.Guard(context.Background(), func(context.Context) error { return c.Transform(object) })
	}
	return object, err
}

// decode lets the parts of an object share memory, unless decoder is nil.
func (c *Codec[T]) decode(format wire.Format, raw []byte, decoder *podspec.Decoder) (T, error) {
	object, err := c.unmarshal(format, raw, decoder)
	typed, _ := object.(T)
	if err != nil {
		return typed, err
	}
	if c.Untyped {
		object.GetObjectKind().SetGroupVersionKind(c.GVK)
	}
	if !c.KeepManagedFields {
		object.SetManagedFields(nil)
	}
	return typed, nil
}

func (c *Codec[T]) unmarshal(format wire.Format, raw []byte, decoder *podspec.Decoder) (Object, error) {
	object := c.newObject()
	if u, ok := object.(*unstructured.Unstructured); ok {
		return object, utiljson.Unmarshal(raw, &u.Object) // UnmarshalJSON insists on a kind
	}
	if format == wire.Protobuf && decoder != nil && podspec.In(object) {
		if decoder.Unmarshal(raw, object) {
			return object, nil
		}
		object = c.newObject()
	}
	return object, wire.Unmarshal(format, raw, object)
}

// object returns an item's object. No lock may be held.
func (c *Codec[T]) object(it *Item[T], use Use) (T, error) {
	again := use == Read && c.usage.note(it)
	if d := it.decoded.Load(); d != nil {
		if !d.hit.Load() {
			d.hit.Store(true)
		}
		return d.object, nil
	}
	object, err := c.unpack(it, use == Read)
	switch {
	case err != nil || use == Once:
	case again && !c.Packed:
		object, _ = c.usage.hold(it, object)
	default:
		object = c.usage.keepBriefly(it, object)
	}
	return object, err
}

func (c *Codec[T]) unpack(it *Item[T], shares bool) (object T, err error) {
	err = c.packer.Unpack(it.packed, func(format wire.Format, raw []byte) (err error) {
		decode := func(decoder *podspec.Decoder) { object, err = c.decode(format, raw, decoder) }
		if shares {
			c.usage.sharer.with(format, raw, decode)
		} else {
			decode(nil) // it will not stay, and sharing costs time
		}
		return err
	})
	if err != nil {
		err = fmt.Errorf("cannot unpack a %s: %w", c.GVK.Kind, err)
	}
	return object, err
}
