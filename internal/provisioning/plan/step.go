package plan

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// An Op is what a step does.
type Op string

// The ops.
const (
	Create   Op = "create"
	Update   Op = "update"
	Recreate Op = "recreate" // delete it, so that the next plan creates it
	Delete   Op = "delete"
	Release  Op = "release" // take off our marks, our keys or our patch, and leave the object
)

// A Step is one change of one object, which holds only for the version that was judged.
type Step struct {
	Op Op
	Key
	Reason string
	Fields []string // the paths that change, never their values
	// Repairs marks a step that only somebody's edit or delete has made due. Editor is their field manager, if that shows.
	Repairs bool
	Editor  string
	// Waits marks a step that is due only once the others are done, and the plan is made again.
	Waits bool
	// Guarded marks a step that is no delete, yet is held where a delete would be.
	Guarded bool

	Want *Want // nil for a delete or a release
	Live *Live // nil for a create
	// MergePatch is sent first, as Manager, and then Object is applied. Either may be missing.
	MergePatch []byte
	Manager    string
	Object     *unstructured.Unstructured
	Primes     bool // nobody owns any field yet, so an empty apply goes in its place, which makes the server show how lists merge
	Post       bool // Object is sent as a plain create
	// Reverts are the parts of MergePatch that undo a patch. The server may refuse some.
	Reverts []Edit

	strips     bool  // it takes our keys out
	displaces  bool  // it clears what the server found to be in its way
	unfinished bool  // the result must be compared again
	replaced   *Live // the object that a create takes the place of
}

// Deletes reports whether the step destroys something, and so must pass the guard.
func (s Step) Deletes() bool { return s.Op == Delete || s.Op == Recreate || s.strips }

// Settles reports whether the step's result is what is wanted. Whatever defaults and webhooks
// have made of it, applying again would make the same.
func (s Step) Settles() bool { return (s.Op == Create || s.Op == Update) && !s.unfinished && !s.Primes }
