package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// attempts bounds the conditional writes to one object before a call gives way.
const attempts = 4

// ErrStop is wrapped by an error of a Cluster that ends all work on the namespace for now.
var ErrStop = errors.New("nothing more is written")

var errUnmakeable = errors.New("undo the change, or clear what is in the way of a new one")

// A Cluster is the world outside, for one namespace.
type Cluster interface {
	// Read returns nil for an object that does not exist.
	Read(context.Context, Key) (*Live, error)
	// Try returns nil if the server would take the step's object as a new one.
	Try(context.Context, Step) error
	// Admit asks the gate about the deletes that are ready, beside which later ones wait.
	// It returns those that may be sent.
	Admit(ctx context.Context, ready []Step, later int) (admitted []Step, hold Hold, err error)
	// Do takes a step, and returns the object as it then is: nil once it is gone.
	Do(context.Context, Step) (*Live, error)
}

// An Outcome is what is left once no step can be taken.
type Outcome struct {
	Problems []Problem // the most severe first
	Hold     Hold
	Held     []Step
	Settled  []*Want
	Troubles map[Key]Trouble
	Err      error // wraps ErrStop
}

// A run is one call of Settle.
type run struct {
	in      *Input
	cluster Cluster
	tries   map[Key]int
	asked   map[Key]bool // the server was, in this call or in one whose answer is postponed
	failed  []Problem
	Outcome
}

// Settle plans and writes by turns, until nothing is left that can be done now. A step that
// fails holds up no other, except the prunes of its kind. It keeps in.Have up to date.
func Settle(ctx context.Context, in *Input, cluster Cluster) Outcome {
	r := &run{in: in, cluster: cluster, tries: map[Key]int{}, asked: map[Key]bool{}}
	in.obstacles, in.frozen = map[Key][]string{}, map[Key][]string{}
	in.failed = map[Key]bool{}
	r.postpone()
	r.complete(ctx)
	for {
		p := Make(in)
		var writes, deletes []Step
		later := 0
		for _, step := range p.Steps {
			switch skip := step.Waits || in.failed[step.Key]; {
			case skip && step.Deletes():
				later++
			case skip:
			case step.Deletes():
				deletes = append(deletes, step)
			default:
				writes = append(writes, step)
			}
		}
		if len(writes) == 0 && r.Err == nil {
			writes = r.admit(ctx, deletes, later)
		}
		if len(writes) == 0 || r.Err != nil {
			return r.finish(p)
		}
		for _, step := range writes {
			if r.Err == nil {
				r.take(ctx, step)
			}
		}
	}
}

// complete reads the objects that the watch does not show well enough. That it shows none
// proves nothing, since it misses foreign objects and those that have lost our label.
func (r *run) complete(ctx context.Context) {
	in := r.in
	leaving := (in.Situation == Left || in.Situation == Gone) && !in.Keep && !in.Install.Keep && !in.Held
	lost := map[Key]bool{}
	for key := range in.Known {
		lost[key] = in.Have[key] == nil && (leaving || in.Situation == Staying)
	}
	for i := range in.Want {
		want := &in.Want[i]
		_, blind := in.Blind[want.Kind]
		switch live := in.Have[want.Key]; {
		case blind, want.IsSource(in.Tenant), r.asked[want.Key]:
			delete(lost, want.Key)
		case in.Situation == Staying:
			delete(lost, want.Key)
			if want.Err != nil || live == nil && r.createsBlindly(want) || live != nil && live.answers(want) {
				continue
			}
			if err := r.read(ctx, want.Key); err != nil {
				r.fail(Step{Key: want.Key, Want: want}, err)
			}
		case leaving && live == nil && want.Object != nil && !manifest.HoldsData(want.Kind) && !r.foundAbsent(want.Key):
			lost[want.Key] = in.Situation == Left || want.Object.GetNamespace() == "" && want.Kind != manifest.Namespace
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(lost), deletionOrder) {
		if _, blind := in.Blind[key.Kind]; lost[key] && !blind && !r.asked[key] {
			if err := r.read(ctx, key); err != nil {
				r.fail(Step{Key: key}, err)
			}
		}
	}
}

// foundAbsent reports whether an earlier call of this leave looked for an object: one that left troubles, and none for it.
func (r *run) foundAbsent(key Key) bool {
	_, troubled := r.in.Retried[key]
	return !troubled && len(r.in.Postponed)+len(r.in.Retried) > 0
}

// createsBlindly reports whether a missing object is most likely to be absent, and can be created without a look.
func (r *run) createsBlindly(want *Want) bool {
	_, troubled := r.in.Retried[want.Key]
	return r.in.CreateOnly != nil && r.in.CreateOnly(want.Kind) && !troubled && !want.Patch && !want.Template.Adopt
}

func (r *run) read(ctx context.Context, key Key) error {
	r.asked[key] = true
	live, err := r.cluster.Read(ctx, key)
	if err == nil {
		r.see(key, live)
	}
	return err
}

func (r *run) see(key Key, live *Live) {
	if live == nil {
		delete(r.in.Have, key)
		delete(r.in.Known, key)
	} else {
		r.in.Have[key] = live
	}
	delete(r.in.frozen, key)
}

func (r *run) admit(ctx context.Context, deletes []Step, later int) []Step {
	if len(deletes)+later == 0 && len(r.in.Blind) > 0 {
		return nil // what cannot be seen may still be held
	}
	admitted, hold, err := r.cluster.Admit(ctx, deletes, later)
	if err != nil {
		for _, step := range deletes {
			r.fail(step, err)
		}
		return nil
	}
	r.Hold, r.Held = hold, slices.DeleteFunc(slices.Clone(deletes), func(step Step) bool {
		return slices.ContainsFunc(admitted, func(other Step) bool { return other.Key == step.Key })
	})
	return admitted
}

func (r *run) take(ctx context.Context, step Step) {
	unread := step.Op == Create && !r.asked[step.Key]
	r.asked[step.Key] = true
	r.tries[step.Key]++
	if r.tries[step.Key] > attempts {
		r.fail(step, fmt.Errorf("cannot %s %s: it changed during every attempt", step.Op, step.Key))
		return
	}
	live, err := r.cluster.Do(ctx, step)
	causes := Refused(step.Key, err)
	switch {
	case err == nil && step.Settles():
		r.see(step.Key, live.Settled(step.Want.Fingerprint))
		return
	case err == nil:
		r.see(step.Key, live)
		return
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.in.Situation = Terminating
		return
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		err = r.read(ctx, step.Key)
	case unread && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)):
		// The server may judge our fields on top of a foreign object before it finds the name taken.
		if r.read(ctx, step.Key) == nil && r.in.Have[step.Key] != nil {
			return
		}
	case step.Op == Update && len(causes) > 0 && !step.Patch:
		err = r.learn(ctx, step, causes, err)
	}
	if err != nil {
		r.fail(step, err)
	}
}

// learn returns nil if the server's refusal of an update gives the next plan something new.
func (r *run) learn(ctx context.Context, step Step, causes []metav1.StatusCause, refusal error) error {
	if step.Seize != nil { // that was a write
		if err := r.read(ctx, step.Key); err != nil || r.in.Have[step.Key] == nil || r.in.Have[step.Key].UID != step.Live.UID {
			return err
		}
	}
	fields := frozen(step, causes)
	if r.in.obstacles[step.Key] == nil {
		r.in.obstacles[step.Key] = obstaclesIn(causes)
		retry, _ := compare(r.in.Install.Name, step.Want, r.in.Have[step.Key], r.in.obstacles[step.Key])
		// The fields that the update would have removed afterwards may have been in its way.
		_, tabled := immutable[step.Kind]
		if retry.cleared || step.Seize == nil && retry.Seize != nil && (len(fields) == 0 || !tabled) {
			return nil
		}
	}
	if len(fields) == 0 {
		return refusal
	}
	// Only what the server would accept as new, and refuses as a change, is immutable.
	err := r.cluster.Try(ctx, step)
	switch {
	case len(Refused(step.Key, err)) > 0:
		return err
	case err != nil && vetoRecreate(step.Want, step.Live) == "":
		return fmt.Errorf("%s stays as it is: %s cannot be changed in place; %w: %w", step.Key, strings.Join(fields, ", "), errUnmakeable, err)
	}
	r.in.frozen[step.Key] = fields
	return nil
}

// obstaclesIn returns the fields that a refusal says must not be there. It never returns nil.
func obstaclesIn(causes []metav1.StatusCause) []string {
	obstacles := []string{}
	for _, cause := range causes {
		if cause.Type == metav1.CauseTypeForbidden || strings.HasSuffix(cause.Field, rollingUpdate) {
			obstacles = append(obstacles, cause.Field)
		}
	}
	return obstacles
}

func (r *run) fail(step Step, err error) {
	if errors.Is(err, ErrStop) {
		r.Err = err
		return
	}
	severity := Failing
	if step.Want == nil || errors.Is(err, errUnmakeable) {
		severity = Flawed
	}
	r.failed, r.in.failed[step.Key] = append(r.failed, Problem{step.Key, severity, err}), true
}

func (r *run) finish(p Plan) Outcome {
	r.Troubles = r.troubles(p)
	for i, failure := range r.failed {
		old := slices.IndexFunc(p.Steps, func(s Step) bool { return s.Waits && s.Kind == failure.Kind })
		if failure.Severity == Failing && old >= 0 {
			// It goes first, since a condition cuts a long message short.
			r.failed[i].Err = fmt.Errorf("%s has left the config, but stays until %s is in place; if it is in the way, delete it by hand: %w",
				p.Steps[old].Key, failure.Key, failure.Err)
		}
	}
	r.Problems, r.Settled = slices.Concat(r.failed, p.Problems), p.Settled
	slices.SortStableFunc(r.Problems, func(a, b Problem) int {
		// The order must not depend on what was postponed, or each call would rewrite the condition.
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), deletionOrder(a.Key, b.Key))
	})
	return r.Outcome
}
