package simapi

import (
	"context"
	"net/http"
	"slices"
)

// List is a LIST that is held. Once it is answered or cancelled, its methods do nothing.
type List struct {
	Request
	server *Server
	query  *query
	done   chan struct{}

	// Guarded by the server's lock until done closes.
	version string // empty until the snapshot is taken
	records []*record
	failure Failure
	err     error
}

// HeldLists returns the LISTs that wait for an answer, oldest first.
func (s *Server) HeldLists() []*List {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.held)
}

// Snapshot fixes what the answer will hold, unless it is fixed already.
func (l *List) Snapshot() {
	l.server.mu.Lock()
	defer l.server.mu.Unlock()
	if slices.Contains(l.server.held, l) {
		l.snapshot()
	}
}

// Deliver sends the answer, taking the snapshot first if need be.
func (l *List) Deliver() {
	l.Snapshot()
	l.end(Failure{}, nil)
}

// Fail answers with a failure.
func (l *List) Fail(f Failure) { l.end(f, nil) }

func (l *List) snapshot() {
	switch s := l.server; {
	case l.version != "":
	case l.Cached && s.options.StaleCache:
		l.version = s.formatVersion(1)
	default:
		l.version, l.records = s.formatVersion(s.version), s.tables[l.Kind.GVK].selected(l.query)
	}
}

func (l *List) end(f Failure, err error) {
	l.server.mu.Lock()
	defer l.server.mu.Unlock()
	l.finish(f, err)
}

func (l *List) finish(f Failure, err error) {
	if s := l.server; slices.Contains(s.held, l) {
		s.held, l.failure, l.err = without(s.held, l), f, err
		close(l.done)
	}
}

func (s *Server) list(ctx context.Context, q *query, hold bool) (*http.Response, error) {
	l := &List{Request: q.Request, server: s, query: q, done: make(chan struct{})}
	s.mu.Lock()
	if hold {
		s.held = append(s.held, l)
	} else {
		l.snapshot()
		close(l.done)
	}
	s.mu.Unlock()
	select {
	case <-l.done:
	case <-ctx.Done():
		l.end(Failure{}, ctx.Err())
	}
	switch {
	case l.err != nil:
		return nil, l.err
	case l.failure.Code != 0:
		return l.failure.response(), nil
	}
	return respond(http.StatusOK, q.codec.contentType(), q.codec.list(l.version, l.records)), nil
}
