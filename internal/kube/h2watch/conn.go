package h2watch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// window is how much of a stream the server may send ahead of its reader, as with net/http. The connection's own never holds it back.
	window     = 4 << 20
	connWindow = 1 << 30
	// HTTP/2's defaults, and a bound on the streams of a server that names none.
	maxFrame    = 16 << 10
	headerTable = 4 << 10
	maxStreams  = 1000
)

type conn struct {
	transport *Transport
	host      string
	socket    *tls.Conn
	framer    *http2.Framer

	writing sync.Mutex // guards all below it and the framer's writes, and comes before the transport's lock
	encoder *hpack.Encoder
	block   bytes.Buffer

	// Guarded by the transport's lock.
	streams       map[uint32]*Body
	nextID        uint32
	booked, limit uint32
	draining      bool // it takes no new stream
	err           error
}

// greet returns once the server has said how many streams it allows.
func (t *Transport) greet(socket *tls.Conn) (*conn, error) {
	if err := socket.Handshake(); err != nil { // the caller closes the socket if it takes too long
		return nil, err
	}
	if socket.ConnectionState().NegotiatedProtocol != http2.NextProtoTLS {
		return nil, ErrUnsupported
	}
	c := &conn{transport: t, socket: socket, framer: http2.NewFramer(socket, socket), streams: map[uint32]*Body{}, nextID: 1, limit: maxStreams}
	c.encoder, c.framer.ReadMetaHeaders = hpack.NewEncoder(&c.block), hpack.NewDecoder(headerTable, nil)
	c.framer.SetMaxReadFrameSize(maxFrame)
	_, err := io.WriteString(socket, http2.ClientPreface)
	err = cmp.Or(err,
		c.framer.WriteSettings(http2.Setting{ID: http2.SettingEnablePush}, http2.Setting{ID: http2.SettingInitialWindowSize, Val: window}),
		c.framer.WriteWindowUpdate(0, connWindow))
	if err != nil {
		return nil, err
	}
	first, err := c.framer.ReadFrame()
	if err == nil {
		err = c.handle(first)
	}
	return c, err
}

// write ends the connection if it fails, so that every stream hears of it.
func (c *conn) write(frames func() error) {
	c.writing.Lock()
	stuck := time.AfterFunc(c.transport.deadAfter, func() { c.fail(errSilent) })
	err := frames()
	stuck.Stop()
	c.writing.Unlock()
	if err != nil {
		c.fail(err)
	}
}

// open uses a stream that was booked.
func (c *conn) open(req *http.Request) (*http.Response, error) {
	b, ctx := &Body{conn: c}, req.Context()
	c.write(func() error { // numbers must reach the server in order
		c.transport.mu.Lock()
		b.id, b.err = c.nextID, c.err
		c.streams[b.id], c.nextID = b, c.nextID+2
		c.draining = c.draining || c.nextID > math.MaxInt32-2*maxStreams
		c.transport.mu.Unlock()
		return c.writeHeaders(b.id, req)
	})
	b.unwatch = context.AfterFunc(ctx, func() { b.abort(context.Cause(ctx)) })
	response, err := b.awaitResponse()
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	response.Request = req
	return response, nil
}

func (c *conn) writeHeaders(id uint32, req *http.Request) (err error) {
	c.block.Reset()
	field := func(name, value string) { _ = c.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}) } // into memory
	field(":method", req.Method)
	field(":scheme", req.URL.Scheme)
	field(":authority", cmp.Or(req.Host, req.URL.Host))
	field(":path", req.URL.RequestURI())
	for name, values := range req.Header {
		for _, value := range values {
			field(strings.ToLower(name), value)
		}
	}
	piece := c.block.Next(maxFrame)
	err = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: piece, EndStream: true, EndHeaders: c.block.Len() == 0})
	for err == nil && c.block.Len() > 0 {
		piece = c.block.Next(maxFrame)
		err = c.framer.WriteContinuation(id, c.block.Len() == 0, piece)
	}
	return err
}

// read is the connection's one goroutine.
func (c *conn) read() {
	health := watchOver(c)
	defer health.stop()
	for received := uint32(0); ; health.hear() {
		frame, err := c.framer.ReadFrame()
		if err == nil {
			err = c.handle(frame)
		}
		if err != nil {
			c.fail(err)
			return
		}
		if frame.Header().Type == http2.FrameData {
			received += frame.Header().Length
		}
		if received >= window {
			c.write(func() error { return c.framer.WriteWindowUpdate(0, received) })
			received = 0
		}
	}
}

func (c *conn) handle(frame http2.Frame) (err error) {
	switch f := frame.(type) {
	case *http2.DataFrame:
		c.update(f.StreamID, func(b *Body) { err = b.receive(f) })
	case *http2.MetaHeadersFrame:
		c.update(f.StreamID, func(b *Body) { b.receiveHeaders(f) })
	case *http2.RSTStreamFrame:
		c.update(f.StreamID, func(b *Body) { b.err = cmp.Or[error](b.err, http2.StreamError{StreamID: f.StreamID, Code: f.ErrCode}) })
	case *http2.GoAwayFrame: // the streams that it has accepted go on
		c.end(f.LastStreamID, fmt.Errorf("the server is closing the connection: %v", f.ErrCode))
	case *http2.PingFrame:
		if !f.IsAck() {
			c.write(func() error { return c.framer.WritePing(true, f.Data) })
		}
	case *http2.SettingsFrame:
		if !f.IsAck() {
			c.write(func() error { return c.accept(f) })
		}
	}
	return err
}

func (c *conn) accept(settings *http2.SettingsFrame) error {
	if size, set := settings.Value(http2.SettingHeaderTableSize); set {
		c.encoder.SetMaxDynamicTableSize(size)
	}
	if limit, set := settings.Value(http2.SettingMaxConcurrentStreams); set {
		c.transport.mu.Lock()
		c.limit = min(limit, maxStreams)
		c.transport.mu.Unlock()
	}
	return c.framer.WriteSettingsAck()
}

func (b *Body) receiveHeaders(f *http2.MetaHeadersFrame) {
	if code, _ := strconv.Atoi(f.PseudoValue("status")); code >= http.StatusOK { // neither an interim answer nor trailers
		b.response = &http.Response{StatusCode: code, Proto: "HTTP/2.0", ProtoMajor: 2, Header: http.Header{}, ContentLength: -1, Body: b}
		for _, field := range f.RegularFields() {
			b.response.Header.Add(field.Name, field.Value)
		}
		b.framing = framingOf(b.response.Header)
	}
	if f.StreamEnded() {
		b.err = cmp.Or(b.err, io.EOF)
	}
}

// update changes a stream, if it is still open, and wakes its reader.
func (c *conn) update(id uint32, change func(*Body)) {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	if b := c.streams[id]; b != nil {
		change(b)
		b.notify()
	}
}

// end takes no more streams, and fails those after a number.
func (c *conn) end(after uint32, err error) {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	c.draining, c.err = true, cmp.Or(c.err, err)
	for id, b := range c.streams {
		if id > after {
			b.err = cmp.Or(b.err, err)
			b.notify()
		}
	}
}

func (c *conn) fail(err error) {
	if errors.Is(err, io.EOF) { // to a reader, that would be the orderly end of its response
		err = io.ErrUnexpectedEOF
	}
	c.end(0, fmt.Errorf("the connection is lost: %w", err))
	_ = c.socket.NetConn().Close() // a farewell in TLS could block
	t := c.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns = slices.DeleteFunc(t.conns, func(other *conn) bool { return other == c })
}

// release follows a stream's end on the wire, so that the server never counts more than its limit.
func (c *conn) release() {
	c.transport.mu.Lock()
	c.booked--
	unused := c.booked == 0
	c.draining = c.draining || unused
	c.transport.mu.Unlock()
	if unused {
		c.fail(net.ErrClosed)
	}
}
