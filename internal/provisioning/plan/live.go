package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantry/tenantry/internal/kube/alike"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Key names one of a tenant's objects.
type Key struct {
	Kind schema.GroupKind
	Name string
	// Patch means our fields on an object of somebody else's, and not the object.
	Patch bool
}

func (k Key) String() string { return k.Kind.Kind + " " + k.Name }

// Live is one version of an object in the cluster. It is replaced, never changed.
type Live struct {
	Key
	Tenant          string // empty for a cluster-scoped object that has lost its marks
	UID             types.UID
	ResourceVersion string

	Namespaced bool
	Ours       bool // our field manager applied it, or released it
	Labelled   bool // it has our owner label, and so a watch sees it
	Kept       bool // it was released
	Shared     bool // somebody else has a field in it
	Mixed      bool // it is a Secret or a ConfigMap in which somebody else has a key
	HoldsData  bool // deleting it would destroy stored data
	Finalizers bool // deleting it takes somebody's work
	Collected  bool // the garbage collector deletes it with the Namespace, by our owner reference
	bornOurs   bool // our only apply is as old as the object

	deletedAt   *metav1.Time
	otherOwners []metav1.OwnerReference // all but that one

	// Only annotations that we wrote count, or a tenant could keep its rights past its leave.
	keep, stamp string

	// An object is either whole, or known to be all that one Want asks for.
	raw     alike.Text
	settled Fingerprint
}

// Observe reads the metadata of an object in JSON, and keeps raw for a later comparison.
// The name in key does not matter.
func Observe(install string, key Key, raw []byte) (*Live, error) {
	kind := key.Kind
	var obj struct {
		metav1.ObjectMeta `json:"metadata"`
	}
	if err := kjson.Unmarshal(raw, &obj); err != nil {
		return nil, fmt.Errorf("cannot decode a %s: %w", kind.Kind, err)
	}
	l := Describe(install, key, &obj.ObjectMeta)
	l.raw = alike.Whole(raw)
	if kind == manifest.StatefulSet {
		l.HoldsData = get(l.Body().Object, pathOf("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")) == "Delete"
	}
	if l.Shared && holdsKeys(kind) {
		o := ownersOf(slices.DeleteFunc(obj.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == install && !isOurs(e, install) }), install)
		theirs := o.others.Difference(o.ours)
		// The keys of a token are filled in by Kubernetes, and are the very thing to revoke.
		l.Mixed = slices.ContainsFunc(keyFields, func(field string) bool { return !theirs.WithPrefix(named(field)).Empty() }) &&
			l.Body().Object["type"] != string(corev1.SecretTypeServiceAccountToken)
	}
	return l, nil
}

// Pack has a tenant's object that was just observed share its bytes with those like it, and hold on to none that Observe was given.
func (l *Live) Pack(p *alike.Packer) { l.raw = p.Pack(l.raw.Bytes(""), l.Tenant, l.Name) }

// keyFields hold the keys of a Secret or a ConfigMap.
var keyFields = []string{"data", "binaryData"}

func holdsKeys(kind schema.GroupKind) bool {
	return kind == manifest.Secret || kind == manifest.ConfigMap
}

// Describe is Observe for metadata alone, which is enough for a census.
func Describe(install string, key Key, meta *metav1.ObjectMeta) *Live {
	key.Name = shared(meta.Name)
	l := &Live{Key: key, UID: meta.UID, ResourceVersion: meta.ResourceVersion, Namespaced: meta.Namespace != "", Finalizers: len(meta.Finalizers) > 0, deletedAt: meta.DeletionTimestamp}
	marks := MarksOf(install, key.Patch)
	written := func(annotation string) string {
		if value := meta.Annotations[annotation]; value != "" && sets(meta.ManagedFields, marks.Manager, annotation) {
			return shared(value)
		}
		return ""
	}
	l.stamp = written(marks.stamp)
	applied := slices.IndexFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return isOurs(entry, marks.Manager) })
	l.Ours = applied >= 0 && !sets(meta.ManagedFields, marks.Manager, unclaimed) || l.stamp != ""
	if key.Patch {
		l.describePatched(marks, meta)
		return l
	}
	l.Tenant, l.HoldsData, l.keep = shared(tenantOf(meta)), manifest.HoldsData(key.Kind), written(manifest.KeepAnnotation)
	l.Labelled, l.Kept = meta.Labels[manifest.OwnerLabel] == install, meta.Labels[manifest.KeptLabel] == install
	l.Ours, l.bornOurs = l.Ours || l.Kept && sets(meta.ManagedFields, install, manifest.KeptLabel), applied >= 0
	for i, entry := range meta.ManagedFields {
		theirs := entry.Manager != install && entry.Subresource != "status"
		later := entry.Time != nil && entry.Time.After(meta.CreationTimestamp.Time)
		l.Shared, l.bornOurs = l.Shared || theirs, l.bornOurs && (!theirs || later) && (i != applied || !later)
	}
	for _, owner := range meta.OwnerReferences {
		if meta.Namespace == "" && isNamespace(owner) && owner.Name == l.Tenant {
			l.Collected = true
		} else {
			l.otherOwners = append(l.otherOwners, owner)
		}
	}
	return l
}

// shared stores a text that many objects repeat once.
func shared(text string) string { return unique.Make(text).Value() }

func (l *Live) describePatched(marks Marks, meta *metav1.ObjectMeta) {
	l.Tenant, l.Labelled = meta.Labels[marks.Selector]
	if l.Namespaced {
		l.Tenant = meta.Namespace
	} else if l.Kind == manifest.Namespace {
		l.Tenant = meta.Name
	}
	l.Kept = !l.Labelled && meta.Annotations[marks.digest] == ""
}

func isNamespace(owner metav1.OwnerReference) bool {
	return owner.APIVersion == "v1" && owner.Kind == manifest.Namespace.Kind
}

// tenantOf trusts the label last, since it is the easiest to copy or change.
func tenantOf(meta *metav1.ObjectMeta) string {
	if meta.Namespace != "" {
		return meta.Namespace
	}
	ours := func(owner metav1.OwnerReference) bool {
		return isNamespace(owner) && string(owner.UID) == meta.Annotations[manifest.UIDAnnotation]
	}
	if i := slices.IndexFunc(meta.OwnerReferences, ours); i >= 0 {
		return meta.OwnerReferences[i].Name
	}
	return meta.Labels[manifest.TenantLabel]
}

// Deleting reports whether the object only waits for its finalizers.
func (l *Live) Deleting() bool { return !l.deletedAt.IsZero() }

// Pending reports whether an object of ours takes a step once it is no longer wanted.
// Storage keeps its marks, and needs one only to lose our owner reference.
func (l *Live) Pending() bool {
	return !l.Deleting() && (l.Labelled || !l.Kept) && (l.Collected || l.Patch || !manifest.HoldsData(l.Kind))
}

// Settled returns l without its body, as an object that needs nothing while want stays the same.
func (l *Live) Settled(want Fingerprint) *Live {
	s := *l
	s.settled = want
	if !l.Patch && !l.Mixed { // taking a patch or our keys off needs to know what else is there
		s.raw = alike.Text{}
	}
	return &s
}

// answers reports whether l holds enough to be compared with want.
func (l *Live) answers(want *Want) bool { return !l.raw.IsZero() || l.settled == want.Fingerprint }

// Body decodes the object. It is empty if l is nil or settled.
func (l *Live) Body() *unstructured.Unstructured {
	var obj unstructured.Unstructured
	if l == nil {
		return &obj
	}
	_ = kjson.Unmarshal(l.raw.Bytes(l.Tenant), &obj.Object) // Observe has found it to be JSON
	if obj.Object != nil && obj.GetKind() == "" {           // the items of a list lack it
		obj.SetGroupVersionKind(l.Kind.WithVersion("v1"))
	}
	return &obj
}

// Reassigning returns the merge patch that gives this version of the object other managedFields.
func (l *Live) Reassigning(entries []metav1.ManagedFieldsEntry) []byte {
	patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {UID: l.UID, ResourceVersion: l.ResourceVersion, ManagedFields: entries}})
	return patch // it is plain data
}
