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
		{"a long read is cut", 120, 8 * time.Second, io.ErrUnexpectedEOF, 30},
		{"a quick page doubles", 30, time.Millisecond, nil, 60},
		{"a last page that is not full does not", 1, time.Millisecond, nil, 60},
		{"nor does a slow one", 60, 2 * time.Second, nil, 60},
		{"the version expires", 0, time.Millisecond, expired, 240},
		{"the server finds nothing in time", 0, time.Minute, timeout, 60},
		{"after a page has failed, none doubles", 60, time.Millisecond, nil, 60},
	} {
		p.learn(step.items, step.took, step.err)
		assert.Equal(t, step.size, p.size, step.why)
	}
}

func TestPassingTimeoutsDoNotShrinkThePagesForGood(t *testing.T) {
	var p paging
	for range 5 {
		p.learn(0, time.Minute, apierrors.NewTimeoutError("", 0))
	}
	assert.Equal(t, leastPage, p.size)
	p.relax(time.Minute)
	assert.Equal(t, 2*leastPage, p.size)
	p.relax(longRead / 2)
	assert.Zero(t, p.size)
}
