package plan

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A Trouble is a problem that it took requests to find, and that takes more to look at again.
type Trouble struct {
	want    Fingerprint
	live    *Live    // as last seen
	failure *Problem // nil if a plan finds the problem in live alone
}

// Stands reports whether nothing that is known without a request has changed since.
func (t Trouble) Stands(in *Input, key Key) bool {
	live := in.Have[key]
	return t.want == in.fingerprint(key) && (live == nil && (t.live == nil || !t.live.Labelled || !t.live.Ours) ||
		live != nil && t.live != nil && live.ResourceVersion == t.live.ResourceVersion)
}

// MayPass reports whether a request failed without being denied, as when the server is busy.
func (t Trouble) MayPass() bool {
	if t.failure == nil {
		return false
	}
	err := t.failure.Err
	return !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err)
}

func (in *Input) fingerprint(key Key) Fingerprint {
	if i := slices.IndexFunc(in.Want, func(w Want) bool { return w.Key == key }); i >= 0 && in.Situation == Staying {
		return in.Want[i].Fingerprint
	}
	return Fingerprint{}
}

// postpone lets the run go on as if the postponed requests had been sent, with the same answers.
func (r *run) postpone() {
	for key, t := range r.in.Postponed {
		r.asked[key] = true
		if t.live != nil {
			r.in.Have[key] = t.live
		}
		if t.failure != nil {
			r.failed, r.in.failed[key] = append(r.failed, *t.failure), true
		}
	}
}

func (r *run) troubles(p Plan) map[Key]Trouble {
	troubles := map[Key]Trouble{}
	for i, problem := range slices.Concat(p.Problems, r.failed) {
		t := Trouble{want: r.in.fingerprint(problem.Key), live: r.in.Have[problem.Key]}
		if i >= len(p.Problems) || r.in.frozen[problem.Key] != nil {
			t.failure = &problem
		}
		// An object of ours that is only waited for costs nothing, since the watch shows it.
		if r.asked[problem.Key] && (t.failure != nil || t.live == nil || !r.in.owns(t.live)) {
			troubles[problem.Key] = t
		}
	}
	return troubles
}

// Forget takes out of the input what only the trouble had put there, so that it is read again.
func (t Trouble) Forget(in *Input, key Key) {
	if t.live != nil && (!t.live.Labelled || !t.live.Ours) {
		delete(in.Have, key)
	}
}
