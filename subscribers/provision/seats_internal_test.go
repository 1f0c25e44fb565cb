package provision

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/dispatch"
)

func TestWhichSlowRequestsAreWithdrawn(t *testing.T) {
	type requests struct {
		count   int
		canWait bool
	}
	span := func(from, to int) (indexes []int) {
		for i := from; i < to; i++ {
			indexes = append(indexes, i)
		}
		return indexes
	}
	for name, c := range map[string]struct {
		full, answering bool // the server
		livez           func(context.Context) error
		sent            []requests
		withdrawn       []int
	}{
		"none while the server has room":      {sent: []requests{{100, true}}},
		"none while it answers others":        {full: true, answering: true, sent: []requests{{200, true}}},
		"none of a few":                       {full: true, sent: []requests{{keptSeats, true}}},
		"none while it stands still":          {full: true, livez: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, sent: []requests{{200, true}}},
		"none while it is slow at everything": {full: true, livez: func(ctx context.Context) error { dispatch.Sleep(ctx, slowAfter); return nil }, sent: []requests{{200, true}}},
		"none while it has lost etcd":         {full: true, livez: func(context.Context) error { return apierrors.NewInternalError(errors.New("etcd")) }, sent: []requests{{200, true}}},
		"also if its health is closed to us":  {full: true, livez: func(context.Context) error { return apierrors.NewUnauthorized("") }, sent: []requests{{40, true}}, withdrawn: span(keptSeats, 40)},
		"all but the oldest":                  {full: true, sent: []requests{{40, true}}, withdrawn: span(keptSeats, 40)},
		"not a repair that is behind them":    {full: true, sent: []requests{{40, true}, {1, false}}, withdrawn: span(keptSeats, 40)},
		"repairs, if it is they that hang":    {full: true, sent: []requests{{40, false}}, withdrawn: span(keptSeats, 40)},
		"those that would keep their workers": {sent: []requests{{maxYielded + 1, true}}, withdrawn: span(keptSeats, maxYielded+1)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSeats(func(ctx context.Context, path string) error {
					if path == needsNoSeat && c.livez != nil {
						return c.livez(ctx)
					}
					if path == needsASeat && c.full {
						<-ctx.Done()
					}
					return ctx.Err()
				})
				go s.run(t.Context())
				var inFlight []context.Context
				for _, group := range c.sent {
					for range group.count {
						ctx, leave := s.take(t.Context(), group.canWait, nil)
						defer leave(false)
						inFlight = append(inFlight, ctx)
						time.Sleep(time.Microsecond)
					}
				}
				for range 100 {
					time.Sleep(slowAfter / 2)
					_, leave := s.take(t.Context(), false, nil)
					leave(c.answering)
				}
				withdrawn := slices.DeleteFunc(span(0, len(inFlight)), func(i int) bool { return !errors.Is(context.Cause(inFlight[i]), errHung) })
				assert.ElementsMatch(t, c.withdrawn, withdrawn)
			})
		})
	}
}
