package wire

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers that every Kubernetes type shares.
const (
	envelopeRaw = 2 // runtime.Unknown

	objectMetadata = 1
	listMetadata   = 1
	listItems      = 2

	metaName            = 1
	metaNamespace       = 3
	metaUID             = 5
	metaResourceVersion = 6
	metaManagedFields   = 17

	eventType    = 1
	eventObject  = 2
	extensionRaw = 1
)

var magic = []byte("k8s\x00")

// fields calls visit for each length-delimited field of a message, with the
// extent of the whole field, and reports whether all was well-formed.
func fields(message []byte, visit func(number protowire.Number, value []byte, at span) bool) bool {
	for at := 0; at < len(message); {
		number, kind, n := protowire.ConsumeTag(message[at:])
		if n < 0 {
			return false
		}
		from := at
		at += n
		switch kind {
		case protowire.BytesType:
			var value []byte
			value, n = protowire.ConsumeBytes(message[at:])
			if n >= 0 && !visit(number, value, span{from, at + n}) {
				return false
			}
		case protowire.VarintType, protowire.Fixed32Type, protowire.Fixed64Type:
			n = protowire.ConsumeFieldValue(number, kind, message[at:])
		default:
			return false
		}
		if n < 0 {
			return false
		}
		at += n
	}
	return true
}

// Fields calls visit with the value and the whole of each length-delimited field of a
// message. It reports whether all was well-formed, and visit always returned true.
func Fields(message []byte, visit func(number protowire.Number, value, whole []byte) bool) bool {
	return fields(message, func(number protowire.Number, value []byte, at span) bool {
		return visit(number, value, message[at.from:at.to])
	})
}

// A Run is all the occurrences of one field in a message.
type Run struct {
	Raw   []byte
	Count int
}

// Runs finds the length-delimited fields whose numbers index runs. It reports whether all was
// well-formed, with each field's occurrences side by side, as the generated encoders write them.
func Runs(message []byte, runs []Run) bool {
	var last protowire.Number
	end := 0
	return fields(message, func(number protowire.Number, _ []byte, at span) bool {
		adjacent := number == last && at.from == end
		last, end = number, at.to
		if int(number) >= len(runs) {
			return true
		}
		run := &runs[number]
		if run.Count > 0 && !adjacent {
			return false
		}
		run.Raw = message[at.from-len(run.Raw) : at.to]
		run.Count++
		return true
	})
}

// Split decodes a message, except for the fields with the given numbers, which go to take.
// It reports whether all went well.
func Split(message []byte, into Message, numbers []protowire.Number, take func(number protowire.Number, value []byte) bool) bool {
	done := 0 // a generated decoder adds to what it has, so it can be given a message in pieces
	return fields(message, func(number protowire.Number, value []byte, at span) bool {
		if !slices.Contains(numbers, number) {
			return true
		}
		before := message[done:at.from]
		done = at.to
		return (len(before) == 0 || into.Unmarshal(before) == nil) && take(number, value)
	}) && into.Unmarshal(message[done:]) == nil
}

func field(message []byte, want protowire.Number) (value []byte, ok bool) {
	ok = fields(message, func(number protowire.Number, v []byte, _ span) bool {
		if number == want {
			value = v
		}
		return true
	})
	return value, ok
}

// unwrap takes a message out of its envelope.
func unwrap(data []byte) ([]byte, bool) {
	envelope, ok := bytes.CutPrefix(data, magic)
	if !ok {
		return nil, false
	}
	return field(envelope, envelopeRaw)
}

func (o *Object) peekProtobuf() bool {
	var meta []byte
	ok := fields(o.Raw, func(number protowire.Number, value []byte, at span) bool {
		if number != objectMetadata {
			return true
		}
		repeated := o.meta.to != 0
		meta, o.meta, o.metaLen = value, at, len(value)
		return !repeated
	})
	base := o.meta.to - len(meta)
	return ok && fields(meta, func(number protowire.Number, value []byte, at span) bool {
		switch number {
		case metaName:
			o.Name = value
		case metaNamespace:
			o.Namespace = value
		case metaUID:
			o.UID = value
		case metaResourceVersion:
			o.ResourceVersion = value
		case metaManagedFields:
			if o.managed.to == 0 {
				o.managed.from = base + at.from
			} else if o.managed.to != base+at.from {
				return false
			}
			o.managed.to = base + at.to
		default:
		}
		return true
	})
}

// trimProtobuf writes the metadata field again without managedFields. Its new
// header is never longer than the old, so nothing unread is overwritten.
func (o *Object) trimProtobuf() {
	raw := o.Raw
	out := protowire.AppendTag(raw[:o.meta.from], objectMetadata, protowire.BytesType)
	out = protowire.AppendVarint(out, uint64(o.metaLen-(o.managed.to-o.managed.from)))
	out = append(out, raw[o.meta.to-o.metaLen:o.managed.from]...)
	out = append(out, raw[o.managed.to:]...)
	o.Raw = out
}
