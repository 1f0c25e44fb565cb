package feed

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"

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

// survived reports whether the watch may go on after an outage. After a restart none is
// tried: the server's history is gone, and etcd may have been restored. Otherwise etcd must
// still have reached the watch's version, since a watch from the future is accepted and stays silent.
func (f *Feed) survived(ctx context.Context) bool {
	outages := f.env.Client.Outages()
	version, err := strconv.ParseUint(string(f.resourceVersion), 10, 64)
	if err != nil || outages.Restarts != f.outages.Restarts {
		return false
	}
	version = max(version, f.env.witnesses.latest(f.query.Resource.GroupResource())) // a joiner's LIST may be ahead of the watch
	return version <= f.env.revisionAfter(ctx, outages.All, f.query)
}

// revision is etcd's, as one request found it after an outage.
type revision struct {
	outage uint32
	known  chan struct{}
	value  uint64 // 0 if the request failed; set before known closes
}

// revisionAfter sends one request for all the feeds that ask about an outage. It is for
// Namespaces if they are watched, and otherwise for what the first of them watches.
func (e *Env) revisionAfter(ctx context.Context, outage uint32, q Query) uint64 {
	e.mu.Lock()
	r := e.revision
	first := r == nil || r.outage < outage
	if first {
		r = &revision{outage: outage, known: make(chan struct{})}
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
	request := q.request(true, url.Values{"limit": {"1"}})
	request.Bulk = false
	s, err := e.open(ctx, request, firstPatience)
	var text string
	if err == nil {
		text, _, err = wire.ReadPage(s.format, s, func(*wire.Object) {})
		err = s.close(err)
	}
	if err != nil {
		e.Log.V(1).Info("Listing again after an outage, for lack of the server's version", "cause", q.failed("list", err))
	}
	value, _ := strconv.ParseUint(text, 10, 64) // 0 makes every watch list again
	return value
}
