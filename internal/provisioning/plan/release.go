package plan

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// placeholders stand in for the keys without which the server refuses a Secret of one of its own types.
var placeholders = map[string]any{
	"tls.crt": "", "tls.key": "", "username": "", "ssh-privatekey": "IA==", ".dockerconfigjson": "e30=", ".dockercfg": "e30=",
}

// unmark returns the merge patch that takes our marks off, and with strip our keys. An apply would
// take all our fields along. Unless it is for good, enough stays for the object to be ours again.
func unmark(install string, live *Live, strip, forGood bool) []byte {
	marks, have := MarksOf(install, live.Patch), live.Body()
	labels, annotations := map[string]*string{}, map[string]*string{marks.digest: nil, marks.hint: nil}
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
		annotations[marks.entries], annotations[marks.stamp] = nil, nil
		if !live.Patch {
			labels[manifest.KeptLabel] = nil
		}
		metadata["managedFields"] = reassign(have.GetManagedFields(), func(entry metav1.ManagedFieldsEntry, owned *fieldpath.Set) *fieldpath.Set {
			if entry.Manager == marks.Manager {
				return fieldpath.NewSet()
			}
			return owned
		})
	}
	patch := map[string]map[string]any{"metadata": metadata}
	if strip {
		ours, secretType := ownersOf(have.GetManagedFields(), install).ours, have.Object["type"]
		for _, field := range keyFields {
			for key := range ours.WithPrefix(named(field)).Members.All() {
				var left any
				if secretType != nil && secretType != "Opaque" {
					left = placeholders[*key.FieldName]
				}
				patch[field] = with(patch[field], map[string]any{*key.FieldName: left})
			}
		}
	}
	text, _ := json.Marshal(patch) // cannot fail: it is plain data
	return text
}
