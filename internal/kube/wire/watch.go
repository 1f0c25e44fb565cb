package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// ErrIdle means that every event has been read for now. ReadWatch may be called again on the same body.
var ErrIdle = errors.New("no event is waiting")

// ReadWatch calls visit for each event of a WATCH response, bookmarks included.
// It returns nil when the server ends the stream, and an error event as an error.
// Between events it returns ErrIdle if idle, which may be nil, says so.
func ReadWatch(format Format, body io.Reader, idle func() bool, visit func(watch.EventType, *Object)) error {
	b := &buffer{from: body}
	defer b.release()
	object := new(Object)
	for {
		*object = Object{} // it points into the block that await gives back
		if len(b.data) == 0 && b.err == nil && idle != nil && idle() {
			return ErrIdle
		}
		if err := b.await(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if format == JSON {
			b.consume(skipSpace(b.data, 0))
			if len(b.data) == 0 {
				continue
			}
		}
		if err := readEvent(format, b, object, visit); err != nil {
			return err
		}
	}
}

func readEvent(format Format, b *buffer, object *Object, visit func(watch.EventType, *Object)) error {
	next := nextJSONEvent
	if format == Protobuf {
		next = nextProtobufEvent
	}
	name, raw, err := next(b)
	if err != nil {
		return err
	}
	for _, kind := range [...]watch.EventType{watch.Modified, watch.Added, watch.Deleted, watch.Bookmark} {
		if string(name) == string(kind) {
			*object, err = Peek(format, raw)
			if err == nil {
				visit(kind, object)
			}
			return err
		}
	}
	var status metav1.Status
	if string(name) != string(watch.Error) || Unmarshal(format, raw, &status) != nil {
		return fmt.Errorf("%w: an event of type %q", ErrMalformed, name)
	}
	return &apierrors.StatusError{ErrStatus: status}
}

func nextProtobufEvent(b *buffer) (name, raw []byte, err error) {
	length, err := b.take(4)
	if err != nil {
		return nil, nil, err
	}
	frame, err := b.take(uint64(binary.BigEndian.Uint32(length)))
	if err != nil {
		return nil, nil, err
	}
	name, _ = field(frame, eventType)
	extension, _ := field(frame, eventObject)
	enveloped, _ := field(extension, extensionRaw)
	raw, ok := unwrap(enveloped)
	if !ok {
		return nil, nil, fmt.Errorf("%w: an event without an object", ErrMalformed)
	}
	return name, raw, nil
}

func nextJSONEvent(b *buffer) (name, raw []byte, err error) {
	frame, err := b.value()
	if err != nil {
		return nil, nil, err
	}
	ok := members(frame, func(key, value []byte, _ int, _ span) bool {
		switch string(key) {
		case "type":
			name, _ = plain(value)
		case "object":
			raw = value
		}
		return true
	})
	if !ok || raw == nil {
		return nil, nil, fmt.Errorf("%w: an event without an object", ErrMalformed)
	}
	return name, raw, nil
}
