package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// RightsWait is how long roles, bindings and accounts outlast an object that waits for its
// finalizers, whose controller may need them.
const RightsWait = 5 * time.Minute

// clear plans for the objects of ours that are not wanted.
func (p *Plan) clear(in *Input, lacks []lack) {
	leftovers := in.leftovers()
	finalizing := in.finalizing(leftovers)
	for _, live := range leftovers {
		step, due := in.discard(live)
		if !due {
			continue
		}
		awaited := slices.DeleteFunc(slices.Clone(lacks), func(l lack) bool { return !in.awaits(live, l) })
		if i := slices.IndexFunc(awaited, func(l lack) bool { return l.stuck }); i >= 0 {
			p.problem(live.Key, Waiting, "%s has left the config, but stays until %s is in place", live.Key, awaited[i].Key)
			continue
		}
		if step.Op == Delete && isRight(live.Kind) && finalizing != "" {
			step.Waits = true
			p.problem(live.Key, Waiting, "%s stays for up to %s, for %s", live.Key, RightsWait, finalizing)
		}
		step.Waits = step.Waits || len(awaited) > 0
		p.Steps = append(p.Steps, step)
	}
	// While a leave's deletes are held as a likely mistake, so is the rest of it, unless the collector could get there first.
	if slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Deletes() && !s.Waits && in.Lessons[s.Key].Failure == nil }) {
		for i, step := range p.Steps {
			p.Steps[i].Waits = step.Waits || step.Guarded || in.Situation == Left && !step.Deletes() && !step.Live.Collected
		}
	}
}

// awaits reports whether a prune waits for a wanted object, which may be what takes its place.
func (in *Input) awaits(old *Live, l lack) bool {
	unserved, blind := in.Blind[l.Kind]
	switch sameKind := l.Kind == old.Kind; {
	case unserved && l.Name == old.Name && (l.Kind.Kind == old.Kind.Kind || l.Kind.Group == old.Kind.Group):
		return true // its kind or group is mistyped
	case manifest.IsBinding(old.Kind):
		return sameKind && (blind || l.Err != nil) // rights are revoked at once, unless it may be the very one that is wanted
	case sameKind && (!old.Patch || l.Name == old.Name):
		return !old.Patch || !l.stuck
	}
	// What a Namespace chooses may be new for this tenant, however long the config has had it.
	return l.absent && (in.Ages[ID(l.Template)] != Old || l.Template.When != nil || len(manifest.Lookups(l.Template.Name)) > 0)
}

// leftovers returns our objects that are not wanted, in the order to delete.
func (in *Input) leftovers() (leftovers []*Live) {
	for _, key := range slices.SortedFunc(maps.Keys(in.Have), deletionOrder) {
		if live := in.Have[key]; in.Owns(live) && in.Wanted(key) == nil {
			leftovers = append(leftovers, live)
		}
	}
	return leftovers
}

// discard returns the step for an object that is not wanted, if it needs one. It undoes only what we did.
func (in *Input) discard(live *Live) (step Step, due bool) {
	step = Step{Op: Release, Key: live.Key, Live: live, Reason: causes[in.Situation], Manager: MarksOf(in.Install.Name, live.Patch).Manager}
	keep := in.Situation != Staying && (in.Keep || in.Install.Keep && in.Situation != Uninstalled)
	switch {
	case in.Situation == Uninstalled && !live.Deleting() && (keep || live.Kept || live.HoldsData):
	case !live.Pending(), in.Situation == Gone && (live.Namespaced || live.Kind == manifest.Namespace):
		return step, false
	case keep:
		step.Reason += ", and left under onLeave: keep"
	case live.Patch:
		in.unpatch(&step)
		step.Guarded = in.Situation == Left || len(in.Install.Templates) == 0
	default:
		var why string
		if why, step.strips = in.spare(live); why == "" {
			step.Op = Delete
		} else {
			step.Reason += ", and " + why
		}
	}
	if step.Op == Release && step.MergePatch == nil {
		step.MergePatch = unmark(in.Install.Name, live, step.strips, in.Situation == Uninstalled)
	}
	// All that is written for a Namespace on its way out is what keeps the collector away.
	return step, in.Situation != Terminating || step.Op == Release && live.Collected
}

// spare says why an object that is not wanted stays, if it does, and whether our keys go.
func (in *Input) spare(live *Live) (why string, strip bool) {
	i := slices.IndexFunc(in.Want, func(w Want) bool { return w.Kind == live.Kind && w.Name == live.Name })
	switch sealed, _ := live.Body().Object["immutable"].(bool); {
	case live.HoldsData:
		return "deleting it would destroy data", false
	case live.Kept:
		return "it was kept before", false
	case live.keep == "true", i >= 0 && in.Want[i].Template.Keep, i < 0 && in.Install.keeps(live, in.Tenant):
		return "its manifest says to keep it", false
	case i >= 0 && in.Want[i].Patch:
		return "it is only patched from now on", false
	case in.Install.copies(live, in.Tenant):
		return "other tenants' copies follow it", false
	case i < 0 && live.keep == "false", i >= 0 && in.Want[i].Template.Discard:
	case i >= 0 && in.Want[i].Template.Mode == manifest.Once:
		return notOurs[given], false
	case in.origin(live) != created:
		return cmp.Or(notOurs[in.origin(live)], notOurs[adopted]), false
	case live.Mixed && sealed:
		return "others have keys in it, and it is immutable", false
	case live.Mixed:
		return "others have keys in it, so only ours go", true
	}
	return "", false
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
		awaited := live.Deleting() && in.Now.Sub(live.deletedAt.Time) < RightsWait ||
			due && step.Op == Delete && (in.Lessons[live.Key].Failure == nil || in.Now.Sub(in.Since) < RightsWait)
		if awaited && live.Finalizers && !isRight(live.Kind) {
			return "the finalizers of " + live.String()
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
