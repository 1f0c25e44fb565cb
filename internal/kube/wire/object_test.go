package wire

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

type identity struct{ namespace, name, uid, resourceVersion string }

func peeked(o *Object) identity {
	return identity{string(o.Namespace), string(o.Name), string(o.UID), string(o.ResourceVersion)}
}

func decoded(m metav1.ObjectMeta) identity {
	return identity{m.Namespace, m.Name, string(m.UID), m.ResourceVersion}
}

// configMap has decoys of its own identity, and managedFields long enough that
// cutting them shortens the length prefix of its metadata.
func configMap(name, data string) *corev1.ConfigMap {
	fields := &metav1.FieldsV1{}
	if err := fields.UnmarshalJSON([]byte(`{"f:data":{"f:` + strings.Repeat("k", 130) + `":{}}}`)); err != nil {
		panic(err)
	}
	return &corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "team", Name: name, UID: types.UID("uid-" + name), ResourceVersion: "42", Generation: 3,
			Labels:        map[string]string{"namespace": "other"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "one", FieldsV1: fields}, {Manager: "two"}},
		},
		Data: map[string]string{"metadata": `{"namespace":"other"}]\`, "data": data},
	}
}

func message(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func encode(t testing.TB, format Format, c *corev1.ConfigMap) []byte {
	raw, err := c.Marshal()
	if format == JSON {
		raw, err = utiljson.Marshal(c)
	}
	require.NoError(t, err)
	return raw
}

// peekAndTrim compares Peek with the real decoder. It returns the trimmed bytes,
// if both accept the input. Peek may accept more, since it checks only what it reads.
func peekAndTrim(t *testing.T, format Format, raw []byte) (trimmed []byte, irregular, ok bool) {
	o, err := Peek(format, bytes.Clone(raw))
	var want metav1.PartialObjectMetadata
	valid := Unmarshal(format, raw, &want) == nil
	if err != nil {
		require.ErrorIs(t, err, ErrMalformed)
		require.False(t, valid, "Peek refused what the decoder accepts")
		return nil, false, false
	}
	got, irregular := peeked(&o), o.irregular
	o.Trim()
	if valid {
		require.Equal(t, decoded(want.ObjectMeta), got)
	}
	return o.Raw, irregular, valid
}

func FuzzPeekProtobuf(f *testing.F) {
	whole, name, managed := encode(f, Protobuf, configMap("a", "x")), message(metaName, []byte("a")), message(metaManagedFields)
	for _, seed := range [][]byte{
		nil, whole, whole[:len(whole)/2],
		slices.Concat(message(1, name), message(1, message(metaNamespace, []byte("merged")))),
		message(1, name, message(metaName, []byte("last"))),
		message(1, managed, name, managed),
		slices.Concat(message(2), message(1, managed, managed, name), message(2)),
		{0x8a, 0x00, 0x83, 0x00, 0x8a, 0x01, 0x00}, // padded varints
		{0x4b, 0x0a, 0x00, 0x4c},                   // metadata inside a group
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		trimmed, irregular, ok := peekAndTrim(t, Protobuf, raw)
		var want, got corev1.ConfigMap
		if !ok || want.Unmarshal(raw) != nil {
			return
		}
		require.NoError(t, got.Unmarshal(trimmed))
		if !irregular {
			want.ManagedFields = nil
		}
		require.Equal(t, want, got)
	})
}

func FuzzPeekJSON(f *testing.F) {
	f.Add(encode(f, JSON, configMap("a", "x")))
	for _, seed := range []string{
		``, `null`, `{}`, `{"metadata":null}`, `{"metadata":{"name":"a"`, `{"metadata":{"name":null,"uid":7}}`,
		`{"metadata":{"name":"\u0061","n\u0061mespace":"é"}}`,
		`{"Metadata":{"name":"a"},"metadata":{"Name":"b"}}`,
		`{"metadata":{"name":"a"},"metadata":{"namespace":"b"}}`,
		`{"spec":{"metadata":{"name":"\\"}},"metadata":{"name":"a","name":"b"}}`,
		`{"metadata":{"managedFields":[]}}`,
		`{"metadata":{"managedFields":[{}],"name":"a","managedFields":null}}`,
		` { "metadata" : { "managedFields" : [ ] , "name" : "a" } , "n" : 1 } `,
		"{\"metadata\":{\"name\":\"a\" ,\n\"managedFields\":null\t}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		trimmed, irregular, ok := peekAndTrim(t, JSON, raw)
		var want, got map[string]any
		if !ok || utiljson.Unmarshal(raw, &want) != nil {
			return
		}
		require.NoError(t, utiljson.Unmarshal(trimmed, &got))
		if meta, _ := want["metadata"].(map[string]any); !irregular {
			delete(meta, "managedFields")
		}
		require.Equal(t, want, got)
	})
}

func TestPeekingAtAnOrdinaryObjectDecodesNothing(t *testing.T) {
	for _, format := range []Format{JSON, Protobuf} {
		raw := encode(t, format, configMap("a", "é"))
		assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = Peek(format, raw) }))
	}
}
