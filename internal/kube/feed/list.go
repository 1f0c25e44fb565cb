package feed

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

const (
	// longRead is how long a list must have lasted for its end to be blamed on its length.
	longRead = time.Second
	// firstPage is the size to try when the server ran out of time before it sent anything.
	firstPage = 500
	// leastPage is too small to be the reason for a failure.
	leastPage = 20
	// resizes bounds the page sizes that one call of List tries.
	resizes = 5
)

// paging is how a query's lists are read. Its zero value reads each in one request.
type paging struct {
	size int
	// quick is the time below which a page could be twice as large. It is zero once a
	// page has failed, so that a list does not grow into the same failure for ever.
	quick time.Duration
}

// learn sizes the next page from one that took that long for its items, and ended with err.
func (p *paging) learn(items int, took time.Duration, err error) {
	switch {
	case err == nil:
		if took < p.quick && items >= p.size {
			p.size *= 2
		}
	case apierrors.IsResourceExpired(err): // the pages took longer than etcd keeps their version
		p.size *= 4
	case errors.Is(err, ErrStalled), took < longRead:
	case items > 0 && p.size == 0:
		*p = paging{max(items/4, leastPage), took / 8}
	case items > 0:
		*p = paging{size: max(items/4, leastPage)}
	case apierrors.IsTimeout(err) && p.size == 0:
		*p = paging{size: firstPage}
	case apierrors.IsTimeout(err):
		*p = paging{size: max(p.size/4, leastPage)}
	}
}

// relax follows a list that was read to its end. What made its pages small may have passed.
func (p *paging) relax(took time.Duration) {
	if took < longRead {
		*p = paging{}
	}
	p.size *= 2
}

// List makes one attempt at a load outside any feed, and more only to try another size of page.
// begin is called for each once it has a slot, just before its request is sent.
func (e *Env) List(ctx context.Context, q Query, retry *Retry, begin func() Load) (err error) {
	for range resizes {
		before := retry.paging.size
		err = e.gated(ctx, retry.class(), func() error { return e.list(ctx, &q, 0, retry, begin()) })
		if err == nil || retry.paging.size == before {
			break
		}
	}
	return err
}

// list loads everything by LIST: a streaming list would make the server walk every namespace.
// It is consistent if floor is 0. Otherwise it reads the server's cache, and fails with
// errBehind if that is older than floor.
//
// It is one request, unless an earlier one outlasted the server's request timeout. It is then
// read in pages, which the server takes from one version.
func (e *Env) list(ctx context.Context, q *Query, floor uint64, retry *Retry, load Load) error {
	params, sent, began := url.Values{}, e.witnesses.now(), time.Now()
	if retry.paging.size > 0 {
		floor = 0 // the cache is not read in pages
	} else if floor > 0 {
		params.Set("resourceVersion", "0")
	}
	first, err := e.page(ctx, q, params, retry, load)
	for page := first; err == nil && page.Continue != ""; {
		params.Set("continue", page.Continue)
		page, err = e.page(ctx, q, params, retry, load)
	}
	if err != nil {
		return q.failed("list", err)
	}
	if err := e.witnesses.check(q.Resource.GroupResource(), sent, floor, first.ResourceVersion); err != nil {
		return err
	}
	retry.paging.relax(time.Since(began))
	if q.Census {
		e.filters.served.Store(first.ShardInfo != nil)
	}
	load.Commit(first.ResourceVersion)
	return nil
}

func (e *Env) page(ctx context.Context, q *Query, params url.Values, retry *Retry, load Load) (meta metav1.ListMeta, err error) {
	if retry.paging.size > 0 {
		params.Set("limit", strconv.Itoa(retry.paging.size))
	}
	began, items := time.Now(), 0
	var s *stream
	err = e.filtered(q.filter(true), func(filter string) (err error) {
		s, err = e.open(ctx, q.request(true, params, filter), retry.patience())
		return err
	})
	if err == nil {
		visit := func(o *wire.Object) {
			items++
			load.Add(o)
		}
		switch {
		case q.Form.IsTable():
			meta, err = wire.ReadTable(s, q.Columns, visit)
		case retry.paging.size > 0:
			meta, err = wire.ReadPage(s.format, s, visit)
		default:
			meta, err = wire.ReadList(s.format, s, visit)
		}
		err = s.close(err)
	}
	if ctx.Err() == nil {
		retry.paging.learn(items, time.Since(began), err)
	}
	return meta, err
}
