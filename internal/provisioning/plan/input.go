package plan

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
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

	// CreateOnly says for which kinds a create is certain to fail if the name is taken. Those need no read first.
	CreateOnly func(schema.GroupKind) bool
	// Postponed are the troubles of an earlier call that get no request in this one, and Retried those that do.
	Postponed, Retried map[Key]Trouble

	// What Settle has learned from earlier steps.
	obstacles map[Key][]string // fields that must not be there
	frozen    map[Key][]string // fields that cannot change
	failed    map[Key]bool

	Since time.Time // when the namespace was first found to have something to delete, or that was approved
	Now   time.Time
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
