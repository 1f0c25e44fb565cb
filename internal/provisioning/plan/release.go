package plan

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// unmark returns the merge patch that takes our marks off. An apply would take our fields
// along. Unless it is for good, enough stays for the object to be ours again.
func unmark(install string, live *Live, forGood bool) []byte {
	marks := MarksOf(install, live.Patch)
	labels, annotations := map[string]*string{}, map[string]*string{marks.digest: nil}
	metadata := map[string]any{"uid": live.UID, "resourceVersion": live.ResourceVersion, "labels": labels, "annotations": annotations}
	if live.Patch {
		labels[marks.Selector] = nil
	} else {
		labels[manifest.OwnerLabel], labels[manifest.KeptLabel] = nil, &install
		annotations[manifest.UIDAnnotation], annotations[manifest.KeepAnnotation] = nil, nil
		if live.Namespaced || forGood {
			labels[manifest.TenantLabel] = nil // nothing else says whose a cluster-scoped object is
		}
	}
	if live.Collected {
		metadata["ownerReferences"] = live.otherOwners
	}
	if forGood {
		annotations[marks.entries] = nil
		if !live.Patch {
			labels[manifest.KeptLabel] = nil
		}
		others := slices.DeleteFunc(live.ManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == marks.Manager })
		if len(others) == 0 {
			others = []metav1.ManagedFieldsEntry{{}} // the server's way of saying none
		}
		metadata["managedFields"] = others
	}
	patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // cannot fail: it is plain data
	return patch
}

// unpatch returns the apply that takes a patch off: one that sets nothing but the entries of
// others in a list that we share. The writer gives it its apiVersion.
func unpatch(install string, live *Live) *unstructured.Unstructured {
	have, marks, obj := live.Body(), MarksOf(install, true), &unstructured.Unstructured{}
	obj.SetKind(live.Kind.Kind)
	obj.SetName(live.Name)
	obj.SetNamespace(have.GetNamespace())
	if live.Kind != manifest.ServiceAccount {
		return obj
	}
	o := ownersOf(have.GetManagedFields(), marks.Manager)
	ours, _ := ourEntries(have, marks, o)
	present := entryNames(have)
	theirs := slices.DeleteFunc(slices.Clone(present), func(name string) bool { return slices.Contains(ours, name) })
	// Leaving the list out removes it if it is ours alone, and otherwise changes nothing.
	if shared := o.others.Members.Has(named(pullSecrets)); shared && len(theirs) < len(present) || !shared && len(theirs) > 0 {
		obj.Object[pullSecrets] = entriesOf(theirs)
	}
	return obj
}
