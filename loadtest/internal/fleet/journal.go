package fleet

import (
	"slices"
	"sync"
	"time"
)

// A span is a time in which a replica worked on a tenant: a membership, or the instant
// of a write or of a handler's call.
type span struct {
	replica, tenant string
	epoch           uint64    // 0 for an instant
	from, to        time.Time // to is zero while it lasts
	served          bool
}

// A pause is a time in which a replica was stopped, or was finding out that it had been.
type pause struct {
	replica  string
	from, to time.Time
	epoch    uint64 // memberships up to this one date from before it
}

type membership struct{ replica, tenant string }

// A Journal is what the replicas of a fleet have done. Its zero value is empty.
type Journal struct {
	mu     sync.Mutex // guards all below
	events []Event    // all but the handlers' calls
	spans  []*span
	open   map[membership]*span
	pauses []pause
	epoch  uint64 // the highest so far
}

func (j *Journal) add(e Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	key := membership{e.Replica, e.Tenant}
	current := j.open[key]
	switch {
	case e.Kind == began && current == nil:
		if j.open == nil {
			j.open = map[membership]*span{}
		}
		j.open[key] = &span{replica: e.Replica, tenant: e.Tenant, epoch: e.Epoch, from: e.At}
		j.spans, j.epoch = append(j.spans, j.open[key]), max(j.epoch, e.Epoch)
	case e.Kind == served && current != nil:
		current.served = true
	case e.Kind == ended && current != nil:
		current.to = e.At
		delete(j.open, key)
	case e.Kind == handled, e.Kind == Requested && e.Tenant != "" && e.Tenant != home:
		j.spans = append(j.spans, &span{replica: e.Replica, tenant: e.Tenant, from: e.At, to: e.At})
		if current != nil {
			e.Epoch = current.epoch
		}
	}
	if e.Kind != handled {
		j.events = append(j.events, e)
	}
}

// died ends a replica's memberships.
func (j *Journal) died(replica string, at time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for key, s := range j.open {
		if key.replica == replica {
			s.to = at
			delete(j.open, key)
		}
	}
}

// Events returns the events since a time that pass a test. A write to a tenant carries
// the epoch of the membership in which it was answered.
func (j *Journal) Events(since time.Time, test func(Event) bool) (events []Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.events {
		if !e.At.Before(since) && test(e) {
			events = append(events, e)
		}
	}
	return events
}

// Begun counts the memberships that have begun since a time in the tenants that pass a test.
func (j *Journal) Begun(since time.Time, test func(tenant string) bool) int {
	return len(j.Events(since, func(e Event) bool { return e.Kind == began && test(e.Tenant) }))
}

// memberships returns copies of a replica's open memberships.
func (j *Journal) memberships(replica string) (spans []span) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for key, s := range j.open {
		if key.replica == replica {
			spans = append(spans, *s)
		}
	}
	return spans
}

func (j *Journal) highestEpoch() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.epoch
}

func (j *Journal) paused(p pause) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pauses = append(j.pauses, p)
}

// running returns the part of s in which its replica counts as running.
func (j *Journal) running(s span, now time.Time) (part span, ok bool) {
	if s.to.IsZero() {
		s.to = now
	}
	for _, p := range j.pauses {
		switch {
		case p.replica != s.replica || s.epoch > p.epoch || !s.to.After(p.from) || s.from.After(p.to):
		case s.from.After(p.from):
			return s, false
		default:
			s.to = p.from
		}
	}
	return s, true
}

// An Overlap is the start of work on a tenant while another replica was at it.
type Overlap struct {
	Tenant, First, Second string
	At                    time.Time
}

// Overlaps returns every Overlap so far.
func (j *Journal) Overlaps() (overlaps []Overlap) {
	j.mu.Lock()
	defer j.mu.Unlock()
	byTenant, now := map[string][]span{}, time.Now()
	for _, s := range j.spans {
		if part, ok := j.running(*s, now); ok {
			byTenant[s.tenant] = append(byTenant[s.tenant], part)
		}
	}
	for tenant, spans := range byTenant {
		slices.SortFunc(spans, func(a, b span) int { return a.from.Compare(b.from) })
		busyUntil := map[string]time.Time{}
		for _, s := range spans {
			for other, until := range busyUntil {
				if other != s.replica && until.After(s.from) {
					overlaps = append(overlaps, Overlap{tenant, other, s.replica, s.from})
				}
			}
			if s.to.After(busyUntil[s.replica]) {
				busyUntil[s.replica] = s.to
			}
		}
	}
	slices.SortFunc(overlaps, func(a, b Overlap) int { return a.At.Compare(b.At) })
	return overlaps
}
