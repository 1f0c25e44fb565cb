package plan

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Severity says what a problem means for its tenant.
type Severity uint8

// The severities.
const (
	Failing  Severity = iota // it lacks something, and is not active until it has it
	Flawed                   // it is served, and the problem is tried again
	Waiting                  // it is served, and time will mend it
	Standing                 // it is served, and only a change of the object or an approval helps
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
	Problems []Problem
	Settled  []*Want // those that need nothing
}

// progress is how far the wanted objects of one kind are from being in place.
type progress struct {
	unsettled bool // some need a step
	blocked   bool // some have a problem, or cannot be seen
}

// Make plans for one namespace. It changes nothing.
func Make(in *Input) Plan {
	var p Plan
	kinds := map[schema.GroupKind]progress{}
	for i := range in.Want {
		want := &in.Want[i]
		steps, problems := len(p.Steps), len(p.Problems)
		_, blind := in.Blind[want.Kind]
		if !blind && in.Situation == Staying {
			p.ensure(in, want)
		}
		kind := kinds[want.Kind]
		kind.unsettled = kind.unsettled || len(p.Steps) > steps
		kind.blocked = kind.blocked || blind || len(p.Problems) > problems
		kinds[want.Kind] = kind
	}
	p.clear(in, kinds)
	return p
}

func (p *Plan) problem(key Key, severity Severity, format string, args ...any) {
	p.Problems = append(p.Problems, Problem{key, severity, fmt.Errorf(format, args...)})
}

// ensure plans for one wanted object.
func (p *Plan) ensure(in *Input, want *Want) {
	key := want.Key
	switch live := in.Have[key]; {
	case want.IsSource(in.Tenant):
	case in.failed[key] && live != nil && !live.answers(want):
		p.Steps = append(p.Steps, Step{Op: Update, Key: key, Want: want, Live: live}) // it could not be read, and is not taken
	case want.sourceless && live != nil:
		p.problem(key, Standing, "%w; the copy stays as it is", want.Err)
	case want.Err != nil:
		p.problem(key, Failing, "%w", want.Err)
	case live == nil && want.Patch:
		p.problem(key, Waiting, "%s is patched once somebody has created it", key)
	case live == nil:
		obj, _ := mergeEntries(want, want.Object, &unstructured.Unstructured{}, MarksOf(in.Install.Name, false), ownersOf(nil, ""))
		p.Steps = append(p.Steps, Step{Op: Create, Key: key, Reason: "it is missing", Want: want, Object: obj})
	case !in.owns(live) && live.Ours:
		p.problem(key, Failing, "%s belongs to tenant %s; change the names in the config so that no two tenants get the same", key, live.Tenant)
	case !in.owns(live) && !want.Patch && !want.Template.Adopt:
		p.foreign(in, live)
	case live.Deleting() && want.Patch:
		p.problem(key, Waiting, "%s is being deleted; it is patched once somebody has created it again", key)
	case live.Deleting():
		p.problem(key, Failing, "%s is being deleted; it is created again once its finalizers are done", key)
	default:
		p.update(in, want, live)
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

func (p *Plan) update(in *Input, want *Want, live *Live) {
	step, due := compare(in.Install.Name, want, live, in.obstacles[want.Key])
	if !due {
		p.Settled = append(p.Settled, want)
		return
	}
	if fields := in.frozen[want.Key]; len(fields) > 0 {
		step.Op, step.Reason = Recreate, strings.Join(fields, ", ")+" cannot be changed in place"
		if veto := vetoRecreate(want, live); veto != "" {
			p.problem(want.Key, Standing, "%s stays as it is: %s, and %s", want.Key, step.Reason, veto)
			return
		}
	}
	p.Steps = append(p.Steps, step)
}
