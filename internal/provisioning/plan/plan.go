package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// RightsWait is how long roles, bindings and accounts outlast an object that waits for its
// finalizers, whose controller may need them.
const RightsWait = 5 * time.Minute

// A Situation is where a namespace stands.
type Situation uint8

// The situations.
const (
	Staying     Situation = iota
	Terminating           // a tenant whose Namespace is being deleted
	Left                  // no longer a tenant
	Gone                  // deleted, with all that was in it
	Uninstalled           // no trace of ours is to stay; with Keep, the objects do
)

// Input is all that a plan for one namespace depends on.
type Input struct {
	Install   *Install
	Tenant    string
	Situation Situation
	Keep      bool // release what has left, whatever the install says
	Held      bool // its deletions are known to be held, so that looking for more of them is of no use

	Want []Want        // in the order to apply
	Have map[Key]*Live // ours, and whatever has a wanted name
	// Known are objects that were seen to be ours. Stripping every field that we applied
	// erases our field manager too.
	Known map[Key]types.UID
	// Blind are the wanted kinds whose objects cannot be listed. True if the server does not know the kind.
	Blind map[schema.GroupKind]bool

	// What Settle has learned from earlier steps.
	obstacles map[Key][]string // fields that must not be there
	frozen    map[Key][]string // fields that cannot change
	failed    map[Key]bool

	Since time.Time // when the namespace was first found to have something to delete, or that was approved
	Now   time.Time
}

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

// Make plans for one namespace. It changes nothing.
func Make(in *Input) Plan {
	var p Plan
	unsettled, blocked := map[schema.GroupKind]bool{}, map[schema.GroupKind]bool{}
	wanted := map[Key]bool{}
	for i := range in.Want {
		want := &in.Want[i]
		wanted[want.Key] = true
		if _, blind := in.Blind[want.Kind]; blind || in.Situation != Staying {
			continue
		}
		steps, problems := len(p.Steps), len(p.Problems)
		p.ensure(in, want)
		unsettled[want.Kind] = unsettled[want.Kind] || len(p.Steps) > steps
		blocked[want.Kind] = blocked[want.Kind] || len(p.Problems) > problems
	}

	var leftovers []*Live
	for _, key := range slices.SortedFunc(maps.Keys(in.Have), deletionOrder) {
		if live := in.Have[key]; in.owns(live) && (in.Situation != Staying || !wanted[key]) {
			leftovers = append(leftovers, live)
		}
	}
	finalizing := in.finalizing(leftovers)
	for _, live := range leftovers {
		step, due := in.discard(live)
		switch {
		case !due:
			continue
		case in.Situation == Staying && !live.Patch && (blocked[live.Kind] || in.mistyped(live)):
			p.problem(live.Key, Flawed, "%s has left the config, but stays until the wanted objects of its kind are in place", live.Key)
			continue
		case step.Op == Delete && isRight(live.Kind) && finalizing != "":
			step.Waits = true
			p.problem(live.Key, Waiting, "%s stays for up to %s, for %s", live.Key, RightsWait, finalizing)
		}
		step.Waits = step.Waits || unsettled[live.Kind]
		p.Steps = append(p.Steps, step)
	}
	// A hold that is meant for a mistaken leave also keeps the patches on.
	if in.Situation == Left && slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Op == Delete && !s.Waits && !in.failed[s.Key] }) {
		for i, step := range p.Steps {
			p.Steps[i].Waits = step.Waits || step.Patch
		}
	}
	return p
}

func (p *Plan) problem(key Key, severity Severity, format string, args ...any) {
	p.Problems = append(p.Problems, Problem{key, severity, fmt.Errorf(format, args...)})
}

func (in *Input) owns(live *Live) bool {
	return live.UID == in.Known[live.Key] || live.Ours && (live.Tenant == in.Tenant || live.Tenant == "")
}

// Remember brings Known up to date with Have, if there is a Known.
func (in *Input) Remember() {
	if in.Known == nil {
		return
	}
	for key, live := range in.Have {
		if in.owns(live) && (live.Labelled || !live.Kept) {
			in.Known[key] = live.UID
		} else {
			delete(in.Known, key)
		}
	}
}

// ensure plans for one wanted object.
func (p *Plan) ensure(in *Input, want *Want) {
	key := want.Key
	switch live := in.Have[key]; {
	case want.IsSource(in.Tenant):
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

// discard returns the step for an object that is not wanted, if it needs one.
func (in *Input) discard(live *Live) (step Step, due bool) {
	step = Step{Op: Release, Key: live.Key, Live: live, Reason: causes[in.Situation]}
	keep := in.Situation != Staying && (in.Keep || in.Install.Keep && in.Situation != Uninstalled)
	switch i := slices.IndexFunc(in.Want, func(w Want) bool { return w.Kind == live.Kind && w.Name == live.Name }); {
	case in.Situation == Uninstalled && !live.Deleting() && (keep || live.Kept || live.HoldsData || live.Keep):
	case !live.Pending(), in.Situation == Gone && (live.Namespaced || live.Kind == manifest.Namespace):
		return step, false
	case keep:
		step.Reason += ", and left under onLeave: keep"
	case live.Patch:
		step.Object = unpatch(in.Install.Name, live)
	case live.HoldsData:
		step.Reason += ", and deleting it would destroy data"
	case live.Kept:
		step.Reason += ", and it was kept before"
	case live.Keep, i >= 0 && in.Want[i].Template.Keep:
		step.Reason += ", and its manifest says to keep it"
	case i >= 0 && in.Want[i].Patch:
		step.Reason = "it is only patched from now on"
	case in.Install.copies(live, in.Tenant):
		step.Reason += ", and other tenants' copies follow it"
	default:
		step.Op = Delete
	}
	if step.Op == Release && step.Object == nil {
		step.MergePatch = unmark(in.Install.Name, live, in.Situation == Uninstalled)
	}
	// All that is written for a Namespace on its way out is what keeps the collector away.
	return step, in.Situation != Terminating || step.Op == Release && live.Collected
}

var causes = map[Situation]string{
	Staying:     "the config no longer has it for this tenant",
	Terminating: "its namespace is being deleted",
	Left:        "its namespace is no longer a tenant",
	Gone:        "its namespace is no longer a tenant",
	Uninstalled: "Tenantry is being uninstalled",
}

// finalizing says what the rights must wait for, if anything.
func (in *Input) finalizing(leftovers []*Live) string {
	for _, live := range leftovers {
		step, due := in.discard(live)
		awaited := live.Deleting() && in.Now.Sub(live.DeletedAt) < RightsWait ||
			due && step.Op == Delete && (!in.failed[live.Key] || in.Now.Sub(in.Since) < RightsWait)
		if awaited && live.Finalizers && !isRight(live.Kind) {
			return "the finalizers of " + live.Key.String()
		}
	}
	if in.Situation == Left && in.Now.Sub(in.Since) < RightsWait {
		for kind, unserved := range in.Blind {
			if !unserved && !isRight(kind) {
				return "the objects that cannot be listed, which may have finalizers"
			}
		}
	}
	return ""
}

// mistyped reports whether the config names live under a kind or a group that the server does not know.
func (in *Input) mistyped(live *Live) bool {
	return slices.ContainsFunc(in.Want, func(w Want) bool {
		return in.Blind[w.Kind] && w.Name == live.Name && (w.Kind.Kind == live.Kind.Kind || w.Kind.Group == live.Kind.Group)
	})
}

func isRight(kind schema.GroupKind) bool {
	return manifest.IsRole(kind) || manifest.IsBinding(kind) || kind == manifest.ServiceAccount
}

// deletionOrder puts rights last, and lets no binding outlast its role or its account.
func deletionOrder(a, b Key) int {
	lateness := func(k Key) int {
		switch {
		case manifest.IsBinding(k.Kind):
			return 1
		case isRight(k.Kind):
			return 2
		}
		return 0
	}
	return cmp.Or(cmp.Compare(lateness(a), lateness(b)), cmp.Compare(a.Kind.String(), b.Kind.String()), cmp.Compare(a.Name, b.Name))
}
