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
func (p *Plan) clear(in *Input, kinds map[schema.GroupKind]progress) {
	leftovers := in.leftovers()
	finalizing := in.finalizing(leftovers)
	for _, live := range leftovers {
		step, due := in.discard(live)
		switch {
		case !due:
			continue
		case in.Situation == Staying && !live.Patch && (kinds[live.Kind].blocked || in.mistyped(live)):
			p.problem(live.Key, Waiting, "%s has left the config, but stays until the wanted objects of its kind are in place", live.Key)
			continue
		case step.Op == Delete && isRight(live.Kind) && finalizing != "":
			step.Waits = true
			p.problem(live.Key, Waiting, "%s stays for up to %s, for %s", live.Key, RightsWait, finalizing)
		}
		step.Waits = step.Waits || kinds[live.Kind].unsettled
		p.Steps = append(p.Steps, step)
	}
	// A hold that is meant for a mistaken leave, or for an empty config, also keeps the patches on.
	suspect := in.Situation == Left || in.Situation == Staying && len(in.Install.Templates) == 0
	if suspect && slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Op == Delete && !s.Waits && !in.failed[s.Key] }) {
		for i, step := range p.Steps {
			p.Steps[i].Waits = step.Waits || step.Patch
		}
	}
}

// leftovers returns our objects that are not wanted, in the order to delete.
func (in *Input) leftovers() (leftovers []*Live) {
	wanted := make(map[Key]bool, len(in.Want))
	for i := range in.Want {
		wanted[in.Want[i].Key] = in.Situation == Staying
	}
	for _, key := range slices.SortedFunc(maps.Keys(in.Have), deletionOrder) {
		if live := in.Have[key]; in.owns(live) && !wanted[key] {
			leftovers = append(leftovers, live)
		}
	}
	return leftovers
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
	case live.Keep, i >= 0 && in.Want[i].Template.Keep, i < 0 && in.Install.keeps(live, in.Tenant):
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
