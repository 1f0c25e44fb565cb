package plan

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// Pretend returns an object as the last step of a preview would have left it.
func (s Step) Pretend(tenant string) *Live {
	return &Live{Key: s.Key, Tenant: tenant, UID: "pretended", Ours: true, Labelled: true, stamp: s.Object.GetAnnotations()[manifest.OriginAnnotation], settled: s.Want.Fingerprint}
}

// Base returns what a step's writes go on top of. For the create of a recreate, that is the old object less what others lose with it.
func (s Step) Base(manager string) *unstructured.Unstructured {
	if s.replaced == nil {
		return s.Live.Body()
	}
	old := s.replaced.Body()
	for _, x := range extrasOf(s.Object.Object, old.Object, ownersOf(old.GetManagedFields(), manager)) {
		if x.theirs && !manifest.Within(x.name, "metadata.labels", "metadata.annotations") {
			old.Object = edited(old.Object, Edit{path: x.path})
		}
	}
	return old
}

// Content returns an object without its status, our marks, and the metadata that the server keeps.
func Content(obj *unstructured.Unstructured) map[string]any {
	kept := &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{}}}
	for field, entries := range map[string]map[string]string{"labels": obj.GetLabels(), "annotations": obj.GetAnnotations()} {
		maps.DeleteFunc(entries, func(key, _ string) bool { return manifest.Generated(key) && strings.Contains(key, "tenantry.io/") })
		for key, value := range entries {
			kept.Object = edited(kept.Object, Edit{pathOf("metadata", field, key), value})
		}
	}
	kept.SetFinalizers(obj.GetFinalizers())
	kept.SetOwnerReferences(slices.DeleteFunc(obj.GetOwnerReferences(), isNamespace))
	return edited(obj.Object, Edit{pathOf("metadata"), kept.Object["metadata"]}, Edit{path: pathOf("status")})
}

// Fate says what would become of an object if its tenant left now, and why if it is spared.
func (in *Input) Fate(live *Live) (fate, why string) {
	left := *in
	left.Situation = Left
	step, due := left.discard(live)
	why = strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(step.Reason, causes[Left]), ", and "), "; ")
	switch {
	case !in.Owns(live):
		return "stays", "it is not ours"
	case !due && live.HoldsData:
		return "stays", "deleting it would destroy data"
	case !due:
		return "stays", ""
	case step.Op == Delete:
		return "deleted", ""
	case step.strips:
		return "our keys go", why
	case step.Manager == Restorer(in.Install.Name):
		return "put back", why
	}
	return "released", why
}
