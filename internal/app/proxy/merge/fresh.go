package merge

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Freshen returns once the source has all that happened before since, but in the tenants that it returns. It asks the server what
// each tenant holds, and waits for that tenant's watch to bring it. To load it from that answer would make the open watches skip changes.
func (s *Source) Freshen(ctx context.Context, since time.Time) (UnreadableError, error) {
	var stale []*share
	s.update(func() {
		for _, t := range s.shares {
			if !t.kept && t.readable() && t.listed.Before(since) {
				stale = append(stale, t)
			}
		}
	})
	var mu sync.Mutex
	lacking := UnreadableError{}
	var asking errgroup.Group
	asking.SetLimit(s.hub.manager.Options().MaxLoads)
	for _, t := range stale {
		asking.Go(func() error {
			if err := t.freshen(ctx); err != nil {
				mu.Lock()
				defer mu.Unlock()
				lacking[t.name] = err
			}
			return nil
		})
	}
	if _ = asking.Wait(); ctx.Err() != nil {
		return nil, apierrors.NewTimeoutError("the tenants' watches have not caught up with the server", 1)
	}
	return lacking, nil
}

func (t *share) freshen(ctx context.Context) error {
	s, query := t.source, t.source.query(t.name)
	if !query.Form.IsTable() {
		query.Form = feed.Metadata
	}
	var listed map[string]*Object
	var version uint64
	add := func(raw *wire.Object) {
		if query.Form.IsTable() {
			listed[keyOf(raw)] = t.read(raw)
		} else {
			listed[keyOf(raw)] = &Object{Version: parse(raw.ResourceVersion)}
		}
	}
	err := s.hub.feeds.List(ctx, query, &feed.Retry{}, func() feed.Load {
		listed = map[string]*Object{}
		return feed.LoadOf(add, func(v string) { version = parse(v) })
	})
	for {
		s.mu.Lock()
		left, done, changed := t.kept || s.ended != nil, t.covers(listed, version), s.next()
		if err == nil && done && !left {
			t.refresh(listed, version)
		}
		s.mu.Unlock()
		if left {
			return nil
		} else if err != nil || done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// covers reports whether the share is at least as new as a list.
func (t *share) covers(listed map[string]*Object, version uint64) bool {
	if t.seen >= version {
		return true
	}
	for _, o := range listed {
		if o.Version > t.seen {
			return false
		}
	}
	for key := range t.objects {
		if listed[key] == nil {
			return false
		}
	}
	return true
}

// refresh takes a Table's newer rows, whose cells have ages in them.
func (t *share) refresh(listed map[string]*Object, version uint64) {
	t.source.journal.Reach(version)
	for key, o := range listed {
		if old := t.objects[key]; o.packed != nil && old != nil && old.Version == o.Version {
			t.put(o)
		}
	}
}
