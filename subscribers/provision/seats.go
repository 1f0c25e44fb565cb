package provision

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
)

const (
	// keptSeats slow requests are never withdrawn, so a webhook that is only slow still lets work through.
	// A server with default settings leaves an account at least 24 seats.
	keptSeats = 8
	// seatWait is how long a request that needs nothing but a seat may take.
	seatWait = 500 * time.Millisecond

	needsASeat  = "/version"
	needsNoSeat = "/livez" // flow control exempts it, and it asks etcd up to once a second
)

// seats keeps requests that hang from blocking the rest at the server. Its flow control runs only so
// many of an account's requests at once, and one that waits for a webhook holds its seat meanwhile.
type seats struct {
	get  func(ctx context.Context, path string) error
	wake chan struct{}

	mu       sync.Mutex
	slow     []*seat // the oldest first
	answered time.Time
}

// A seat is one request in flight.
type seat struct {
	canWait  bool // it is for a new tenant or a retry, and not a repair
	ended    bool
	withdraw context.CancelCauseFunc
}

func newSeats(get func(ctx context.Context, path string) error) *seats {
	return &seats{get: get, wake: make(chan struct{}, 1)}
}

// take follows a request until leave is called. It calls onSlow if that takes longer than slowAfter.
// The returned context ends with errHung if the request is withdrawn.
func (s *seats) take(ctx context.Context, canWait bool, onSlow func()) (_ context.Context, leave func(answered bool)) {
	ctx, cancel := context.WithCancelCause(ctx)
	taken := &seat{canWait: canWait, withdraw: cancel}
	timer := time.AfterFunc(slowAfter, func() {
		s.turnedSlow(taken)
		if onSlow != nil {
			onSlow()
		}
	})
	return ctx, func(answered bool) {
		timer.Stop()
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		taken.ended = true
		s.slow = slices.DeleteFunc(s.slow, func(other *seat) bool { return other == taken })
		if answered {
			s.answered = time.Now()
		}
	}
}

func (s *seats) turnedSlow(taken *seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !taken.ended {
		s.slow = append(s.slow, taken)
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *seats) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		for s.look(ctx) {
			if !dispatch.Sleep(ctx, slowAfter/2) {
				return
			}
		}
	}
}

// look withdraws requests if a working server answers none, and there is no room for more.
// It reports whether to look again.
func (s *seats) look(ctx context.Context) bool {
	began := time.Now()
	s.mu.Lock()
	slow, answered := len(s.slow), s.answered
	s.mu.Unlock()
	if slow <= keptSeats || began.Sub(answered) < slowAfter {
		return slow > keptSeats
	}
	if !s.serverWorks(ctx) {
		return true
	}
	// Beyond maxYielded, it is our own workers that have run out. Both ways, a server that has only just come back gets time to answer.
	if slow > maxYielded && dispatch.Sleep(ctx, seatWait) || !s.oneIsFree(ctx) {
		s.withdraw(began)
	}
	return true
}

// serverWorks waits for the answer however late it is, since asking again would only get the last verdict on etcd.
func (s *seats) serverWorks(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, hungAfter)
	defer cancel()
	began := time.Now()
	err := s.get(ctx, needsNoSeat)
	return time.Since(began) < slowAfter && client.Code(err) < http.StatusInternalServerError
}

func (s *seats) oneIsFree(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, seatWait)
	defer cancel()
	return s.get(ctx, needsASeat) == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded)
}

// withdraw spares the repairs if they are few, since they may only be queued behind the others.
func (s *seats) withdraw(unlessAnsweredAfter time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.slow) <= keptSeats || s.answered.After(unlessAnsweredAfter) {
		return
	}
	excess := s.slow[keptSeats:]
	repairs := slices.DeleteFunc(slices.Clone(excess), func(taken *seat) bool { return taken.canWait })
	if len(repairs) > keptSeats {
		repairs = nil
	}
	for _, taken := range excess {
		if !slices.Contains(repairs, taken) {
			taken.withdraw(errHung)
		}
	}
	s.slow = append(s.slow[:keptSeats], repairs...)
}
