// Package plan compares what a namespace should have with what it has, and returns steps.
// It has no client, no clock and no goroutine, and changes none of its input.
//
//	config + Namespace ─ Render ─▶ Want ─┐
//	                                     ├─ Make ─▶ steps
//	watch ───────────── Observe ─▶ Live ─┘
//
// Joining, repairing, pruning, leaving and sweeping are one plan with different inputs.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Severity says what a problem means for its tenant.
type Severity uint8

// The severities.
const (
	Failing Severity = iota // it lacks something, and is not active until it has it
	Flawed                  // it is served, and the problem is tried again
	Waiting                 // it is served, and time will mend it
	Lasting                 // it is served, and only a change of the object or an approval helps
)

// A Problem is something that no step can mend now.
type Problem struct {
	Key
	Severity Severity
	Err      error
}

// A Plan is the way from what is there to what is wanted.
type Plan struct {
	Steps    []Step
	Problems []Problem // the most severe first
	Settled  []*Want   // those that need nothing
}

// A lack is a wanted object that is not as it should be.
type lack struct {
	*Want
	stuck  bool // no step is planned for it
	absent bool // the tenant does not have it at all
}

// Make plans for one namespace.
func Make(in *Input) Plan {
	var p Plan
	var lacks []lack
	for i := range in.Want {
		want := &in.Want[i]
		steps, problems := len(p.Steps), len(p.Problems)
		_, blind := in.Blind[want.Kind]
		if !blind && in.Situation == Staying {
			p.ensure(in, want)
		}
		stuck, live := blind || len(p.Problems) > problems, in.Have[want.Key]
		if in.Situation == Staying && (stuck || len(p.Steps) > steps) {
			lacks = append(lacks, lack{want, stuck, live == nil || !in.Owns(live) || !live.Labelled || live.Deleting()})
		}
	}
	if !in.Contested {
		p.clear(in, lacks)
	}
	for _, lesson := range in.Lessons {
		if lesson.Failure != nil {
			p.failed(*lesson.Failure)
		}
	}
	// The order must not depend on what was tried, or each call would rewrite the condition.
	slices.SortStableFunc(p.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), deletionOrder(a.Key, b.Key))
	})
	return p
}

// failed names first what may be in the way, since a condition cuts a long message short.
func (p *Plan) failed(failure Problem) {
	if old := slices.IndexFunc(p.Steps, func(s Step) bool { return s.Waits && s.Kind == failure.Kind }); failure.Severity == Failing && old >= 0 {
		failure.Err = fmt.Errorf("%s has left the config, but stays until %s is in place; if it is in the way, delete it by hand: %w", p.Steps[old].Key, failure.Key, failure.Err)
	}
	p.Problems = append(p.Problems, failure)
}

func (p *Plan) problem(key Key, severity Severity, format string, args ...any) {
	p.Problems = append(p.Problems, Problem{key, severity, fmt.Errorf(format, args...)})
}

// ensure plans for one wanted object.
func (p *Plan) ensure(in *Input, want *Want) {
	key := want.Key
	switch live := in.Have[key]; {
	case want.IsSource(in.Tenant):
	case in.Lessons[key].Failure != nil && live != nil && !live.answers(want):
		p.Steps = append(p.Steps, Step{Op: Update, Key: key, Want: want, Live: live}) // it could not be read, and is not taken
	case want.Template.Mode == manifest.Once && live != nil && (in.Owns(live) || !live.Ours):
		p.give(in, want, live)
	case want.sourceless && live != nil:
		p.problem(key, Lasting, "%w; the copy stays as it is", want.Err)
	case want.Err != nil:
		p.problem(key, Failing, "%w", want.Err)
	case live == nil && want.Patch:
		p.problem(key, Waiting, "%s is patched once somebody has created it", key)
	case live == nil:
		p.Steps = append(p.Steps, in.create(want))
	case !in.Owns(live) && live.Ours:
		p.problem(key, Failing, "%s belongs to tenant %s; change the names in the config so that no two tenants get the same", key, live.Tenant)
	case !in.Owns(live) && !want.Patch && !want.Template.Adopt:
		p.foreign(in, live)
	case live.Deleting() && want.Patch:
		p.problem(key, Waiting, "%s is being deleted; it is patched once somebody has created it again", key)
	case live.Deleting():
		p.problem(key, Failing, "%s is being deleted; it is created again once its finalizers are done", key)
	default:
		p.update(in, want, live)
	}
}

// give leaves an object to its tenant. One whose marks would have it deleted, with the tenant's edits, loses them.
func (p *Plan) give(in *Input, want *Want, live *Live) {
	switch {
	case !in.Owns(live) || !live.Pending():
	case in.origin(live) != given || live.Collected || live.keep == "false" && !want.Template.Discard:
		p.Steps = append(p.Steps, Step{
			Op: Release, Key: live.Key, Live: live, Reason: "it is left to the tenant from now on", Waits: in.Contested,
			Manager: in.Install.Name, MergePatch: unmark(in.Install.Name, live, false, false),
		})
	case live.Labelled && want.Err == nil:
		p.Settled = append(p.Settled, want)
	}
}

func (p *Plan) foreign(in *Input, live *Live) {
	const adopt = "annotate its manifest with " + manifest.AdoptAnnotation + `: "true"`
	hint := "to take it over, " + adopt + ", or delete it"
	if live.Labelled {
		hint = "it has our labels, as after a restore from a backup: to take it back, " + adopt
	}
	p.problem(live.Key, Flawed, "%s exists but was not created by %s, and is left alone; %s", live.Key, in.Install.Name, hint)
}

func (in *Input) create(want *Want) Step {
	marks, origin := MarksOf(in.Install.Name, false), created
	obj, _ := mergeEntries(want, want.Object, &unstructured.Unstructured{}, marks, ownersOf(nil, ""))
	step := Step{Op: Create, Key: want.Key, Reason: "it is missing", Want: want, Post: in.Lessons[want.Key].Post, replaced: in.Replaced[want.Key]}
	step.Repairs = step.replaced == nil && (in.Lessons[want.Key].Missed || in.Known[want.Key].uid != "")
	if want.Template.Mode == manifest.Once {
		origin = given
	} else if step.replaced != nil {
		origin = in.origin(step.replaced)
	}
	// Only an apply makes the fields ours to drop, and takes our owner reference off what was adopted.
	step.Object, step.unfinished = stamped(obj, marks, origin), step.Post || origin != created && want.Template.Mode != manifest.Once
	return step
}

func (p *Plan) update(in *Input, want *Want, live *Live) {
	step, err := in.compare(want, live)
	frozen := strings.Join(in.Lessons[want.Key].Frozen, ", ")
	switch {
	case err != nil:
		p.problem(want.Key, Flawed, "%w", err)
	case step.Op == "":
		p.Settled = append(p.Settled, want)
	case frozen != "" && in.Veto(step) != "":
		p.problem(want.Key, Lasting, "%s stays as it is: %s cannot be changed in place, and %s", want.Key, frozen, in.Veto(step))
	case frozen != "":
		step.Op, step.Reason, step.Waits = Recreate, frozen+" cannot be changed in place", in.Contested
		fallthrough
	default:
		p.Steps = append(p.Steps, step)
	}
}
