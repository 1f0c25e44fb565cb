package tenancy

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	ferror "github.com/fission/fission/pkg/error"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry"
)

// Transient reports whether a step that failed with err may succeed if it is only repeated.
func Transient(err error) bool {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		code := status.Status().Code
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || apierrors.IsConflict(err)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	var connection *url.Error
	return errors.As(err, &connection) || errors.Is(err, tenantry.ErrNotSynced)
}

// Create repeats create while it fails for a passing reason, with the function's latest
// state. It gives up when the function is deleted or its tenant leaves.
func Create[T any](ctx context.Context, fn *fv1.Function, create func(context.Context, *fv1.Function) (T, error)) (T, error) {
	ctx, cancel := Bind(ctx, fn.Namespace)
	defer cancel()
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 10 * time.Second}
	for {
		result, err := create(ctx, fn)
		// Fission's own NotFound means that this call waited for another one, whose result is not in the cache.
		if err == nil || !Transient(err) && !ferror.IsNotFound(err) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(backoff.Step()):
		}
		latest, gone := Function(fn.Namespace, fn.Name)
		if gone != nil || latest.UID != fn.UID {
			return result, err
		}
		fn = latest.DeepCopy()
	}
}

// MayUndo is called before a function's workload is made. What it returns says whether a
// failure may delete that workload: not if it was there before, if the step will be
// repeated, or if it failed because the tenant left or the process is stopping.
func MayUndo(fn *fv1.Function, namespace, name string) func(error) bool {
	membership := process.membership(fn.Namespace)
	_, lookup := Deployment(namespace, name)
	return func(err error) bool {
		return apierrors.IsNotFound(lookup) && !Transient(err) && membership.Err() == nil && process.ctx.Err() == nil
	}
}
