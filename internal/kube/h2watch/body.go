package h2watch

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"

	"golang.org/x/net/http2"
)

// blockSize has room for most events.
const blockSize = 16 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// A Body is a response's. It has one reader at a time, which need not wait in Read: see [Body.OnReady].
type Body struct {
	conn    *conn
	unwatch func() bool // its request's context
	id      uint32

	// Guarded by the transport's lock.
	owed     uint32         // bytes that were read, and that the server has not been told of
	response *http.Response // from its arrival until it is handed over
	framing  framing
	data     []byte
	block    *[blockSize]byte // where data began, until all of it is read
	err      error            // comes after data
	wake     func()           // must not block
}

func (b *Body) receive(f *http2.DataFrame) error {
	if b.block == nil && len(f.Data()) > 0 {
		b.block, _ = blocks.Get().(*[blockSize]byte)
		b.data = b.block[:0]
	}
	b.data = append(b.data, f.Data()...)
	b.framing.pass(f.Data())
	b.owed += f.Length - uint32(len(f.Data())) // padding
	if f.StreamEnded() {
		b.err = cmp.Or(b.err, io.EOF)
	}
	if len(b.data) > window {
		return http2.ConnectionError(http2.ErrCodeFlowControl)
	}
	return nil
}

// empty drops the data, so that an idle stream holds no block.
func (b *Body) empty() {
	if b.block != nil {
		blocks.Put(b.block)
	}
	b.data, b.block = nil, nil
}

// ready holds back the start of an event, up to a block. The server sends it in pieces of 4 kB,
// and waking a thread for each costs more than reading it.
func (b *Body) ready() bool {
	return len(b.data) > min(b.framing.partial, blockSize) || b.err != nil || b.response != nil
}

func (b *Body) notify() {
	if b.wake != nil && b.ready() {
		b.wake()
		b.wake = nil
	}
}

// Ready reports whether Read would return at once.
func (b *Body) Ready() bool {
	b.conn.transport.mu.Lock()
	defer b.conn.transport.mu.Unlock()
	return b.ready()
}

// OnReady calls wake once, on a new goroutine, as soon as Read would return at once.
func (b *Body) OnReady(wake func()) { b.whenReady(func() { go wake() }) }

func (b *Body) whenReady(wake func()) {
	b.conn.transport.mu.Lock()
	defer b.conn.transport.mu.Unlock()
	b.wake = wake
	b.notify()
}

func (b *Body) await() {
	if !b.Ready() {
		woken := make(chan struct{})
		b.whenReady(func() { close(woken) })
		<-woken
	}
}

func (b *Body) awaitResponse() (response *http.Response, err error) {
	b.await()
	b.conn.transport.mu.Lock()
	defer b.conn.transport.mu.Unlock()
	if response, b.response = b.response, nil; response == nil {
		err = cmp.Or(b.err, errors.New("data came before a response"))
	}
	return response, err
}

func (b *Body) Read(p []byte) (n int, err error) {
	b.await()
	c := b.conn
	c.transport.mu.Lock()
	n = copy(p, b.data)
	b.data, b.owed, b.response = b.data[n:], b.owed+uint32(n), nil
	if len(b.data) == 0 {
		b.empty()
		err = b.err
	}
	var refund uint32
	if b.owed >= window/2 && b.err == nil {
		refund, b.owed = b.owed, 0
	}
	c.transport.mu.Unlock()
	if refund > 0 {
		c.write(func() error { return c.framer.WriteWindowUpdate(b.id, refund) })
	}
	return n, err
}

// Close ends the stream.
func (b *Body) Close() error {
	b.unwatch()
	b.abort(http.ErrBodyReadAfterClose)
	return nil
}

func (b *Body) abort(why error) {
	c := b.conn
	var held, open bool
	c.update(b.id, func(*Body) {
		held, open = true, b.err == nil
		b.empty()
		b.err = why
		delete(c.streams, b.id)
	})
	if open {
		c.write(func() error { return c.framer.WriteRSTStream(b.id, http2.ErrCodeCancel) })
	}
	if held {
		c.release()
	}
}
