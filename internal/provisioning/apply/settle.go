package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// attempts bounds the conditional writes to one object before a call gives way.
const attempts = 6

var (
	errStop       = errors.New("nothing more is written") // ends all work on a namespace for now
	errUnmakeable = errors.New("undo the change, or clear what is in the way of a new one")
)

// A cluster is a writer, or what stands in for one in a preview.
type cluster interface {
	read(context.Context, plan.Key) (*plan.Live, error)
	try(context.Context, plan.Step) error
	rehearse(ctx context.Context, step plan.Step, patch []byte) error
	do(context.Context, plan.Step) (*plan.Live, error)
}

// A run plans and writes by turns for one namespace, and keeps its input up to date.
type run struct {
	cluster
	in *plan.Input
	// admit asks the guard about the steps that are ready, beside which later deletes wait.
	admit func(ctx context.Context, ready []plan.Step, later int) (policy.Verdict, error)

	tries  map[plan.Key]int
	credit map[plan.Key]types.UID // admitted, and not yet carried out

	plan.Plan                // the last
	verdict   policy.Verdict // the sum of all, with the last hold
	held      []plan.Step
	done      []plan.Step
	stopped   error
}

func newRun(in *plan.Input, c cluster) *run {
	in.Lessons = map[plan.Key]plan.Lesson{}
	if in.Replaced == nil {
		in.Replaced = map[plan.Key]*plan.Live{}
	}
	return &run{cluster: c, in: in, tries: map[plan.Key]int{}, credit: map[plan.Key]types.UID{}}
}

// settle goes on until nothing is left that can be done now. A step that fails holds up only the prunes that wait for it.
func (r *run) settle(ctx context.Context) {
	for _, key := range r.in.Unread() {
		r.fail(key, r.look(ctx, key))
	}
	for {
		r.Plan = plan.Make(r.in)
		free, guarded, later := r.sort()
		if len(free) == 0 && r.stopped == nil && !r.in.Contested && (len(guarded)+later > 0 || len(r.in.Blind) == 0) { // what is not planned for may still be held
			free = r.ask(ctx, guarded, later)
		}
		if len(free) == 0 || r.stopped != nil {
			return
		}
		for _, step := range free {
			if r.stopped == nil {
				r.fail(step.Key, r.take(ctx, step))
			}
		}
	}
}

// sort parts the steps that can be taken from those that must pass the guard, and counts the deletes that wait.
func (r *run) sort() (free, guarded []plan.Step, later int) {
	for _, step := range r.Steps {
		switch skip := step.Waits || r.in.Lessons[step.Key].Failure != nil; {
		case skip && step.Deletes():
			later++
		case skip:
		case step.Deletes() && r.credit[step.Key] != step.Live.UID, step.Guarded && r.verdict.Granted == 0:
			guarded = append(guarded, step)
		default:
			free = append(free, step)
		}
	}
	return free, guarded, later
}

func (r *run) ask(ctx context.Context, guarded []plan.Step, later int) []plan.Step {
	v, err := r.admit(ctx, guarded, later)
	if err != nil {
		for _, step := range guarded {
			r.fail(step.Key, err)
		}
		r.Plan = plan.Make(r.in)
		return nil
	}
	for _, step := range guarded[:v.Granted] {
		r.credit[step.Key] = step.Live.UID
	}
	sum := r.verdict
	r.held, r.verdict = guarded[v.Granted:], policy.Verdict{Granted: sum.Granted + v.Granted, Approved: sum.Approved + v.Approved, Counted: sum.Counted + v.Counted, Hold: v.Hold}
	return guarded[:v.Granted]
}

func (r *run) teach(key plan.Key, change func(*plan.Lesson)) {
	lesson := r.in.Lessons[key]
	change(&lesson)
	r.in.Lessons[key] = lesson
}

func (r *run) look(ctx context.Context, key plan.Key) error {
	live, err := r.read(ctx, key)
	_, known := r.in.Known[key]
	r.teach(key, func(l *plan.Lesson) { l.Asked, l.Missed = true, l.Missed || known && live == nil })
	if err == nil {
		r.see(key, live)
	}
	return err
}

func (r *run) see(key plan.Key, live *plan.Live) {
	if r.in.Have[key] = live; live == nil {
		delete(r.in.Have, key)
		delete(r.in.Known, key)
	}
	r.teach(key, func(l *plan.Lesson) { l.Frozen = nil })
}

// take returns nil if the step was taken, or the next plan knows more.
func (r *run) take(ctx context.Context, step plan.Step) error {
	key, unread := step.Key, step.Op == plan.Create && !r.in.Lessons[step.Key].Asked
	r.teach(key, func(l *plan.Lesson) { l.Asked = true })
	if r.tries[key]++; r.tries[key] > attempts {
		return fmt.Errorf("cannot %s %s: it changed during every attempt", step.Op, key)
	}
	live, err := r.do(ctx, step)
	if err == nil || errors.Is(err, errNoAnswer) {
		delete(r.credit, key)
	}
	switch causes := plan.Refused(key, err); {
	case err == nil:
		if r.done = append(r.done, step); step.Op == plan.Recreate {
			r.in.Replaced[key] = step.Live
		}
		r.see(key, live)
		r.teach(key, func(l *plan.Lesson) { l.Primed = l.Primed || step.Primes })
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.in.Situation, err = plan.Terminating, nil
	case step.Op == plan.Create && !step.Post && refusesVersion(step, err):
		r.teach(key, func(l *plan.Lesson) { l.Post, l.Asked, err = true, !unread, nil })
	case unread && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)):
		// The server may judge our fields on top of a foreign object before it finds the name taken.
		if r.look(ctx, key) == nil && r.in.Have[key] != nil {
			return nil
		}
	case len(causes) > 0 && step.Op == plan.Update, unfit(step, err) && step.Op == plan.Release:
		err = r.learn(ctx, step, causes, err)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return r.look(ctx, key)
	}
	return err
}

// refusesVersion reports whether a create may have failed over its resourceVersion, as with some aggregated APIs.
func refusesVersion(step plan.Step, err error) bool {
	return !apierrors.IsConflict(err) && !errors.Is(err, errNoAnswer) && strings.Contains(strings.ToLower(err.Error()), "resourceversion") ||
		!manifest.BuiltIn(step.Want.Template.GVK) && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
}

// learn finds out by dry runs why the server's validation refuses a step. It returns nil if that gives the next plan something new.
func (r *run) learn(ctx context.Context, step plan.Step, causes []metav1.StatusCause, refusal error) error {
	key, first := step.Key, !r.in.Lessons[step.Key].Refused
	if r.teach(key, func(l *plan.Lesson) { l.Refused = true }); first && step.Live.Body().GetManagedFields() == nil {
		return nil // without owners, nothing shows what is in the way
	}
	if step.MergePatch != nil && step.Object != nil { // the first may have been stored
		if err := r.look(ctx, key); err != nil || r.in.Have[key] == nil || r.in.Have[key].ResourceVersion != step.Live.ResourceVersion {
			return err
		}
	}
	if spared, err := r.refused(ctx, step, step.Reverts, step.Reverting); err != nil || len(spared) > 0 {
		r.teach(key, func(l *plan.Lesson) { l.Spared = append(l.Spared, spared...) })
		return err
	}
	scopes, trial := step.Obstacles(r.in.Install.Name, causes)
	for _, scope := range scopes {
		if len(plan.Refused(key, r.rehearse(ctx, step, trial(scope)))) > 0 {
			continue
		}
		displaced, err := r.refused(ctx, step, scope, func(kept []plan.Edit) []byte { return trial(without(scope, kept)) })
		if err != nil || len(without(displaced, r.in.Lessons[key].Displaced)) > 0 {
			r.teach(key, func(l *plan.Lesson) { l.Displaced = displaced })
			return err
		}
		break
	}
	fields := step.Frozen(causes)
	if len(fields) == 0 || step.Patch || step.Op != plan.Update {
		return refusal
	}
	// Only what the server would accept as new, and refuses as a change, is immutable.
	if err := r.try(ctx, step); len(plan.Refused(key, err)) > 0 {
		return err
	} else if err != nil && r.in.Veto(step) == "" {
		return fmt.Errorf("%s stays as it is: %s cannot be changed in place; %w: %w", key, strings.Join(fields, ", "), errUnmakeable, err)
	}
	r.teach(key, func(l *plan.Lesson) { l.Frozen = fields })
	return nil
}

// refused returns the few edits without which the server takes the rest. It tries them all, then in ever smaller groups.
func (r *run) refused(ctx context.Context, step plan.Step, edits []plan.Edit, patch func([]plan.Edit) []byte) ([]plan.Edit, error) {
	var taken []plan.Edit
	for queue := [][]plan.Edit{edits}; len(edits) > 0 && len(queue) > 0; queue = queue[1:] {
		trial := slices.Concat(taken, queue[0])
		switch err := r.rehearse(ctx, step, patch(trial)); {
		case err == nil:
			taken = trial
		case !unfit(step, err):
			return nil, err
		case len(queue[0]) > 1:
			queue = append(queue, plan.Split(queue[0])...)
		}
	}
	return without(edits, taken), nil
}

// unfit reports whether the server refuses an object for what it would then be. That includes a role
// that would get back rights which this process may not grant.
func unfit(step plan.Step, err error) bool {
	return len(plan.Refused(step.Key, err)) > 0 ||
		step.Op == plan.Release && manifest.IsRole(step.Kind) && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "attempting to grant RBAC permissions")
}

func without(edits, others []plan.Edit) []plan.Edit {
	return slices.DeleteFunc(slices.Clone(edits), func(e plan.Edit) bool { return e.In(others) })
}

func (r *run) fail(key plan.Key, err error) {
	switch {
	case errors.Is(err, errStop):
		r.stopped = err
	case err != nil && (r.in.Wanted(key) == nil || errors.Is(err, errUnmakeable)):
		r.teach(key, func(l *plan.Lesson) { l.Failure = &plan.Problem{Key: key, Severity: plan.Flawed, Err: err} })
	case err != nil:
		r.teach(key, func(l *plan.Lesson) { l.Failure = &plan.Problem{Key: key, Severity: plan.Failing, Err: err} })
	}
}
