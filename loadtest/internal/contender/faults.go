package contender

import (
	"errors"
	"net/http"
	"time"

	"github.com/tenantry/tenantry/internal/testing/faults"
)

func anyFault() faults.Fault {
	return faults.OneOf(
		faults.Status(http.StatusServiceUnavailable),
		faults.Status(http.StatusTooManyRequests),
		faults.Status(http.StatusForbidden),
		faults.Status(http.StatusGone),
		faults.Cut,
		loseReply,
		faults.CutReply(40),
		faults.Delay(time.Second))
}

// loseReply lets the server act, and keeps even the status from the client.
func loseReply(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	return nil, errors.Join(faults.ErrCut, resp.Body.Close())
}
