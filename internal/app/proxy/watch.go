package proxy

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/tenantry/tenantry/internal/app/proxy/journal"
	"github.com/tenantry/tenantry/internal/app/proxy/merge"
)

const (
	// A bookmark comes every bookmarkEvery, and bookmarkSoon after a change from which the client could not resume.
	bookmarkEvery = 30 * time.Second
	bookmarkSoon  = 200 * time.Millisecond
	// leastTimeout is the server's own, for a watch that names none.
	leastTimeout = 30 * time.Minute
)

func (rd *read) watch(ctx context.Context) error {
	o := &rd.options
	initial := ptr.Deref(o.SendInitialEvents, rd.version == 0)
	start, err := rd.start(ctx, initial)
	if rd.source != nil {
		defer rd.source.Release()
	}
	if err != nil && !errors.Is(err, merge.ErrExpired) {
		return err
	}
	out := newOutput(rd.w)
	rd.beginWatch(out)
	if err == nil && initial {
		for _, object := range start.Replay() {
			rd.writeChange(out, merge.Change{Type: watch.Added, Object: object})
		}
		if o.SendInitialEvents != nil && o.AllowWatchBookmarks {
			rd.writeBookmark(out, start.Version, true)
		}
	}
	if err == nil {
		err = rd.follow(ctx, out, start.Place)
	}
	if err != nil { // the server too reports an expired version inside the stream
		rd.writeError(out, err)
	}
	out.flush()
	return nil
}

func (rd *read) start(ctx context.Context, initial bool) (start merge.Snapshot, err error) {
	resume := !initial && rd.version != 0
	if rd.source, err = rd.hub.Open(rd.key, resume); err != nil {
		return start, err
	}
	if !resume {
		return rd.snapshot(ctx, false)
	}
	var certain bool
	if start.Place, certain = rd.source.Find(rd.version); !certain {
		return start, merge.ErrExpired
	}
	return start, nil
}

func (rd *read) follow(ctx context.Context, out *output, place journal.Place) error {
	lasts := time.Duration(min(ptr.Deref(rd.options.TimeoutSeconds, 0), 1<<30)) * time.Second
	if lasts <= 0 {
		lasts = leastTimeout + rand.N(leastTimeout)
	}
	timeout, tick := time.NewTimer(lasts), time.NewTimer(bookmarkSoon)
	defer timeout.Stop()
	defer tick.Stop()
	bookmark := func() {
		if !rd.options.AllowWatchBookmarks {
			return
		}
		if version, ok := rd.source.Bookmark(place); ok {
			rd.writeBookmark(out, version, false)
		}
	}
	for out.flush() {
		changes, more, err := rd.source.Changes(place)
		if err != nil {
			return err
		}
		for _, change := range changes {
			rd.writeChange(out, change)
		}
		if place += journal.Place(len(changes)); len(changes) > 0 {
			if at, ok := rd.source.Find(changes[len(changes)-1].Version); !ok || at != place {
				tick.Reset(bookmarkSoon)
			}
			more = closed
		}
		select {
		case <-more:
		case <-tick.C:
			bookmark()
			tick.Reset(bookmarkEvery)
		case <-timeout.C:
			bookmark()
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()
