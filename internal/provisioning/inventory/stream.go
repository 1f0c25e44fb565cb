package inventory

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/internal/provisioning/record"
)

// A stream is one list and watch, of a kind or of a source.
type stream struct {
	query  func(context.Context) (feed.Query, error) // asks the server where the objects are
	turned func(error)                               // is told when it begins or ceases to fail

	mu       sync.Mutex // guards all below
	resource client.Resource
	feed     *feed.Feed
	loadedAt uint64        // the generation in which the last load began; 0 before the first
	err      error         // why it is not being kept up
	changed  chan struct{} // is closed and replaced by each update
}

func newStream(query func(context.Context) (feed.Query, error), turned func(error)) *stream {
	return &stream{query: query, turned: turned, changed: make(chan struct{})}
}

// run waits for the server to know the kind, and then follows it until ctx ends. Tenants sit
// out the first faults, or one unlucky request at a restart would turn every condition False.
func (s *stream) run(ctx context.Context, feeds *feed.Env, sink feed.Sink) {
	for failures := 1; ; failures++ {
		query, err := s.query(ctx)
		if err == nil {
			f := feeds.New(query, sink)
			s.update(func() { s.resource, s.feed, s.err = query.Resource, f, nil })
			f.Run(ctx)
			return
		}
		if client.NotServed(err) || failures >= record.Patience {
			s.setErr(err)
		}
		if !dispatch.Sleep(ctx, dispatch.Backoff(failures)) {
			return
		}
	}
}

// loadOnce is run for one LIST.
func (s *stream) loadOnce(ctx context.Context, server Server, sink feed.Sink) error {
	query, err := s.query(ctx)
	if err == nil {
		s.update(func() { s.resource = query.Resource })
		err = server.List(ctx, query, &feed.Retry{}, sink.Load)
	}
	s.update(func() { s.err = err })
	return err
}

// update changes the state and wakes those who wait for it.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *stream) setErr(err error) {
	var turned bool
	if s.update(func() { turned, s.err = (s.err == nil) != (err == nil), err }); turned {
		s.turned(err)
	}
}

// Health implements feed.Sink.
func (s *stream) Health(h part.Health) {
	switch {
	case h.Err != nil && (feed.Refused(h) || h.Failures >= record.Patience):
		s.setErr(h.Err)
	case h.Waiting != "" && !h.Ready:
		s.setErr(errors.New("waiting for " + h.Waiting))
	case h.Ready && h.Err == nil && h.Waiting == "":
		s.setErr(nil)
	}
}

// await returns nil once a load has begun in the given generation or a later one, and arrived, or else why it has not.
func (s *stream) await(ctx context.Context, generation uint64, what string) error {
	for {
		s.mu.Lock()
		loadedAt, err, changed := s.loadedAt, s.err, s.changed
		s.mu.Unlock()
		if loadedAt >= generation || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("the list of %s objects has not arrived: %w", what, context.Cause(ctx))
		}
	}
}

// Resource is empty until the server has said where the objects are.
func (s *stream) Resource() client.Resource {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resource
}
