// Package wire reads the API server's lists and watch streams one object at a
// time, in protobuf or JSON, and finds each object's identity without decoding it.
package wire

import (
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Format is an encoding that the API server speaks.
type Format uint8

// The formats.
const (
	JSON Format = iota
	Protobuf
)

// maxObject is far above what the API server stores, and keeps a corrupt length
// from becoming an allocation.
const maxObject = 64 << 20

// ErrMalformed is wrapped by every error about bytes that make no sense.
var ErrMalformed = errors.New("malformed response")

// FormatOf reads a Content-Type header.
func FormatOf(contentType string) Format {
	if strings.HasPrefix(contentType, "application/vnd.kubernetes.protobuf") {
		return Protobuf
	}
	return JSON
}

// Object is one encoded object. Its slices point into a buffer that is reused
// once the callback that received it returns.
type Object struct {
	Format Format
	Raw    []byte // for protobuf, the bare message without its envelope

	Namespace, Name, UID, ResourceVersion []byte

	meta    span // protobuf only: the whole metadata field, and
	metaLen int  // the length of its payload
	managed span // the bytes to cut to drop managedFields
	// irregular is set if only the real decoder could read the identity.
	irregular bool
}

type span struct{ from, to int }

// Peek finds the identity of an encoded object. Whatever the quick scan is not
// sure of, such as repeated keys or escapes, goes to the real decoder.
func Peek(format Format, raw []byte) (Object, error) {
	o := Object{Format: format, Raw: raw}
	if format == Protobuf && o.peekProtobuf() || format == JSON && o.peekJSON() {
		return o, nil
	}
	var m metav1.PartialObjectMetadata
	if err := Unmarshal(format, raw, &m); err != nil {
		return Object{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return Object{
		Format: format, Raw: raw, irregular: true,
		Namespace: []byte(m.Namespace), Name: []byte(m.Name), UID: []byte(m.UID), ResourceVersion: []byte(m.ResourceVersion),
	}, nil
}

// Trim cuts managedFields out of Raw in place, which is cheaper than decoding
// and dropping them. Only Raw and Format are valid afterwards. In the rare
// object that needed the real decoder they stay, so clear them after decoding too.
func (o *Object) Trim() {
	switch {
	case o.irregular || o.managed.from == o.managed.to:
	case o.Format == JSON:
		o.Raw = append(o.Raw[:o.managed.from], o.Raw[o.managed.to:]...)
	default:
		o.trimProtobuf()
	}
	*o = Object{Format: o.Format, Raw: o.Raw}
}

// Message is a type generated from a protobuf definition.
type Message interface {
	Unmarshal([]byte) error
}

// Unmarshal decodes raw with the decoders that client-go uses. The result does
// not share memory with raw.
func Unmarshal(format Format, raw []byte, into any) error {
	if format == JSON {
		return utiljson.Unmarshal(raw, into)
	}
	message, ok := into.(Message)
	if !ok {
		return fmt.Errorf("%T cannot be decoded from protobuf", into)
	}
	return message.Unmarshal(raw)
}

// Status decodes the body of an error response, if it is a Status.
func Status(format Format, body []byte) (metav1.Status, bool) {
	var status metav1.Status
	if format == Protobuf {
		var ok bool
		body, ok = unwrap(body)
		if !ok {
			return status, false
		}
	}
	err := Unmarshal(format, body, &status)
	return status, err == nil && status.Status == metav1.StatusFailure
}
