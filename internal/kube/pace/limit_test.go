package pace

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRequestsThatHangLeaveRoomForMoreUrgentOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, answer := NewLimit(), make(chan struct{})
		defer close(answer)
		var sent, refused atomic.Int32
		for u, inFlight := range []int32{Retrying: 8, Joining: 16, Repairing: 20} {
			for range 20 {
				go func() {
					if err := l.Within(t.Context(), Urgency(u), func() error { sent.Add(1); <-answer; return nil }); errors.Is(err, ErrBusy) {
						refused.Add(1)
					}
				}()
			}
			synctest.Wait()
			assert.Equal(t, inFlight, sent.Load())
		}
		time.Sleep(StuckAfter - time.Millisecond)
		assert.Zero(t, refused.Load(), "a short stall fails nobody")
		time.Sleep(time.Second)
		assert.EqualValues(t, 60-20, refused.Load())
	})
}

func TestLateAnswersFailNobodyWhoWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, errs := NewLimit(), make(chan error)
		time.Sleep(time.Hour)
		for range 100 {
			go func() {
				errs <- l.Within(t.Context(), Joining, func() error { time.Sleep(2 * time.Second); return nil })
			}()
		}
		for range 100 {
			assert.NoError(t, <-errs)
		}
	})
}
