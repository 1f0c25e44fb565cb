// Package alike stores JSON texts that differ little, such as one manifest's object in each of many
// namespaces, in the space of their differences. A general compressor cannot refer to a text of that size.
package alike

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
)

// A Text is a model, with some of its pieces replaced.
type Text struct {
	model *model // nil if edits is the text itself
	edits []byte // the number of pieces to keep, and the length and bytes of the next; repeated
}

// A model is the first text of its shape, in pieces that end at each quote and backslash.
type model struct {
	text []byte
	ends []int32
}

// mark stands for a text's own namespace. JSON has no such byte.
var mark = []byte{0}

// Whole keeps text as it is.
func Whole(text []byte) Text { return Text{edits: text} }

// IsZero reports whether t holds no text.
func (t Text) IsZero() bool { return t.model == nil && t.edits == nil }

// Bytes returns the text, given the namespace that Pack was. The caller must not change it.
func (t Text) Bytes(namespace string) []byte {
	if t.model == nil {
		return t.edits
	}
	text, piece := make([]byte, 0, len(t.model.text)+len(t.edits)), 0
	for edits := t.edits; len(edits) > 0; piece++ {
		keep, n := binary.Uvarint(edits)
		size, m := binary.Uvarint(edits[n:])
		text = append(text, t.model.text[t.model.start(piece):t.model.start(piece+int(keep))]...)
		text = append(text, edits[n+m:][:size]...)
		piece, edits = piece+int(keep), edits[n+m+int(size):]
	}
	return bytes.ReplaceAll(append(text, t.model.text[t.model.start(piece):]...), mark, []byte(namespace))
}

func (m *model) start(piece int) int32 {
	if piece == 0 {
		return 0
	}
	return m.ends[piece-1]
}

// A Packer finds the models. It is for one goroutine, and its zero value is ready.
type Packer struct {
	models map[shape]*model
	ends   []int32
	edits  []byte
}

type shape struct {
	name   string
	pieces int
}

// Pack copies what it needs of an object's text. Its model is the first of the same name and number of pieces.
func (p *Packer) Pack(text []byte, namespace, name string) Text {
	text = bytes.ReplaceAll(text, []byte(namespace), mark)
	p.ends = p.ends[:0]
	for i, b := range text {
		if b == '"' || b == '\\' || i == len(text)-1 {
			p.ends = append(p.ends, int32(i+1))
		}
	}
	key := shape{strings.ReplaceAll(name, namespace, ""), len(p.ends)}
	m := p.models[key]
	if m == nil {
		if p.models == nil {
			p.models = map[shape]*model{}
		}
		p.models[key] = &model{text, slices.Clone(p.ends)}
		return Text{model: p.models[key]}
	}
	own, kept := model{text, p.ends}, 0
	p.edits = p.edits[:0]
	for i := range p.ends {
		piece := text[own.start(i):own.ends[i]]
		if kept++; !bytes.Equal(piece, m.text[m.start(i):m.ends[i]]) {
			p.edits = binary.AppendUvarint(binary.AppendUvarint(p.edits, uint64(kept-1)), uint64(len(piece)))
			p.edits, kept = append(p.edits, piece...), 0
		}
	}
	return Text{m, bytes.Clone(p.edits)}
}
