package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/go-logr/logr"
)

var errGoexit = errors.New("the call ended its goroutine without returning")

// Call runs user code in the slot and passes its result to done. A call that is
// still running shortly after its timeout gives up the slot, so that it blocks
// only its own tenant, and overdue is told. A timeout of zero means none. It is for
// the caller to end ctx by then.
func (s *Slot) Call(ctx context.Context, timeout time.Duration, fn func(context.Context) error, overdue func(), done func(error)) {
	if timeout > 0 {
		// The margin lets a call that honours its context return in peace.
		s.watch(timeout+min(timeout/4, 250*time.Millisecond), overdue)
		defer func() {
			// A watchdog that has fired must not free the slot under the worker's next task.
			if !s.watchdog.Stop() {
				s.Release()
			}
		}()
	}
	err := errGoexit
	defer func() { done(err) }()
	err = Guard(ctx, fn)
}

func (s *Slot) watch(limit time.Duration, overdue func()) {
	s.overdue = overdue
	if s.watchdog != nil {
		s.watchdog.Reset(limit)
		return
	}
	s.watchdog = time.AfterFunc(limit, func() {
		s.Release()
		s.overdue()
	})
}

// Guard runs fn and turns a panic into an error. The stack goes to ctx's logger.
func Guard(ctx context.Context, fn func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
			logr.FromContextOrDiscard(ctx).Error(err, "Recovered from a panic", "stack", string(debug.Stack()))
		}
	}()
	return fn(ctx)
}
