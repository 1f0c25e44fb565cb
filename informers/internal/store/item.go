package store

import (
	"context"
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
	object  T // unless packed
	packed  packed
	decoded atomic.Pointer[decoded[T]] // while a packed one is recent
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
	Untyped                   bool
	Packed, KeepManagedFields bool
	Transform                 func(Object) error // user code; optional

	packer packer
	recent recent[T]
}

// secrets are left out of dictionaries, which outlive tenants.
var secrets = schema.GroupKind{Kind: "Secret"}

// Decode returns an object that is not to be stored. No lock may be held.
func (c *Codec[T]) Decode(o *wire.Object) (T, error) {
	if !c.KeepManagedFields {
		o.Trim()
	}
	return c.decode(o.Format, o.Raw, &podspec.Decoder{})
}

func (c *Codec[T]) newObject() Object {
	object, _ := reflect.TypeAssert[Object](reflect.New(c.GoType))
	return object
}

// read turns an encoded object of a bucket into an update. If known is that same
// version, it is reused, which makes a relist cheap and silent. Otherwise the object
// shares what it can with like, which is any item of the bucket, or nil, and with what
// decoder has read before, which must be of this bucket too. soon says that handlers
// are about to ask for the object.
func (c *Codec[T]) read(namespace string, o *wire.Object, known, like *Item[T], decoder *podspec.Decoder, soon bool) update[T] {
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
	var err error
	if c.Packed {
		err = c.pack(it, o, decoder, soon)
	} else {
		it.object, err = c.decode(o.Format, o.Raw, decoder)
	}
	if err != nil {
		u.err = fmt.Errorf("cannot read %s %s/%s: %w", c.GVK.Kind, namespace, u.name, err)
		return u
	}
	if !c.Packed {
		var earlier Object
		if like != nil {
			earlier = like.object
		}
		podspec.Share(it.object, earlier)
		if !c.Untyped { // share the strings
			it.object.SetNamespace(namespace)
			it.object.SetName(u.name)
		}
	}
	u.item = it
	return u
}

func (c *Codec[T]) pack(it *Item[T], o *wire.Object, decoder *podspec.Decoder, soon bool) (err error) {
	if c.GVK.GroupKind() != secrets {
		c.packer.learn(o.Raw)
	}
	it.packed = c.packer.pack(o.Format, o.Raw)
	// Only JSON that does not fit its Go type, or a Transform, can fail later. It
	// must be found now, so that it is reported and not met by some reader.
	decode := func() (T, error) { return c.decode(o.Format, o.Raw, decoder) }
	switch mayFail := o.Format == wire.JSON && !c.Untyped || c.Transform != nil; {
	case mayFail && soon:
		_, err = c.recent.keep(it, decode)
	case mayFail:
		_, err = decode()
	}
	return err
}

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
	if c.Transform != nil {
		err = dispatch.Guard(context.Background(), func(context.Context) error { return c.Transform(object) })
	}
	return typed, err
}

func (c *Codec[T]) unmarshal(format wire.Format, raw []byte, decoder *podspec.Decoder) (Object, error) {
	object := c.newObject()
	if u, ok := object.(*unstructured.Unstructured); ok {
		return object, utiljson.Unmarshal(raw, &u.Object) // UnmarshalJSON insists on a kind
	}
	// A Transform may change the object, which must share nothing until then.
	if format == wire.Protobuf && c.Transform == nil && podspec.In(object) {
		if decoder.Unmarshal(raw, object) {
			return object, nil
		}
		object = c.newObject()
	}
	return object, wire.Unmarshal(format, raw, object)
}

// object returns an item's object. It may run user code, so no lock may be held. again
// says that the object is likely to be asked for again.
func (c *Codec[T]) object(it *Item[T], again bool) (T, error) {
	if it.packed == nil {
		return it.object, nil
	}
	if object, found := it.find(); found {
		return object, nil
	}
	if again {
		return c.recent.keep(it, func() (T, error) { return c.unpack(it) })
	}
	return c.unpack(it)
}

func (c *Codec[T]) unpack(it *Item[T]) (object T, err error) {
	err = c.packer.unpack(it.packed, func(format wire.Format, raw []byte) (err error) {
		object, err = c.decode(format, raw, &podspec.Decoder{})
		return err
	})
	if err != nil {
		err = fmt.Errorf("cannot unpack a %s: %w", c.GVK.Kind, err)
	}
	return object, err
}
