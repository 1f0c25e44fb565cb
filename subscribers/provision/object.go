package provision

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/manifest"
)

// A ref names one of a tenant's objects.
type ref struct {
	kind *kind
	name string
}

func (r ref) String() string { return r.kind.gvk.Kind + " " + r.name }

// A summary is all that is kept of an object.
type summary struct {
	tenant          string // empty for a cluster-scoped object that has lost its marks
	uid             types.UID
	resourceVersion string
	namespaceUID    types.UID // of the Namespace that it was applied for
	ours            bool      // our field manager applied it
	intact          bool      // it is as the config wants it, for namespaceUID
	deleting        bool
}

// tenantOf trusts the label last, since it is the easiest to copy or change.
func tenantOf(obj metav1.Object) string {
	if ns := obj.GetNamespace(); ns != "" {
		return ns
	}
	for _, owner := range obj.GetOwnerReferences() {
		if owner.APIVersion == "v1" && owner.Kind == "Namespace" {
			return owner.Name
		}
	}
	return obj.GetLabels()[manifest.TenantLabel]
}

func (k *kind) summarize(live *unstructured.Unstructured) summary {
	owned, annotations := appliedFields(live, k.p.host.Name), live.GetAnnotations()
	s := summary{
		tenant:          tenantOf(live),
		uid:             live.GetUID(),
		resourceVersion: live.GetResourceVersion(),
		namespaceUID:    types.UID(annotations[manifest.UIDAnnotation]),
		ours:            owned != nil,
		deleting:        live.GetDeletionTimestamp() != nil,
	}
	if t, wanted := k.template(s.tenant, live.GetName()); wanted && s.ours {
		want := render(t, k.p.host.Name, s.tenant, s.namespaceUID, live.GetNamespace() != "")
		live.SetGroupVersionKind(t.GVK) // the items of a list lack it
		s.intact = annotations[manifest.DigestAnnotation] == want.GetAnnotations()[manifest.DigestAnnotation] && intact(want, live, owned)
	}
	return s
}

// render returns what to apply. Its digest shows when the config has changed, even by dropping a field.
func render(t manifest.Template, owner, tenant string, uid types.UID, namespaced bool) *unstructured.Unstructured {
	obj := t.Render(tenant)
	obj.SetLabels(with(obj.GetLabels(), map[string]string{manifest.OwnerLabel: owner, manifest.TenantLabel: tenant}))
	if uid != "" {
		obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{manifest.UIDAnnotation: string(uid)}))
	}
	if namespaced {
		obj.SetNamespace(tenant)
	} else if uid != "" {
		obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: tenant, UID: uid}})
	}
	digest := sha256.New()
	_ = json.NewEncoder(digest).Encode(obj.Object) // cannot fail: the template was decoded from JSON
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{manifest.DigestAnnotation: hex.EncodeToString(digest.Sum(nil)[:16])}))
	return obj
}

func with(base, marks map[string]string) map[string]string {
	if base == nil {
		return marks
	}
	maps.Copy(base, marks)
	return base
}
