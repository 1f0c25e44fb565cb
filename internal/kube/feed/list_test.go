package feed

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestPagesFindASizeThatWorks(t *testing.T) {
	timeout, expired := apierrors.NewTimeoutError("", 0), apierrors.NewResourceExpired("")
	var p paging
	for _, step := range []struct {
		why   string
		items int
		took  time.Duration
		err   error
		size  int
	}{
		{"a whole list needs no pages", 1000, time.Minute, nil, 0},
		{"a quick failure is not the list's fault", 7, time.Millisecond, io.ErrUnexpectedEOF, 0},
		{"a long read is cut", 7, 8 * time.Second, io.ErrUnexpectedEOF, 1},
		{"a quick page doubles", 1, time.Millisecond, nil, 2},
		{"a last page that is not full does not", 1, time.Millisecond, nil, 2},
		{"nor does a slow one", 2, 2 * time.Second, nil, 2},
		{"the version expires", 0, time.Millisecond, expired, 8},
		{"the server finds nothing in time", 0, time.Minute, timeout, 2},
		{"after a page has failed, none doubles", 2, time.Millisecond, nil, 2},
	} {
		p.learn(step.items, step.took, step.err)
		assert.Equal(t, step.size, p.size, step.why)
	}
}
