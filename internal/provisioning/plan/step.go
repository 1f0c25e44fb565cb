package plan

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// An Op is what a step does.
type Op string

// The ops.
const (
	Create   Op = "create"
	Update   Op = "update"
	Recreate Op = "recreate" // delete it, so that the next plan creates it
	Delete   Op = "delete"
	Release  Op = "release" // take our marks off, and leave the object
)

// A Step is one write, which holds only for the version of the object that was judged.
type Step struct {
	Op Op
	Key
	Reason string
	Fields []string // the paths that change, never their values
	// Waits marks a step that is due only once the others are done, and the plan is made again.
	Waits bool

	Want   *Want                      // nil for a delete or a release
	Live   *Live                      // nil for a create
	Object *unstructured.Unstructured // to apply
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

// ReleasePatch returns the merge patch of a release. An apply would take our fields along with our marks.
func (s Step) ReleasePatch(install string) []byte {
	labels := map[string]*string{manifest.OwnerLabel: nil, manifest.KeptLabel: &install}
	metadata := map[string]any{
		"uid": s.Live.UID, "resourceVersion": s.Live.ResourceVersion, "labels": labels,
		"annotations": map[string]*string{manifest.UIDAnnotation: nil, manifest.DigestAnnotation: nil},
	}
	if s.Live.Namespaced {
		labels[manifest.TenantLabel] = nil // nothing else says whose a cluster-scoped object is
	}
	if s.Live.Collected {
		metadata["ownerReferences"] = s.Live.otherOwners
	}
	patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // cannot fail: it is plain data
	return patch
}
