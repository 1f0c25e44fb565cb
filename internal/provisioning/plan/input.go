package plan

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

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
	Install    *Install
	Tenant     string
	Situation  Situation
	Keep       bool // release what has left, whatever the install says
	Held       bool // its deletions are known to be held, so that looking for more of them is of no use
	Joining    bool // it has no objects yet, so that one which is missing is most likely absent
	Contested  bool // a process with another config runs, so nothing is pruned or recreated
	Again      bool // an earlier call has looked for its objects, and left troubles
	Previewing bool // nothing is written, so that a hint will do for a Secret that a webhook rewrites

	Want []Want        // in the order to apply
	Have map[Key]*Live // ours, and whatever has a wanted name
	// Blind are the wanted kinds whose objects cannot be listed. True if the server does not know the kind.
	Blind map[schema.GroupKind]bool

	Known    map[Key]Memory
	Replaced map[Key]*Live // deleted in order to be created again
	Lessons  map[Key]Lesson

	Ages         map[string]Age // of the manifests, by their ID
	NeverAdopted bool           // what has no stamp is from a release that could not adopt

	Since time.Time // when the namespace was first found to have something to delete, or that was approved
	Now   time.Time
}

// A Memory is what stays known of an object of ours, if somebody strips its marks and with them our field manager.
type Memory struct {
	uid   types.UID
	stamp string
}

// A Lesson is what the requests about one object have shown.
type Lesson struct {
	Asked   bool     // the server was, in this call or in one whose answer stands
	Retried bool     // it was a trouble in an earlier call
	Failure *Problem // ends the work on it, for now
	Missed  bool     // it was ours, and somebody has deleted it
	Refused bool     // the server's validation has refused a write
	Primed  bool     // it has had an empty apply
	Post    bool     // the server refuses to create it by an apply, as Calico's does

	// These hold for one version of the object.
	Displaced []Edit   // cannot stand beside our fields
	Spared    []Edit   // cannot be reverted
	Frozen    []string // cannot change
}

// Owns reports whether an object is ours, and this tenant's.
func (in *Input) Owns(live *Live) bool {
	return live.UID == in.Known[live.Key].uid || live.Ours && (live.Tenant == in.Tenant || live.Tenant == "")
}

// Memory returns what to remember of an object, if it is ours.
func (in *Input) Memory(live *Live) (m Memory, ours bool) {
	return Memory{live.UID, in.stampOf(live)}, in.Owns(live) && (live.Labelled || !live.Kept)
}

func (in *Input) stampOf(live *Live) string {
	if known := in.Known[live.Key]; live.stamp == "" && known.uid == live.UID {
		return known.stamp
	}
	return live.stamp
}

// origin falls back on what an earlier release has left to tell by.
func (in *Input) origin(live *Live) string {
	switch stamp := in.stampOf(live); {
	case !in.Owns(live):
		return adopted
	case stamp != "":
		return stamp
	case live.bornOurs, in.NeverAdopted,
		!live.Shared && !slices.ContainsFunc(in.Install.manifestsOf(live, in.Tenant), func(t manifest.Template) bool { return t.Adopt }):
		return created
	}
	return unknown
}

// Wanted returns nil unless the tenant stays, and should have the object.
func (in *Input) Wanted(key Key) *Want {
	if i := slices.IndexFunc(in.Want, func(w Want) bool { return w.Key == key }); i >= 0 && in.Situation == Staying {
		return &in.Want[i]
	}
	return nil
}

// Unread returns the objects that the watch does not show well enough for a plan. That it shows
// none proves nothing, since it misses foreign objects and those that have lost our label.
func (in *Input) Unread() []Key {
	leaving := (in.Situation == Left || in.Situation == Gone) && !in.Keep && !in.Install.Keep && !in.Held
	unread := map[Key]bool{}
	for key := range in.Known {
		unread[key] = in.Have[key] == nil && (leaving || in.Situation == Staying)
	}
	for i := range in.Want {
		want := &in.Want[i]
		switch live, retried := in.Have[want.Key], in.Lessons[want.Key].Retried; {
		case want.IsSource(in.Tenant):
			delete(unread, want.Key)
		case in.Situation == Staying:
			// A built-in kind's create is certain to fail if the name is taken. An aggregated API might take it for an update.
			blindly := live == nil && in.Joining && !retried && !want.Patch && !want.Template.Adopt && manifest.BuiltIn(want.Template.GVK)
			unread[want.Key] = want.Err == nil && !blindly && (live == nil || !live.answers(want))
		case leaving && live == nil && want.Object != nil && !manifest.HoldsData(want.Kind) && (retried || !in.Again):
			unread[want.Key] = in.Situation == Left || want.Object.GetNamespace() == "" && want.Kind != manifest.Namespace
		}
	}
	maps.DeleteFunc(unread, func(key Key, due bool) bool {
		_, blind := in.Blind[key.Kind]
		return !due || blind || in.Lessons[key].Asked
	})
	return slices.SortedFunc(maps.Keys(unread), deletionOrder)
}
