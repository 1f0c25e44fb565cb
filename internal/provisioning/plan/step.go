package plan

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// An Op is what a step does.
type Op string

// The ops.
const (
	Create   Op = "create"
	Update   Op = "update"
	Recreate Op = "recreate" // delete it, so that the next plan creates it
	Delete   Op = "delete"
	Release  Op = "release" // take our marks off, or a patch with its fields, and leave the object
)

// A Step is one write, which holds only for the version of the object that was judged.
type Step struct {
	Op Op
	Key
	Reason string
	Fields []string // the paths that change, never their values
	// Waits marks a step that is due only once the others are done, and the plan is made again.
	Waits bool

	Want       *Want                      // nil for a delete or a release
	Live       *Live                      // nil for a create
	Object     *unstructured.Unstructured // to apply; a release has either this or MergePatch
	MergePatch []byte
	// Seize is the managedFields to store before the apply, if it must remove fields that are not ours.
	Seize []metav1.ManagedFieldsEntry
	// cleared means that Seize covers a default which the server found to be in the way.
	cleared bool
	// unfinished means that the result must be compared again.
	unfinished bool
}

// Deletes reports whether the step must pass the gate.
func (s Step) Deletes() bool { return s.Op == Delete || s.Op == Recreate }

// Settles reports whether the step's result is what is wanted. Whatever defaults and webhooks
// have made of it, applying again would make the same.
func (s Step) Settles() bool { return (s.Op == Create || s.Op == Update) && !s.unfinished }
