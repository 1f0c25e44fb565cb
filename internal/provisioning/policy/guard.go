// Package policy holds provisioning's rules of conduct: which deletes may go ahead, whose config is
// the newest, what is tried again, and what a sweep or a leave waits for. It is pure, and is given the time.
package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// window is the time that MaxDeletes covers, for which an approval lasts, and for which a lost record is missed.
const window = time.Hour

// A Cause is why deletions are held.
type Cause string

// The causes.
const (
	OverBudget    Cause = "budget"
	MassDeparture Cause = "sweep"
	LostRecord    Cause = "lost"
	BrokenRecord  Cause = "broken"
	NoObjects     Cause = "empty"
	NotCountable  Cause = "record"
)

// A Guard is the only place that allows a delete. All that it remembers is in the record,
// so another replica, or this one after a restart, judges alike.
type Guard struct {
	Config    Config
	Manifests []string // their IDs
	Force     bool     // an empty config, a mass departure and a lost record are no mistakes
}

// NewGuard returns the guard of one config.
func NewGuard(install *plan.Install, selector string, listed []string, maxDeletes int, force bool) Guard {
	g := Guard{Config: Config{Keep: install.Keep, MaxDeletes: maxDeletes}, Force: force}
	g.Config.Objects, g.Config.Tenants = install.Digests(selector, listed)
	for i := range install.Templates {
		g.Manifests = append(g.Manifests, plan.ID(&install.Templates[i]))
	}
	return g
}

// A Request is all that is to be deleted in one namespace.
type Request struct {
	Namespace string
	Ready     int  // steps that can be sent now
	Later     int  // deletes that wait for other steps
	Free      bool // the ready steps only take patches off, which MaxDeletes does not count
	Left      bool // the namespace is no longer a tenant
	Unseen    bool // it left while no process watched
}

// A Verdict answers a request.
type Verdict struct {
	Granted           int
	Approved, Counted int // those of the granted that came from an approval, and from the budget
	Hold              Hold
}

// A hearing is what the rules judge.
type hearing struct {
	Guard
	Request
	record           *Record
	held             Cause // what holds the namespace already
	limited, massive bool
}

const (
	approve = `; if that is meant, run "tenantry approve"`
	force   = approve + " or restart with --force-sweep"
)

// rules hold a request, however much of the budget is left. The causes that are remembered
// only by their holds come first, so that a passing one never takes their place.
var rules = []struct {
	cause  Cause
	reason string
	holds  func(hearing) bool
}{
	// The next hour must not finish what this one was kept from.
	{OverBudget, "more deletions were due in one hour than provision.maxDeletes allows" + approve,
		func(h hearing) bool { return h.held == OverBudget }},
	{MassDeparture, ", which looks like a mistake in the labels, the selector or the list" + force,
		func(h hearing) bool { return h.Left && !h.Force && (h.held == MassDeparture || h.massive) }},
	{LostRecord, "the record was lost, and may have held them" + force, func(h hearing) bool {
		return !h.Force && (h.held == LostRecord || !h.record.LostUntil.IsZero() && (h.Unseen || !h.Left))
	}},
	{BrokenRecord, "the record cannot be read, so nothing may be deleted; see the log for how to mend it",
		func(h hearing) bool { return h.record.Broken }},
	{NoObjects, "the config lists no objects at all" + force,
		func(h hearing) bool { return len(h.Manifests) == 0 && !h.Force }},
	{NotCountable, "provision.maxDeletes cannot be counted, because the record cannot be stored; see the log for why",
		func(h hearing) bool { return h.limited && !h.Free && h.record.Volatile }},
	{OverBudget, "",
		func(h hearing) bool {
			return h.limited && !h.Free && (h.record.holds(OverBudget) || !h.Force && h.record.holds(LostRecord))
		}},
}

func (h hearing) objection() Cause {
	for _, rule := range rules {
		if rule.holds(h) {
			return rule.cause
		}
	}
	return ""
}

// Explain gives the reason for a hold, and the way out.
func (r *Record) Explain(cause Cause) string {
	for _, rule := range rules {
		if rule.cause == cause && cause == MassDeparture {
			return r.Suspicion + rule.reason
		} else if rule.cause == cause {
			return rule.reason
		}
	}
	return string(cause) + approve // written by a later release
}

// Admit says how many of the ready steps may be sent, and what is held. It changes r, which must be stored
// before the first is sent. A request for nothing ends a hold. c matters only for a namespace that has left.
func (g Guard) Admit(r *Record, req Request, c Census, now time.Time) (v Verdict) {
	ns := req.Namespace
	r.expire(now)
	if req.Ready+req.Later == 0 {
		delete(r.Approved, ns)
		r.hold(ns, Hold{})
	}
	if req.Ready == 0 {
		return Verdict{Hold: r.Held[ns]}
	}
	if !r.Broken {
		v.Granted = min(req.Ready, r.Approved[ns])
		v.Approved = v.Granted
		r.allow(ns, -v.Granted)
	}
	h := hearing{Guard: g, Request: req, record: r, held: r.Held[ns].Cause, limited: g.limit(r) != 0}
	if req.Left && !g.Force && !r.Judged(ns) && v.Granted == 0 {
		h.massive = r.depart(ns, c, now)
	}
	cause := h.objection()
	switch {
	case cause != "":
	case h.limited && !req.Free:
		v.Counted, cause = r.spend(req.Ready-v.Granted, g.limit(r), now), OverBudget
		v.Granted += v.Counted
	default:
		v.Granted = req.Ready
	}
	if v.Granted < req.Ready {
		v.Hold = Hold{req.Ready - v.Granted + req.Later, cause}
	}
	r.hold(ns, v.Hold)
	return v
}

// limit falls back on that of a config which is still in force beside ours.
func (g Guard) limit(r *Record) int {
	return cmp.Or(g.Config.MaxDeletes, r.Config.MaxDeletes, r.EarlierLimit)
}

// spend takes up to n deletes from the budget, and returns how many it got.
func (r *Record) spend(n, left int, now time.Time) int {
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

// Refund takes back n steps of a verdict that were certainly not carried out, so that a delete
// which is refused for hours uses up neither the budget nor an approval.
func (r *Record) Refund(ns string, v Verdict, n int) {
	counted := min(n, v.Counted)
	r.allow(ns, max(n-(v.Granted-v.Approved), 0))
	for i := range slices.Backward(r.Spent) {
		back := min(counted, r.Spent[i].Count)
		r.Spent[i].Count, counted = r.Spent[i].Count-back, counted-back
	}
}
