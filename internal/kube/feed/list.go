package feed

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

const (
	// longRead is how long a list must have lasted for its end to be blamed on its length.
	longRead = time.Second
	// firstPage is the size to try when the server ran out of time before it sent anything.
	firstPage = 500
)

// list loads everything by LIST: a streaming list would make the server walk every namespace.
// It is consistent if floor is 0. Otherwise it reads the server's cache, and fails with
// errBehind if that is older than floor.
//
// It is one request, unless an earlier one outlasted the server's request timeout. It is then
// read in pages, which the server takes from one version.
func (e *Env) list(ctx context.Context, q *Query, floor uint64, retry *Retry, load Load) error {
	params, sent := url.Values{}, e.witnesses.now()
	if retry.pageSize > 0 {
		floor = 0 // the cache is not read in pages
		params.Set("limit", strconv.Itoa(retry.pageSize))
	} else if floor > 0 {
		params.Set("resourceVersion", "0")
	}
	resourceVersion, next, err := e.page(ctx, q, params, retry, load)
	for err == nil && next != "" {
		params.Set("continue", next)
		_, next, err = e.page(ctx, q, params, retry, load)
	}
	if err != nil {
		return q.failed("list", err)
	}
	if err := e.witnesses.check(q.Resource.GroupResource(), sent, floor, resourceVersion); err != nil {
		return err
	}
	load.Commit(resourceVersion)
	return nil
}

func (e *Env) page(ctx context.Context, q *Query, params url.Values, retry *Retry, load Load) (resourceVersion, next string, err error) {
	began, items := time.Now(), 0
	s, err := e.open(ctx, q.request(true, params), retry.patience())
	if err == nil {
		visit := func(o *wire.Object) {
			items++
			load.Add(o)
		}
		if retry.pageSize > 0 {
			resourceVersion, next, err = wire.ReadPage(s.format, s, visit)
		} else {
			resourceVersion, err = wire.ReadList(s.format, s, visit)
		}
		err = s.close(err)
	}
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, ErrStalled), time.Since(began) < longRead:
	case items > 0:
		retry.pageSize = max(items/4, 1)
	case apierrors.IsTimeout(err) && retry.pageSize == 0:
		retry.pageSize = firstPage
	}
	return resourceVersion, next, err
}
