package simapi

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// bookmarkEvery is also how often a watch's timeoutSeconds is looked at.
const bookmarkEvery = time.Minute

// Watch is an open watch. Once it has ended, its methods do nothing.
type Watch struct {
	Request
	server *Server
	query  *query
	wake   chan struct{}

	// Guarded by the server's lock.
	frames  [][]byte // not read yet
	visible int      // how many of frames may be read
	held    bool
	end     error // what follows the frames, once it has ended
	timer   *time.Timer
}

// Watches returns the open watches that match, in order of kind, namespace and age.
func (s *Server) Watches(match Match) []*Watch {
	s.mu.Lock()
	all := s.allWatches()
	s.mu.Unlock()
	return slices.DeleteFunc(all, func(w *Watch) bool { return !match(w.Request) })
}

func (s *Server) allWatches() (all []*Watch) {
	for _, k := range s.kinds {
		watches := s.tables[k.GVK].watches
		for _, namespace := range slices.Sorted(maps.Keys(watches)) {
			all = append(all, watches[namespace]...)
		}
	}
	return all
}

// Hold stalls the stream: events and bookmarks queue up, and it does not time out.
func (w *Watch) Hold() { w.edit(func() { w.held = true }) }

// Step lets the oldest queued event through, if there is one.
func (w *Watch) Step() { w.edit(func() { w.visible = min(w.visible+1, len(w.frames)) }) }

// Resume ends Hold.
func (w *Watch) Resume() { w.edit(func() { w.held, w.visible = false, len(w.frames) }) }

// Bookmark queues a bookmark, ahead of the one that comes each minute.
func (w *Watch) Bookmark() { w.edit(w.bookmark) }

// Cut breaks the connection. Events that are held are lost.
func (w *Watch) Cut() { w.edit(w.cut) }

// Fail ends the stream with an error event. Events that are held are lost.
func (w *Watch) Fail(f Failure) { w.edit(func() { w.fail(f) }) }

func (w *Watch) edit(change func()) {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	if w.end == nil {
		change()
		w.signal()
	}
}

func (w *Watch) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Watch) cut() { w.finish(errReset) }

func (w *Watch) fail(f Failure) {
	w.frames = append(w.frames[:w.visible], w.query.codec.errorEvent(f.status()))
	w.visible++
	w.finish(io.EOF)
}

func (w *Watch) finish(end error) {
	w.frames, w.end = w.frames[:w.visible], end
	w.timer.Stop()
	watches := w.server.tables[w.Kind.GVK].watches
	if watches[w.Namespace] = without(watches[w.Namespace], w); len(watches[w.Namespace]) == 0 {
		delete(watches, w.Namespace)
	}
	w.signal()
}

func (w *Watch) send(kind watch.EventType, raw []byte) {
	if w.frames = append(w.frames, w.query.codec.event(kind, raw)); !w.held {
		w.visible = len(w.frames)
		w.signal()
	}
}

// sendAt sends an object under the version of the event, not its own.
func (w *Watch) sendAt(kind watch.EventType, o Object, version uint64) {
	o.SetResourceVersion(w.server.formatVersion(version))
	w.send(kind, w.Kind.store(o))
}

func (w *Watch) bookmark() { w.sendAt(watch.Bookmark, w.Kind.New(), w.server.version) }

// offer sends what a change means under the watch's selectors.
func (w *Watch) offer(c change) {
	switch was, is := w.query.matches(c.before), w.query.matches(c.after); {
	case was && is:
		w.send(watch.Modified, c.after.raw)
	case is:
		w.send(watch.Added, c.after.raw)
	case was:
		w.sendAt(watch.Deleted, w.Kind.load(c.before.raw), c.version)
	}
}

func (s *Server) watch(ctx context.Context, q *query, params url.Values, hold bool) (*http.Response, error) {
	text := params.Get("resourceVersion")
	fromNow := text == "" || text == "0"
	from, err := s.parseVersion(text)
	if err != nil && !fromNow {
		return Failure{Code: http.StatusBadRequest}.response(), nil
	}
	seconds, _ := strconv.Atoi(params.Get("timeoutSeconds")) // zero for none
	bookmarks := params.Get("allowWatchBookmarks") == "true"
	w := &Watch{Request: q.Request, server: s, query: q, wake: make(chan struct{}, 1), held: hold}
	t := s.tables[q.Kind.GVK]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == down { // since the request was judged
		return nil, errReset
	}
	w.timer = time.AfterFunc(bookmarkEvery, func() {
		w.edit(func() { w.tick(bookmarks, time.Duration(seconds)*time.Second) })
	})
	t.watches[q.Namespace] = append(t.watches[q.Namespace], w)
	switch {
	case fromNow:
		for _, r := range t.selected(q) {
			w.send(watch.Added, r.raw)
		}
	case from < t.compacted:
		w.fail(Failure{Code: http.StatusGone})
	default:
		for _, c := range t.history[sort.Search(len(t.history), func(i int) bool { return t.history[i].version > from }):] {
			w.offer(c)
		}
	}
	resp := respond(http.StatusOK, q.codec.contentType(), nil)
	resp.Body = &watchBody{ctx, w}
	return resp, nil
}

func (w *Watch) tick(bookmarks bool, timeout time.Duration) {
	w.timer.Reset(bookmarkEvery)
	if bookmarks {
		w.bookmark()
	}
	if !w.held && timeout > 0 && time.Since(w.Time) >= timeout {
		w.finish(io.EOF)
	}
}

type watchBody struct {
	ctx context.Context
	w   *Watch
}

func (b *watchBody) Read(p []byte) (int, error) {
	for b.ctx.Err() == nil {
		if n, err := b.w.take(p); n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		select {
		case <-b.w.wake:
		case <-b.ctx.Done():
		}
	}
	return 0, b.ctx.Err()
}

func (b *watchBody) Close() error {
	b.w.Cut()
	return nil
}

func (w *Watch) take(p []byte) (n int, err error) {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	if w.visible == 0 {
		return 0, w.end
	}
	for w.visible > 0 && n < len(p) {
		copied := copy(p[n:], w.frames[0])
		if n, w.frames[0] = n+copied, w.frames[0][copied:]; len(w.frames[0]) == 0 {
			w.frames[0], w.frames = nil, w.frames[1:]
			w.visible--
		}
	}
	return n, nil
}
