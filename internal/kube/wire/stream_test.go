package wire

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	restwatch "k8s.io/client-go/rest/watch"
)

func serializers(format Format) (runtime.SerializerInfo, runtime.Encoder) {
	mediaType := map[Format]string{JSON: runtime.ContentTypeJSON, Protobuf: runtime.ContentTypeProtobuf}[format]
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	return info, scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion)
}

func serialize(t testing.TB, format Format, object runtime.Object) []byte {
	_, encoder := serializers(format)
	body, err := runtime.Encode(encoder, object)
	require.NoError(t, err)
	return body
}

// serializeEvents also returns where each event ends.
func serializeEvents(t testing.TB, format Format, events ...watch.Event) (body []byte, ends []int) {
	info, encoder := serializers(format)
	var out bytes.Buffer
	frames := streaming.NewEncoder(info.StreamSerializer.NewFrameWriter(&out), info.StreamSerializer.Serializer)
	for _, event := range events {
		require.NoError(t, restwatch.NewEncoder(frames, encoder).Encode(&event))
		ends = append(ends, out.Len())
	}
	return out.Bytes(), ends
}

// chunked gives its data in pieces of the given sizes, in turn, and the last with io.EOF.
type chunked struct {
	data, sizes []byte
	turn        int
}

func (c *chunked) Read(p []byte) (int, error) {
	c.turn++
	if len(c.sizes) > 0 {
		size := int(c.sizes[c.turn%len(c.sizes)])
		p = p[:min(len(p), 1+size*size)]
	}
	n := copy(p, c.data)
	c.data = c.data[n:]
	if len(c.data) == 0 {
		return n, io.EOF
	}
	return n, nil
}

// objects makes one for each size. The largest need more than one block.
func objects(text string, sizes []byte) (items []corev1.ConfigMap) {
	for i, size := range sizes[:min(len(sizes), 6)] {
		items = append(items, *configMap(strconv.Itoa(i), strings.ToValidUTF8(text, "?")+strings.Repeat("x", 2*int(size)*int(size))))
	}
	return items
}

// consume does what a cache does with an object, including writing to its bytes.
func consume(t *testing.T, o *Object, want corev1.ConfigMap) {
	require.Equal(t, decoded(want.ObjectMeta), peeked(o))
	o.Trim()
	var got corev1.ConfigMap
	require.NoError(t, Unmarshal(o.Format, o.Raw, &got))
	want.TypeMeta, want.ManagedFields = got.TypeMeta, nil
	require.Equal(t, want, got)
}

func formatOf(protobuf bool) Format {
	if protobuf {
		return Protobuf
	}
	return JSON
}

func addStreamSeeds(f *testing.F) {
	for _, protobuf := range []bool{false, true} {
		f.Add(protobuf, "", []byte{}, []byte{}, uint32(0))
		f.Add(protobuf, `\"}]\\`, []byte{0, 1, 2}, []byte{0}, uint32(700))
		f.Add(protobuf, "é", []byte{100, 255, 0, 128, 127}, []byte{3, 255, 40}, uint32(40000))
		f.Add(protobuf, "", []byte{90, 90, 90, 90}, []byte{}, uint32(blockSize))
	}
}

func checkList(t *testing.T, format Format, items []corev1.ConfigMap, chunks []byte, cuts ...uint32) {
	body := serialize(t, format, &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "77"}, Items: items})
	read := func(body []byte) (seen int, resourceVersion string, err error) {
		var meta metav1.ListMeta
		meta, err = ReadList(format, &chunked{data: body, sizes: chunks}, func(o *Object) {
			consume(t, o, items[seen])
			seen++
		})
		resourceVersion = meta.ResourceVersion
		return seen, resourceVersion, err
	}
	seen, resourceVersion, err := read(body)
	require.NoError(t, err)
	require.Equal(t, "77", resourceVersion)
	require.Len(t, items, seen)
	// After the list itself come a newline, or two empty fields of the envelope.
	length := len(body) - map[Format]int{JSON: 1, Protobuf: 4}[format]
	for _, cut := range cuts {
		_, _, err := read(body[:cut%uint32(length)])
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
}

func FuzzReadList(f *testing.F) {
	addStreamSeeds(f)
	f.Fuzz(func(t *testing.T, protobuf bool, text string, sizes, chunks []byte, cut uint32) {
		checkList(t, formatOf(protobuf), objects(text, sizes), chunks, cut)
	})
}

func TestListCutAtAnyByteIsAnError(t *testing.T) {
	cuts := make([]uint32, 1200)
	for i := range cuts {
		cuts[i] = uint32(i)
	}
	for _, format := range []Format{JSON, Protobuf} {
		checkList(t, format, objects("", []byte{0, 1}), []byte{5}, cuts...)
	}
}

func FuzzReadWatch(f *testing.F) {
	addStreamSeeds(f)
	kinds := []watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark}
	f.Fuzz(func(t *testing.T, protobuf bool, text string, sizes, chunks []byte, cut uint32) {
		format, items := formatOf(protobuf), objects(text, sizes)
		var events []watch.Event
		for i := range items {
			events = append(events, watch.Event{Type: kinds[i%len(kinds)], Object: &items[i]})
		}
		body, ends := serializeEvents(t, format, events...)
		for _, length := range []int{len(body), int(cut % uint32(len(body)+1))} {
			seen := 0
			err := ReadWatch(format, &chunked{data: body[:length], sizes: chunks}, nil, func(kind watch.EventType, o *Object) {
				require.Equal(t, events[seen].Type, kind)
				consume(t, o, items[seen])
				seen++
			})
			whole, clean := 0, length == 0
			for _, end := range ends {
				lacksNewline := format == JSON && length == end-1
				if end <= length || lacksNewline {
					whole, clean = whole+1, end == length || lacksNewline
				}
			}
			require.Equal(t, whole, seen)
			if clean {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			}
		}
	})
}

func FuzzGarbageEndsInACleanError(f *testing.F) {
	for _, format := range []Format{JSON, Protobuf} {
		events, _ := serializeEvents(f, format, watch.Event{Type: watch.Added, Object: configMap("a", "")})
		f.Add(format == Protobuf, events)
		f.Add(format == Protobuf, serialize(f, format, &corev1.ConfigMapList{Items: objects("", []byte{0})}))
	}
	f.Add(true, []byte("k8s\x00\x12\x0b\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, protobuf bool, body []byte) {
		_, listErr := ReadList(formatOf(protobuf), bytes.NewReader(body), (*Object).Trim)
		watchErr := ReadWatch(formatOf(protobuf), bytes.NewReader(body), nil, func(_ watch.EventType, o *Object) { o.Trim() })
		for _, err := range []error{listErr, watchErr} {
			_, status := errors.AsType[*apierrors.StatusError](err)
			require.True(t, err == nil || status || errors.Is(err, ErrMalformed) || errors.Is(err, io.ErrUnexpectedEOF), "%v", err)
		}
	})
}

func TestWhatIsNotAWholeListIsRefused(t *testing.T) {
	meta := message(listMetadata, message(2, []byte("1")))
	overrun := message(envelopeRaw, meta, []byte{0x12, 0x02})
	for name, body := range map[string]string{
		"one page":           `{"metadata":{"resourceVersion":"1","continue":"more"},"items":[]}`,
		"no resourceVersion": `{"metadata":{},"items":[]}`,
		"no array":           `{"metadata":{"resourceVersion":"1"},"items":{}}`,
		"a proxy's page":     `<html>`,
		"an overrun":         string(magic) + string(overrun) + "\x1a\x00",
	} {
		_, err := ReadList(formatOf(strings.HasPrefix(body, "k8s")), strings.NewReader(body), func(*Object) {})
		assert.ErrorIs(t, err, ErrMalformed, name)
	}
}

func TestServerErrorsKeepTheirMeaning(t *testing.T) {
	expired, ignore := apierrors.NewResourceExpired("too old").Status(), func(watch.EventType, *Object) {}
	for _, format := range []Format{JSON, Protobuf} {
		body, _ := serializeEvents(t, format, watch.Event{Type: watch.Error, Object: &expired})
		assert.True(t, apierrors.IsResourceExpired(ReadWatch(format, bytes.NewReader(body), nil, ignore)))
		status, ok := Status(format, serialize(t, format, &expired))
		assert.True(t, ok)
		assert.Equal(t, expired.Reason, status.Reason)
		assert.ErrorIs(t, ReadWatch(format, iotest.ErrReader(io.ErrClosedPipe), nil, ignore), io.ErrClosedPipe)
	}
}
