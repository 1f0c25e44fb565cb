package store

import (
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// packed is an encoded object: its wire.Format, and then its bytes as an S2 block.
// Objects repeat their own names and labels, and S2 costs little beside decoding.
type packed []byte

var scratch = sync.Pool{New: func() any { return new([]byte) }}

func pack(format wire.Format, raw []byte) packed {
	space, _ := scratch.Get().(*[]byte)
	defer scratch.Put(space)
	*space = slices.Grow((*space)[:0], s2.MaxEncodedLen(len(raw)))
	block := s2.Encode((*space)[:cap(*space)], raw)
	return append(append(make(packed, 0, 1+len(block)), byte(format)), block...)
}

// unpack calls use with bytes that are valid until it returns.
func (p packed) unpack(use func(wire.Format, []byte) error) error {
	space, _ := scratch.Get().(*[]byte)
	defer scratch.Put(space)
	raw, err := s2.Decode((*space)[:cap(*space)], p[1:])
	if err != nil {
		return err
	}
	*space = raw
	return use(wire.Format(p[0]), raw)
}
