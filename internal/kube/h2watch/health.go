package h2watch

import (
	"errors"
	"sync"
	"time"
)

var errSilent = errors.New("the server does not answer")

// health pings a silent connection, and ends it if that brings nothing. It sets no deadline
// on the socket, since a user's dialer may return a tunnel that has none.
type health struct {
	conn *conn

	mu            sync.Mutex  // guards all below
	timer         *time.Timer // nil once stopped
	heard, pinged time.Time
}

func watchOver(c *conn) *health {
	h := &health{conn: c, heard: time.Now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer = time.AfterFunc(c.transport.pingAfter, h.check)
	return h
}

// hear leaves the timer alone, since moving it can wake another thread.
func (h *health) hear() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.heard = time.Now()
}

func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer.Stop()
	h.timer = nil
}

func (h *health) check() {
	switch ping, dead := h.judge(); {
	case ping:
		h.conn.write(func() error { return h.conn.framer.WritePing(false, [8]byte{}) })
	case dead:
		h.conn.fail(errSilent)
	}
}

// judge counts the wait for an answer from the ping, so that a process which was paused asks before it gives up.
func (h *health) judge() (ping, dead bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t, now := h.conn.transport, time.Now()
	wait := t.pingAfter - now.Sub(h.heard)
	if ping = wait <= 0 && !h.pinged.After(h.heard); ping {
		h.pinged = now
	}
	if wait <= 0 {
		wait = t.deadAfter - t.pingAfter - now.Sub(h.pinged)
	}
	if h.timer != nil && wait > 0 {
		h.timer.Reset(min(wait, t.pingAfter))
	}
	return ping, wait <= 0
}
