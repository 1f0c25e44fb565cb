package simapi

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// store encodes an object as the server keeps it.
func (k Kind) store(o Object) []byte {
	if k.custom {
		return must(json.Marshal(o))
	}
	if _, loose := o.(runtime.Unstructured); loose {
		typed := k.New()
		o = must(typed, json.Unmarshal(must(json.Marshal(o)), typed))
	}
	return marshal(o)
}

func marshal(o Object) []byte {
	m, _ := o.(message)
	return must(m.Marshal())
}

func (k Kind) load(raw []byte) Object {
	o := k.New()
	if m, ok := o.(message); ok {
		return must(o, m.Unmarshal(raw))
	}
	return must(o, json.Unmarshal(raw, o))
}

// codec writes one kind in the form that a request accepts.
type codec struct {
	kind               Kind
	protobuf, metadata bool
}

func negotiate(k Kind, accept string) codec {
	first, _, _ := strings.Cut(accept, ",")
	c := codec{kind: k, metadata: strings.Contains(first, ";as=PartialObjectMetadata")}
	c.protobuf = strings.HasPrefix(first, runtime.ContentTypeProtobuf) && (!k.custom || c.metadata)
	return c
}

func (c codec) contentType() string {
	if c.protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

func (c codec) gvk() schema.GroupVersionKind {
	if c.metadata {
		return metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
	}
	return c.kind.GVK
}

// item converts a stored object. The usual forms cost nothing.
func (c codec) item(raw []byte) []byte {
	if !c.metadata && c.protobuf != c.kind.custom {
		return raw
	}
	o := c.kind.load(raw)
	if c.metadata {
		partial := &metav1.PartialObjectMetadata{}
		o = must(partial, json.Unmarshal(must(json.Marshal(o)), partial))
	}
	o.GetObjectKind().SetGroupVersionKind(c.gvk())
	if c.protobuf {
		return marshal(o)
	}
	return must(json.Marshal(o))
}

func (c codec) list(version string, records []*record) []byte {
	gvk := c.gvk()
	gvk.Kind += "List"
	if c.protobuf {
		body := appendField(nil, 1, must((&metav1.ListMeta{ResourceVersion: version}).Marshal()))
		for _, r := range records {
			body = appendField(body, 2, c.item(r.raw))
		}
		return envelope(gvk, body)
	}
	// As for a real custom resource, the version follows the items.
	body := fmt.Appendf(nil, `{"apiVersion":%q,"items":[`, gvk.GroupVersion())
	for i, r := range records {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, c.item(r.raw)...)
	}
	return fmt.Appendf(body, `],"kind":%q,"metadata":{"resourceVersion":%q}}`+"\n", gvk.Kind, version)
}

func (c codec) event(kind watch.EventType, raw []byte) []byte {
	return c.frame(kind, c.gvk(), c.item(raw))
}

func (c codec) errorEvent(status *metav1.Status) []byte {
	if c.protobuf {
		return c.frame(watch.Error, status.GroupVersionKind(), must(status.Marshal()))
	}
	return c.frame(watch.Error, status.GroupVersionKind(), must(json.Marshal(status)))
}

func (c codec) frame(kind watch.EventType, gvk schema.GroupVersionKind, object []byte) []byte {
	if !c.protobuf {
		return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", kind, object)
	}
	event := metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: envelope(gvk, object)}}
	body := must(event.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func envelope(gvk schema.GroupVersionKind, raw []byte) []byte {
	unknown := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}, Raw: raw}
	return append([]byte("k8s\x00"), must(unknown.Marshal())...)
}

func appendField(to []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
}
