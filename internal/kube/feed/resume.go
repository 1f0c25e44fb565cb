package feed

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// resumable reports whether a watch that failed with err may go on from its version.
func resumable(err error) bool {
	code := client.Code(err)
	if code == 0 {
		return !errors.Is(err, wire.ErrMalformed)
	}
	return code == http.StatusTooManyRequests || code == http.StatusForbidden ||
		code >= 500 && !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// unexplained reports whether the server may have gone away behind a failure.
func unexplained(err error) bool { return client.Code(err) == 0 || client.Code(err) >= 500 }

// survived reports whether the watch may go on after a break. After a restart none is
// tried: the server's history is gone, and etcd may have been restored. Otherwise etcd must
// still have reached the watch's version, since a watch from the future is accepted and stays silent.
func (f *Feed) survived(ctx context.Context, broke time.Time) bool {
	version, err := strconv.ParseUint(string(f.resourceVersion), 10, 64)
	if err != nil || f.outdated() {
		return false
	}
	version = max(version, f.env.witnesses.latest(f.query.Resource.GroupResource())) // a joiner's LIST may be ahead of the watch
	return version <= f.env.revisionAfter(ctx, broke, f.query)
}

// outdated reports whether the server may have restarted since the last load.
func (f *Feed) outdated() bool { return f.restarts.Load() != f.env.Client.Restarts() }

// doubt ends the watches that are older than a restart. A front may keep them open with nothing behind them.
func (e *Env) doubt() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for f := range e.running {
		f.mu.Lock()
		if f.current != nil && f.outdated() {
			f.current.cancel(errReload)
		}
		f.mu.Unlock()
	}
}

// revision is etcd's, as one request found it.
type revision struct {
	asked time.Time
	known chan struct{}
	value uint64 // 0 if the request failed; set before known closes
}

// revisionAfter sends one request for all the feeds that broke before it. It is for
// Namespaces if they are watched, and otherwise for what the first of them watches.
func (e *Env) revisionAfter(ctx context.Context, broke time.Time, q Query) uint64 {
	e.mu.Lock()
	r := e.revision
	first := r == nil || r.asked.Before(broke)
	if first {
		r = &revision{asked: time.Now(), known: make(chan struct{})}
		e.revision = r
		for f := range e.running {
			if f.query.Resource == client.Namespaces {
				q = f.query
			}
		}
	}
	e.mu.Unlock()
	if first {
		r.value = e.readRevision(ctx, q)
		close(r.known)
	}
	select {
	case <-r.known:
		return r.value
	case <-ctx.Done():
		return 0
	}
}

func (e *Env) readRevision(ctx context.Context, q Query) uint64 {
	q.Labels, q.Form = "", Metadata // with a selector, the server would look through all objects for a match
	request := q.request(true, url.Values{"limit": {"1"}}, "")
	request.Bulk = false
	s, err := e.open(ctx, request, firstPatience)
	var meta metav1.ListMeta
	if err == nil {
		meta, err = wire.ReadPage(s.format, s, func(*wire.Object) {})
		err = s.close(err)
	}
	if err != nil {
		e.Log.V(1).Info("Listing again after a break, for lack of the server's version", "cause", q.failed("list", err))
	}
	value, _ := strconv.ParseUint(meta.ResourceVersion, 10, 64) // 0 makes every watch list again
	return value
}
