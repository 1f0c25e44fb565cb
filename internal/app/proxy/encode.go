package proxy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/munnerz/goautoneg"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenantry/tenantry/internal/app/proxy/merge"
	"github.com/tenantry/tenantry/internal/kube/feed"
)

// magic begins each message in Kubernetes' protobuf.
const magic = "k8s\x00"

// An encoder puts a source's bytes into lists and events, without decoding them. Marshalling plain metadata cannot fail.
type encoder struct {
	source   *merge.Source
	form     feed.Form
	protobuf bool
	kind     metav1.TypeMeta // of one object
}

// negotiate picks the first of the client's encodings in which the server gives the resource.
func negotiate(r *http.Request, gvk schema.GroupVersionKind) (encoder, error) {
	whole, ours := metav1.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}, metav1.SchemeGroupVersion.String()
	partial, table := metav1.TypeMeta{APIVersion: ours, Kind: "PartialObjectMetadata"}, metav1.TypeMeta{APIVersion: ours, Kind: "Table"}
	for _, accept := range goautoneg.ParseAccept(cmp.Or(r.Header.Get("Accept"), "*/*")) {
		media, as := accept.Type+"/"+accept.SubType, accept.Params["as"]
		isJSON, isProtobuf := media == runtime.ContentTypeJSON || accept.SubType == "*", media == runtime.ContentTypeProtobuf
		switch {
		case as == "" && isJSON:
			return encoder{form: feed.JSON, kind: whole}, nil
		case as == "" && isProtobuf && scheme.Scheme.Recognizes(gvk):
			return encoder{form: feed.Protobuf, kind: whole, protobuf: true}, nil
		case accept.Params["g"]+"/"+accept.Params["v"] != ours:
		case strings.HasPrefix(as, partial.Kind) && isJSON:
			return encoder{form: feed.MetadataJSON, kind: partial}, nil
		case strings.HasPrefix(as, partial.Kind) && isProtobuf:
			return encoder{form: feed.Metadata, kind: partial, protobuf: true}, nil
		case as == table.Kind && isJSON && r.URL.Query().Get("includeObject") == string(metav1.IncludeObject):
			return encoder{form: feed.TableOfObjects, kind: table}, nil
		case as == table.Kind && isJSON:
			return encoder{form: feed.Table, kind: table}, nil
		}
	}
	return encoder{}, refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "across namespaces the proxy answers in JSON, or in protobuf for built-in kinds")
}

func (e encoder) contentType() string {
	if e.protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

// each reports a failure to unpack through the output, which then ends the response short.
func (e encoder) each(out *output, o *merge.Object, use func([]byte)) {
	if out.err == nil {
		err := e.source.Bytes(o, func(raw []byte) error { use(raw); return nil })
		out.err = cmp.Or(out.err, err)
	}
}

func (e encoder) writeList(out *output, meta metav1.ListMeta, objects []*merge.Object) {
	out.Header().Set("Content-Type", e.contentType())
	if !e.protobuf {
		out.write(e.openJSONList(meta))
		for i, o := range objects {
			e.each(out, o, func(raw []byte) { out.write([]byte(",")[:min(i, 1)], raw) })
		}
		out.write([]byte("]}\n"))
		return
	}
	metadata, _ := meta.Marshal()
	size := len(field(1, len(metadata))) + len(metadata)
	for _, o := range objects {
		size += len(field(2, o.Size())) + o.Size()
	}
	out.write(envelope(e.kind.APIVersion, e.kind.Kind+"List", size), field(1, len(metadata)), metadata)
	for _, o := range objects {
		e.each(out, o, func(raw []byte) { out.write(field(2, len(raw)), raw) })
	}
}

func (e encoder) openJSONList(meta metav1.ListMeta) []byte {
	metadata, _ := json.Marshal(meta)
	if !e.form.IsTable() {
		return fmt.Appendf(nil, `{"kind":"%sList","apiVersion":%q,"metadata":%s,"items":[`, e.kind.Kind, e.kind.APIVersion, metadata)
	}
	columns, _ := json.Marshal(e.source.Columns())
	return fmt.Appendf(nil, `{"kind":"Table","apiVersion":%q,"metadata":%s,"columnDefinitions":%s,"rows":[`, e.kind.APIVersion, metadata, columns)
}

// field begins a protobuf field of that many bytes.
func field(number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(size))
}

// envelope begins a runtime.Unknown, up to the message in it.
func envelope(apiVersion, kind string, size int) []byte {
	name, _ := (&runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}).Marshal()
	return bytes.Join([][]byte{[]byte(magic), field(1, len(name)), name, field(2, size)}, nil)
}

func (e encoder) beginWatch(out *output) {
	if out.Header().Set("Content-Type", e.contentType()); e.protobuf {
		out.Header().Set("Content-Type", e.contentType()+";stream=watch")
	}
}

func (e encoder) writeChange(out *output, change merge.Change) {
	e.each(out, change.Object, func(raw []byte) {
		switch {
		case e.form.IsTable():
			raw = append(append(e.openJSONList(metav1.ListMeta{ResourceVersion: strconv.FormatUint(change.Version, 10)}), raw...), "]}"...)
		case !e.protobuf && bytes.HasPrefix(raw, []byte(`{"metadata"`)): // as in a list, without its kind
			raw = append(fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,`, e.kind.Kind, e.kind.APIVersion), raw[1:]...)
		}
		e.writeEvent(out, change.Type, e.kind, raw)
	})
}

func (e encoder) writeBookmark(out *output, version uint64, endsInitial bool) {
	bookmark := &metav1.PartialObjectMetadata{TypeMeta: e.kind, ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.FormatUint(version, 10)}}
	if endsInitial {
		bookmark.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	e.writeEvent(out, watch.Bookmark, e.kind, e.marshal(bookmark))
}

func (e encoder) writeError(out *output, err error) {
	status := statusOf(err)
	e.writeEvent(out, watch.Error, status.TypeMeta, e.marshal(&status))
}

func (e encoder) marshal(message interface{ Marshal() ([]byte, error) }) (raw []byte) {
	if e.protobuf {
		raw, _ = message.Marshal()
	} else {
		raw, _ = json.Marshal(message)
	}
	return raw
}

func (e encoder) writeEvent(out *output, event watch.EventType, kind metav1.TypeMeta, raw []byte) {
	if !e.protobuf {
		out.write([]byte(`{"type":"`+event+`","object":`), bytes.TrimSpace(raw), []byte("}\n"))
		return
	}
	object := append(envelope(kind.APIVersion, kind.Kind, len(raw)), raw...)
	frame, _ := (&metav1.WatchEvent{Type: string(event), Object: runtime.RawExtension{Raw: object}}).Marshal()
	out.write(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame)
}
