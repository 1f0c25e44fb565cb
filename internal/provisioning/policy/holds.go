package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// A departure is a mass one if more than fewLeavers, and more than one in massShare, leave within DepartureWindow.
	fewLeavers = 5
	massShare  = 5
	// DepartureWindow is how long a leaver counts.
	DepartureWindow = 5 * time.Minute
	// maxListed keeps the record within a ConfigMap's size. Namespaces past it are held all the same.
	maxListed = 8000
)

// A Hold is the deletions in one namespace that wait for approval. The zero value is none.
type Hold struct {
	Count int   `json:"count"`
	Cause Cause `json:"cause"`
}

// A Census says who has left, over all shards.
type Census struct {
	Tenants int             // namespaces that stay
	Strays  map[string]int  // those that have left, with the objects that they still have
	Excused map[string]bool // those that are back, or deleted
	Partial bool            // some kind could not be listed
}

// Judged reports whether a namespace is held until somebody approves, and not for a cause that may pass.
func (r *Record) Judged(ns string) bool {
	return slices.Contains([]Cause{OverBudget, MassDeparture, LostRecord}, r.Held[ns].Cause)
}

// Leavers returns the namespaces that count towards a mass departure.
func (r *Record) Leavers(c Census) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.Strays)), maps.Keys(r.Departed))
	for ns, hold := range r.Held {
		if hold.Cause == MassDeparture {
			names = append(names, ns)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(ns string) bool { return c.Excused[ns] || r.Approved[ns] > 0 })
}

// Massive reports whether the leavers are too many. If the tenants cannot be counted for sure, a few are enough.
func (r *Record) Massive(c Census, sure bool) bool {
	gone := len(r.Leavers(c))
	return gone > fewLeavers && (massShare*gone > gone+c.Tenants || !sure || r.full())
}

// suspect is Massive, and notes the reason for the holds that follow.
func (r *Record) suspect(c Census, sure bool) bool {
	maps.DeleteFunc(r.Departed, func(ns string, _ int64) bool { return c.Excused[ns] })
	massive := r.Massive(c, sure)
	if gone := len(r.Leavers(c)); massive && !r.holds(MassDeparture) {
		r.Suspicion = fmt.Sprintf("%d of the %d provisioned namespaces are no longer tenants", gone, gone+c.Tenants)
	}
	return massive
}

// depart counts one more leaver, which c must list, and reports whether it is part of a mass departure.
func (r *Record) depart(ns string, c Census, now time.Time) (massive bool) {
	if c.Excused[ns] {
		return false
	}
	if massive = r.suspect(c, true); !massive && r.Departed[ns] == 0 && !r.full() {
		r.Departed = with(r.Departed, ns, now.Unix())
	}
	return massive
}

// Survey brings r up to date with a census, and holds all of a mass departure. After a change of selector
// it must come before any tenant is provisioned, or the wrongly chosen would count as tenants.
func (g Guard) Survey(r *Record, c Census, now time.Time) {
	r.expire(now)
	if r.Missing && !r.Volatile && (c.Tenants+len(c.Strays) > 0 || c.Partial) {
		r.LostUntil = now.UTC().Add(window)
	}
	// Without a whole verdict that was stored, the wrong ones may have been provisioned by now.
	sure := !r.Volatile && !r.Unsure && !c.Partial
	r.Unsure = c.Partial
	if !c.Partial {
		for ns, hold := range r.Held {
			if hold.Cause == MassDeparture && (c.Strays[ns] == 0 || c.Excused[ns]) {
				r.hold(ns, Hold{})
			}
		}
		r.Keeping = g.Config.Keep || r.Keeping && len(c.Strays) > 0
	}
	if g.Force || r.Keeping || !r.suspect(c, sure) {
		return
	}
	for _, ns := range r.Leavers(c) {
		if hold := r.Held[ns]; c.Strays[ns] > 0 && hold.Cause != OverBudget && hold.Cause != LostRecord {
			r.hold(ns, Hold{cmp.Or(hold.Count, c.Strays[ns]), MassDeparture})
		}
	}
}

// Approve lets the deletions that are held now go ahead, and no later ones. It returns them.
func (r *Record) Approve(now time.Time) map[string]Hold {
	held := r.Held
	if len(held) == 0 {
		return nil
	}
	r.expire(now)
	for ns, hold := range held {
		r.allow(ns, hold.Count)
	}
	r.Held, r.Departed, r.Suspicion, r.ApprovedAt = nil, nil, "", now.UTC()
	return held
}

// An Edition changes whenever a held request may get another answer.
type Edition struct {
	generation                            int
	approvedAt                            int64
	volatile, broken, keeping, suspicious bool
}

// Edition returns the record's.
func (r *Record) Edition() Edition {
	return Edition{r.Generation, r.ApprovedAt.UnixNano(), r.Volatile, r.Broken, r.Keeping, r.Suspicion != ""}
}

// Settled reports whether asking the guard again about a hold, in the same edition, would change nothing.
func (r *Record) Settled(ns string, hold Hold) bool {
	stored, listed := r.Held[ns]
	return (r.Approved[ns] == 0 || r.Broken) && (stored == hold || !listed && r.full())
}

func (r *Record) full() bool { return len(r.Held)+len(r.Approved)+len(r.Departed) >= maxListed }

func (r *Record) allow(ns string, n int) {
	if r.Approved = with(r.Approved, ns, r.Approved[ns]+n); r.Approved[ns] == 0 {
		delete(r.Approved, ns)
	}
}

func (r *Record) hold(ns string, hold Hold) {
	if _, listed := r.Held[ns]; hold.Count == 0 {
		delete(r.Held, ns)
	} else if listed || !r.full() {
		r.Held = with(r.Held, ns, hold)
	}
	if len(r.Held) == 0 {
		r.Suspicion = ""
	}
}

func (r *Record) holds(cause Cause) bool {
	for _, hold := range r.Held {
		if hold.Cause == cause {
			return true
		}
	}
	return false
}

func (r *Record) expire(now time.Time) {
	r.Spent = slices.DeleteFunc(r.Spent, func(s Spending) bool { return now.Sub(s.Minute) >= window+time.Minute })
	maps.DeleteFunc(r.Departed, func(_ string, at int64) bool { return now.Sub(time.Unix(at, 0)) > DepartureWindow })
	if now.Sub(r.ApprovedAt) >= window {
		r.Approved, r.ApprovedAt = nil, time.Time{}
	}
	if !now.Before(r.EarlierUntil) {
		r.EarlierLimit, r.EarlierUntil = 0, time.Time{}
	}
	if !now.Before(r.LostUntil) {
		r.LostUntil = time.Time{}
	}
}

func with[V any](entries map[string]V, key string, value V) map[string]V {
	if entries == nil {
		entries = map[string]V{}
	}
	entries[key] = value
	return entries
}
