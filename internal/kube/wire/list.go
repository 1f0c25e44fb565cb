package wire

import (
	"bytes"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReadList calls visit for each item of a LIST response, and returns the list's
// metadata. It holds one item at a time. A list that is cut short is an
// error, so a partial view is never taken for the whole.
func ReadList(format Format, body io.Reader, visit func(*Object)) (metav1.ListMeta, error) {
	meta, err := ReadPage(format, body, visit)
	if meta.Continue != "" {
		return metav1.ListMeta{}, fmt.Errorf("%w: one page in place of the whole list", ErrMalformed)
	}
	return meta, err
}

// ReadPage is ReadList for a LIST with a limit.
func ReadPage(format Format, body io.Reader, visit func(*Object)) (_ metav1.ListMeta, err error) {
	r := listReader{buffer: buffer{from: body}, format: format, visit: visit}
	defer r.release()
	if format == Protobuf {
		err = r.readProtobuf()
	} else {
		err = r.readJSON()
	}
	switch {
	case err != nil:
		return metav1.ListMeta{}, err
	case r.meta.ResourceVersion == "":
		return metav1.ListMeta{}, fmt.Errorf("%w: a list without a resourceVersion", ErrMalformed)
	}
	// Reading to the end lets an HTTP/1 connection be used again.
	_, _ = io.CopyN(io.Discard, body, blockSize)
	return r.meta, nil
}

type listReader struct {
	buffer
	format Format
	visit  func(*Object)
	meta   metav1.ListMeta
	object Object
}

func (r *listReader) item(raw []byte) (err error) {
	r.object, err = Peek(r.format, raw)
	if err == nil {
		r.visit(&r.object)
	}
	return err
}

func (r *listReader) metadata(raw []byte) error {
	if err := Unmarshal(r.format, raw, &r.meta); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

// header reads the tag and the length of a length-delimited field.
func (r *listReader) header() (protowire.Number, uint64, error) {
	tag, err := r.varint()
	if err != nil {
		return 0, 0, err
	}
	number, kind := protowire.DecodeTag(tag)
	if kind != protowire.BytesType {
		return 0, 0, fmt.Errorf("%w: field %d of a list has wire type %d", ErrMalformed, number, kind)
	}
	length, err := r.varint()
	return number, length, err
}

func (r *listReader) readProtobuf() error {
	prefix, err := r.take(uint64(len(magic)))
	if err != nil {
		return err
	}
	if !bytes.Equal(prefix, magic) {
		return fmt.Errorf("%w: not a Kubernetes protobuf message", ErrMalformed)
	}
	for {
		number, length, err := r.header()
		if err != nil {
			return err
		}
		if number == envelopeRaw {
			return r.readItems(length)
		}
		if _, err := r.take(length); err != nil {
			return err
		}
	}
}

func (r *listReader) readItems(total uint64) error {
	for start := r.read; uint64(r.read-start) < total; {
		number, length, err := r.header()
		if err != nil {
			return err
		}
		value, err := r.take(length)
		switch {
		case err != nil:
		case uint64(r.read-start) > total:
			err = fmt.Errorf("%w: an item runs past the end of its list", ErrMalformed)
		case number == listMetadata:
			err = r.metadata(value)
		case number == listItems:
			err = r.item(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *listReader) readJSON() error {
	nextItem := func() error {
		raw, err := r.value()
		if err != nil {
			return err
		}
		return r.item(raw)
	}
	return r.each('{', '}', func() error {
		quoted, err := r.value()
		if err != nil {
			return err
		}
		key := string(quoted)
		if err := r.expect(':'); err != nil {
			return err
		}
		if next, _ := r.token(); key == `"items"` && next == '[' {
			return r.each('[', ']', nextItem)
		}
		value, err := r.value()
		switch {
		case err != nil:
		case key == `"metadata"`:
			err = r.metadata(value)
		case key == `"items"` && string(value) != "null":
			err = fmt.Errorf("%w: the items of a list are not an array", ErrMalformed)
		}
		return err
	})
}
