// Package pack keeps encoded objects compressed.
package pack

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Packed is an encoded object: a header byte, and then its bytes as an S2 block. The
// header's lowest bit is the wire.Format, and the rest is the number of the dictionary.
type Packed []byte

const (
	// sampleEvery spreads the samples over workloads, whose objects are neighbours in a LIST.
	sampleEvery = 7
	maxSample   = 8 << 10
	// maxShared is the size from which an object repeats itself more than it does a dictionary.
	maxShared = 32 << 10
)

// dictionarySizes are the amounts of samples at which a dictionary is made. The small one
// serves the objects that come while the large one is gathered.
var dictionarySizes = [...]int{4 << 10, 48 << 10}

// A Packer compresses the objects of one kind, which repeat each other far more than
// themselves, against samples of the first ones. Its zero value is ready.
type Packer struct {
	objects atomic.Uint32 // packed while samples were wanted
	newest  atomic.Uint32 // the number of the dictionary to use; 0 for none

	// dictionaries[n-1] is set once, before newest becomes n.
	dictionaries [len(dictionarySizes)]*s2.Dict

	mu      sync.Mutex // guards samples, and orders the changes of newest
	samples []byte
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Pack takes 64 kB of stack, for S2's table.
func (p *Packer) Pack(format wire.Format, raw []byte) Packed {
	space, _ := scratch.Get().(*[]byte)
	defer scratch.Put(space)
	*space = slices.Grow((*space)[:0], s2.MaxEncodedLen(len(raw)))
	number, encode := p.newest.Load(), s2.Encode
	if len(raw) >= maxShared {
		number = 0
	}
	if number > 0 {
		encode = p.dictionaries[number-1].Encode
	}
	block := encode((*space)[:cap(*space)], raw)
	return append(append(make(Packed, 0, 1+len(block)), byte(number<<1)|byte(format)), block...)
}

// Learn may keep a copy of raw for as long as the packer lives.
func (p *Packer) Learn(raw []byte) {
	if int(p.newest.Load()) == len(dictionarySizes) || p.objects.Add(1)%sampleEvery != 1 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	next := p.newest.Load()
	if int(next) == len(dictionarySizes) {
		return
	}
	p.samples = append(p.samples, raw[:min(len(raw), maxSample)]...)
	if len(p.samples) < dictionarySizes[next] {
		return
	}
	p.dictionaries[next] = s2.MakeDict(slices.Clone(p.samples), nil)
	p.newest.Store(next + 1)
	if int(next)+1 == len(dictionarySizes) {
		p.samples = nil
	}
}

// Unpack calls use with bytes that are valid until it returns.
func (p *Packer) Unpack(object Packed, use func(wire.Format, []byte) error) error {
	space, _ := scratch.Get().(*[]byte)
	defer scratch.Put(space)
	decode := s2.Decode
	if number := object[0] >> 1; number > 0 {
		decode = p.dictionaries[number-1].Decode
	}
	raw, err := decode((*space)[:cap(*space)], object[1:])
	if err != nil {
		return err
	}
	*space = raw
	return use(wire.Format(object[0]&1), raw)
}

// Size is the length of the object's bytes once they are unpacked.
func (p Packed) Size() int {
	size, _ := s2.DecodedLen(p[1:]) // Pack wrote it
	return size
}
