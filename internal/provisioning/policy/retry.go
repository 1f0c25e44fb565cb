package policy

import (
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// Troubles are one tenant's problems that it took requests to find, and that take more to look at again.
// A call tries one of them, and the others only if that one has ended. The zero value has none.
type Troubles struct {
	byKey map[plan.Key]*trouble
	// excused says that they have had their one retry outside the budget. It keeps a tenant
	// that met a passing fault from waiting behind thousands that are denied.
	excused bool
}

type trouble struct {
	want      plan.Fingerprint
	live      *plan.Live    // as last seen
	failure   *plan.Problem // nil if a plan finds the problem in live alone
	tried     time.Time
	postponed bool // it gets no request in this round
}

func fingerprint(in *plan.Input, key plan.Key) plan.Fingerprint {
	if want := in.Wanted(key); want != nil {
		return want.Fingerprint
	}
	return plan.Fingerprint{}
}

func (t *trouble) watched() bool { return t.live != nil && t.live.Labelled && t.live.Ours }

// mayPass reports whether a request failed without being denied, as when the server is busy.
func (t *trouble) mayPass() bool {
	return t.failure != nil && !apierrors.IsForbidden(t.failure.Err) && !apierrors.IsInvalid(t.failure.Err) && !apierrors.IsBadRequest(t.failure.Err)
}

// Probe prepares in for a call's first round, and reports whether that tries a trouble again. funded says that the budget for retries has room.
func (t *Troubles) Probe(in *plan.Input, funded bool) bool {
	var probe *trouble
	maps.DeleteFunc(t.byKey, func(key plan.Key, old *trouble) bool {
		live := in.Have[key]
		stands := old.want == fingerprint(in, key) && (live == nil && !old.watched() || live != nil && old.live != nil && live.ResourceVersion == old.live.ResourceVersion)
		if stands && (probe == nil || old.tried.Before(probe.tried)) {
			probe = old
		}
		return !stands
	})
	if probe != nil && !funded {
		if t.excused || !probe.mayPass() {
			probe = nil
		}
		t.excused = t.excused || probe != nil
	}
	t.prepare(in, func(other *trouble) bool { return other != probe })
	return probe != nil
}

// Rest prepares in for a second round, with the troubles that the first has postponed. It reports whether there are any.
func (t *Troubles) Rest(in *plan.Input) bool {
	return t.prepare(in, func(other *trouble) bool { return !other.postponed }) > 0
}

// prepare lets a plan go on as if the postponed requests had been sent, with the same answers.
func (t *Troubles) prepare(in *plan.Input, postpone func(*trouble) bool) (retried int) {
	in.Lessons, in.Again = map[plan.Key]plan.Lesson{}, len(t.byKey) > 0
	for key, old := range t.byKey {
		if old.postponed = postpone(old); old.postponed {
			in.Lessons[key] = plan.Lesson{Asked: true, Failure: old.failure}
		} else {
			in.Lessons[key], retried = plan.Lesson{Retried: true}, retried+1
		}
		if old.postponed && old.live != nil {
			in.Have[key] = old.live
		} else if old.live != nil && !old.watched() {
			delete(in.Have, key) // so that it is read again
		}
	}
	return retried
}

// Note takes in the problems that a round has left, and reports whether one that was tried again lasts.
func (t *Troubles) Note(in *plan.Input, problems []plan.Problem, now time.Time) (lasts bool) {
	next := map[plan.Key]*trouble{}
	for _, problem := range problems {
		key, lesson := problem.Key, in.Lessons[problem.Key]
		found := &trouble{want: fingerprint(in, key), live: in.Have[key], failure: lesson.Failure, tried: now}
		if found.failure == nil && lesson.Frozen != nil {
			found.failure = &problem
		}
		if old := t.byKey[key]; old != nil && old.postponed {
			found.tried, found.postponed = old.tried, true
		}
		// An object of ours that is only waited for costs nothing, since the watch shows it.
		if lesson.Asked && (found.failure != nil || found.live == nil || !in.Owns(found.live)) {
			next[key], lasts = found, lasts || lesson.Retried
		}
	}
	if t.byKey = next; len(next) == 0 {
		*t = Troubles{}
	}
	return lasts
}
