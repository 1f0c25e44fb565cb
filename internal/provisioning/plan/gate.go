package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// window is the time that MaxDeletes covers, and for which an approval lasts.
	window = time.Hour
	// smallSweep is the most namespaces that are swept without asking what share they are.
	smallSweep = 5
	// maxListed keeps the record within a ConfigMap's size. Namespaces past it are held all the same.
	maxListed = 8000
)

// A Cause is why deletions are held.
type Cause string

// The causes.
const (
	OverBudget   Cause = "budget"
	LargeSweep   Cause = "sweep"
	NoObjects    Cause = "empty"
	NotCountable Cause = "record"
)

// A Hold is the deletions in one namespace that wait for approval. The zero value is none.
type Hold struct {
	Count int   `json:"count"`
	Cause Cause `json:"cause"`
}

// Explain gives the reason for a hold, and the way out.
func (r *Record) Explain(cause Cause) string {
	const approve = `if that is meant, run "tenantry approve"`
	switch cause {
	case OverBudget:
		return "more deletions were due in one hour than provision.maxDeletes allows; " + approve
	case LargeSweep:
		return r.Suspicion + ", which looks like a mistake in the selector or the list; " + approve + " or restart with --force-sweep"
	case NoObjects:
		return "the config lists no objects at all; " + approve + " or restart with --force-sweep"
	case NotCountable:
		return "provision.maxDeletes cannot be counted, because the record cannot be stored; see the log for why"
	}
	return string(cause) + "; " + approve // written by a later release
}

// A Gate is the only place that allows a delete. All that it remembers is in the record,
// so another replica, or this one after a restart, judges alike.
type Gate struct {
	Config Config
	Empty  bool // the config lists no objects
	Force  bool // neither an empty config nor a large sweep is a mistake
}

// A Request is all that is to be deleted in one namespace.
type Request struct {
	Namespace string
	Ready     int  // deletes that can be sent now
	Later     int  // those that wait for other steps
	Unseen    bool // the namespace left while no process watched
}

// Admit returns how many of the ready deletes may be sent, and what is held. It changes r,
// which must be stored before the first is sent. A request for nothing ends a hold.
func (g Gate) Admit(r *Record, req Request, now time.Time) (granted int, hold Hold) {
	ns := req.Namespace
	r.expire(now)
	switch {
	case req.Ready+req.Later == 0:
		delete(r.Approved, ns)
		r.hold(ns, Hold{})
		return 0, Hold{}
	case req.Ready == 0:
		return 0, r.Held[ns]
	}

	granted = min(req.Ready, r.Approved[ns])
	if granted == r.Approved[ns] {
		delete(r.Approved, ns)
	} else {
		r.Approved[ns] -= granted
	}
	cause := g.objection(r, req)
	if cause == "" {
		granted, cause = granted+g.spend(r, req.Ready-granted, now), OverBudget
	}
	if granted < req.Ready {
		hold = Hold{req.Ready - granted + req.Later, cause}
	}
	r.hold(ns, hold)
	return granted, hold
}

// objection is what holds a request, however much of the budget is left. The causes that are
// remembered only by their holds come first, so that a passing one never takes their place.
func (g Gate) objection(r *Record, req Request) Cause {
	switch limited := g.limit(r) != 0; {
	case r.Held[req.Namespace].Cause == OverBudget:
		return OverBudget // the next hour must not finish what this one was kept from
	case req.Unseen && !g.Force && r.holds(LargeSweep):
		return LargeSweep
	case g.Empty && !g.Force:
		return NoObjects
	case limited && r.Volatile:
		return NotCountable
	case limited && r.holds(OverBudget):
		return OverBudget
	}
	return ""
}

func (g Gate) limit(r *Record) int {
	if g.Config.MaxDeletes != 0 {
		return g.Config.MaxDeletes
	}
	return r.EarlierLimit
}

// spend takes up to n deletes from the budget, and returns how many it got.
func (g Gate) spend(r *Record, n int, now time.Time) int {
	left := g.limit(r)
	if left == 0 {
		return n
	}
	for _, s := range r.Spent {
		left -= s.Count
	}
	n = min(n, max(left, 0))
	minute := now.UTC().Truncate(time.Minute)
	switch last := len(r.Spent) - 1; {
	case n == 0:
	case last >= 0 && !r.Spent[last].Minute.Before(minute):
		r.Spent[last].Count += n
	default:
		r.Spent = append(r.Spent, Spending{minute, n})
	}
	return n
}

// A Census counts, over all shards, the objects that a sweep of each namespace would take.
type Census struct {
	Tenants int            // namespaces that have some, and are selected
	Strays  map[string]int // those that have some, and are not
	Partial bool           // some kind could not be listed
}

// CensusOf sorts the counts of all namespaces.
func CensusOf(counts map[string]int, selected func(namespace string) bool) Census {
	strays := maps.Clone(counts)
	maps.DeleteFunc(strays, func(namespace string, _ int) bool { return selected(namespace) })
	return Census{Tenants: len(counts) - len(strays), Strays: strays}
}

// Survey brings r up to date with a census, and holds a sweep that looks like a typing
// mistake. After a change of selector it must come before any tenant is provisioned, or
// the wrongly chosen would count as tenants.
func (g Gate) Survey(r *Record, c Census) {
	// Without a whole verdict that was stored, the wrong ones may have been provisioned by now.
	strict := r.Volatile || r.Unsure || c.Partial
	r.Unsure = c.Partial
	if !c.Partial {
		maps.DeleteFunc(r.Held, func(ns string, hold Hold) bool { return hold.Cause == LargeSweep && c.Strays[ns] == 0 })
		r.Keeping = g.Config.Keep || r.Keeping && len(c.Strays) > 0
	}
	gone, all := len(c.Strays), len(c.Strays)+c.Tenants
	if g.Force || r.Keeping || gone <= smallSweep || 2*gone <= all && !strict {
		return
	}
	if !r.holds(LargeSweep) {
		r.Suspicion = fmt.Sprintf("%d of the %d provisioned namespaces are no longer tenants", gone, all)
	}
	for _, ns := range slices.Sorted(maps.Keys(c.Strays)) {
		if hold := r.Held[ns]; r.Approved[ns] == 0 && hold.Cause != OverBudget {
			r.hold(ns, Hold{cmp.Or(hold.Count, c.Strays[ns]), LargeSweep})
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
	if r.Approved == nil {
		r.Approved = map[string]int{}
	}
	for ns, hold := range held {
		r.Approved[ns] += hold.Count
	}
	r.Held, r.Suspicion, r.ApprovedAt = nil, "", now.UTC()
	return held
}

// Settled reports whether asking the gate again about a hold would change nothing.
func (r *Record) Settled(ns string, hold Hold) bool {
	stored, listed := r.Held[ns]
	return r.Approved[ns] == 0 && (stored == hold || !listed && r.full())
}

func (r *Record) full() bool { return len(r.Held)+len(r.Approved) >= maxListed }

func (r *Record) hold(ns string, hold Hold) {
	_, listed := r.Held[ns]
	switch {
	case hold.Count == 0:
		delete(r.Held, ns)
	case r.Held == nil:
		r.Held = map[string]Hold{ns: hold}
	case listed || !r.full():
		r.Held[ns] = hold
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
	if now.Sub(r.ApprovedAt) >= window {
		r.Approved, r.ApprovedAt = nil, time.Time{}
	}
	if !now.Before(r.EarlierUntil) {
		r.EarlierLimit, r.EarlierUntil = 0, time.Time{}
	}
}
