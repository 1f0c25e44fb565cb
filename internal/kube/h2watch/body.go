package h2watch

import (
	"cmp"
	"errors"
	"io"
	"net/http"

	"golang.org/x/net/http2"
)

// A Body is a response's. It has one reader at a time, which need not wait in Read: see [Body.OnReady].
type Body struct {
	conn    *conn
	unwatch func() bool // its request's context
	id      uint32

	// Guarded by the transport's lock.
	owed     uint32         // bytes that were read, and that the server has not been told of
	response *http.Response // from its arrival until it is handed over
	data     []byte
	err      error  // comes after data
	wake     func() // must not block
}

func (b *Body) receive(f *http2.DataFrame) error {
	b.data = append(b.data, f.Data()...)
	b.owed += f.Length - uint32(len(f.Data())) // padding
	if f.StreamEnded() {
		b.err = cmp.Or(b.err, io.EOF)
	}
	if len(b.data) > window {
		return http2.ConnectionError(http2.ErrCodeFlowControl)
	}
	return nil
}

func (b *Body) ready() bool { return len(b.data) > 0 || b.err != nil || b.response != nil }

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
		b.data, err = nil, b.err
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
		b.data, b.err = nil, why
		delete(c.streams, b.id)
	})
	if open {
		c.write(func() error { return c.framer.WriteRSTStream(b.id, http2.ErrCodeCancel) })
	}
	if held {
		c.release()
	}
}
