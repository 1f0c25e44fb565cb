package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

const blockSize = 32 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// buffer reads ahead from a stream. It can wait for data without holding a
// block, since most of a process's watches are idle most of the time.
type buffer struct {
	from  io.Reader
	block *[blockSize]byte
	space []byte // block, or something larger while an object needs it
	data  []byte // the unread part of space
	read  int    // bytes consumed so far
	err   error  // from's last word, held back until data is used up
	first [16]byte
}

// release gives the memory back. Unread data is lost.
func (b *buffer) release() {
	if b.block != nil {
		blocks.Put(b.block)
	}
	b.block, b.space, b.data = nil, nil, nil
}

// await blocks until there is data, holding no memory while it does.
func (b *buffer) await() error {
	for len(b.data) == 0 {
		b.release()
		if b.err != nil {
			return b.err
		}
		var n int
		n, b.err = b.from.Read(b.first[:])
		b.data = b.first[:n]
	}
	return nil
}

// more reads at least once. It is called within a value, where the end of the
// stream is an error.
func (b *buffer) more() error {
	switch {
	case errors.Is(b.err, io.EOF):
		return io.ErrUnexpectedEOF
	case b.err != nil:
		return b.err
	case len(b.data) > maxObject:
		return fmt.Errorf("%w: an object of over %d bytes", ErrMalformed, maxObject)
	case b.space == nil:
		b.block, _ = blocks.Get().(*[blockSize]byte)
		b.space = b.block[:]
		b.data = b.space[:copy(b.space, b.data)]
	case cap(b.data)-len(b.data) < len(b.space)/4:
		if len(b.data) > len(b.space)/2 {
			b.space = make([]byte, 2*len(b.space))
		}
		b.data = b.space[:copy(b.space, b.data)]
	}
	var n int
	n, b.err = b.from.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
	return nil
}

// take consumes n bytes, which stay valid until the next call.
func (b *buffer) take(n uint64) ([]byte, error) {
	if n > maxObject {
		return nil, fmt.Errorf("%w: an object of %d bytes", ErrMalformed, n)
	}
	for len(b.data) < int(n) {
		if err := b.more(); err != nil {
			return nil, err
		}
	}
	return b.consume(int(n)), nil
}

func (b *buffer) consume(n int) []byte {
	taken := b.data[:n:n]
	b.data = b.data[n:]
	b.read += n
	return taken
}

func (b *buffer) varint() (uint64, error) {
	for {
		value, n := binary.Uvarint(b.data)
		if n > 0 {
			b.consume(n)
			return value, nil
		}
		if n < 0 {
			return 0, fmt.Errorf("%w: a number overflows", ErrMalformed)
		}
		if err := b.more(); err != nil {
			return 0, err
		}
	}
}

// token skips JSON white space and returns the next byte without consuming it.
func (b *buffer) token() (byte, error) {
	for {
		b.consume(skipSpace(b.data, 0))
		if len(b.data) > 0 {
			return b.data[0], nil
		}
		if err := b.more(); err != nil {
			return 0, err
		}
	}
}

// expect consumes the next JSON token, which must be want.
func (b *buffer) expect(want byte) error {
	got, err := b.token()
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("%w: found %q in place of %q", ErrMalformed, got, want)
	}
	b.consume(1)
	return nil
}

// value consumes one JSON value, which stays valid until the next call.
func (b *buffer) value() ([]byte, error) {
	if _, err := b.token(); err != nil {
		return nil, err
	}
	var s scanner
	for {
		switch n := s.end(b.data); {
		case n == 0:
			return nil, fmt.Errorf("%w: found %q in place of a value", ErrMalformed, b.data[0])
		case n > 0:
			return b.consume(n), nil
		}
		if err := b.more(); err != nil {
			return nil, err
		}
	}
}

// each calls item for every element of a JSON array or object.
func (b *buffer) each(opening, closing byte, item func() error) error {
	for separator := opening; ; separator = ',' {
		if err := b.expect(separator); err != nil {
			return err
		}
		next, err := b.token()
		if err == nil && next != closing {
			if err = item(); err == nil {
				next, err = b.token()
			}
		}
		if err != nil {
			return err
		}
		if next == closing {
			b.consume(1)
			return nil
		}
	}
}
