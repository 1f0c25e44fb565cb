package plan

import (
	"encoding/base64"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

const rbac = "rbac.authorization.k8s.io"

// denying lists the fields whose absence is what denies. Left out of a manifest, they count as set to empty.
var denying = map[schema.GroupKind][]string{
	{Group: "networking.k8s.io", Kind: "NetworkPolicy"}: {"spec.podSelector", "spec.ingress", "spec.egress", "spec.policyTypes"},
	{Kind: "ResourceQuota"}:                             {"spec.scopeSelector"},
	{Group: rbac, Kind: "Role"}:                         {"rules"},
	manifest.ClusterRole:                                {"rules", "aggregationRule"},
	{Group: rbac, Kind: "RoleBinding"}:                  {"subjects"},
	{Group: rbac, Kind: "ClusterRoleBinding"}:           {"subjects"},
}

// boundByServer are the fields that tie storage together, which no manifest can know.
var boundByServer = []string{"spec.volumeName", "spec.claimRef", "spec.storageClassName"}

// restartedAt is how "kubectl rollout restart" asks for new Pods. Removing it would restart them again.
const restartedAt = "spec.template.metadata.annotations.kubectl.kubernetes.io/restartedAt"

// compare returns the update that makes live what is wanted. It has no Op if live already is.
func (in *Input) compare(want *Want, live *Live) (step Step, err error) {
	if live.settled == want.Fingerprint {
		return step, nil
	}
	have, marks := live.Body(), MarksOf(in.Install.Name, want.Patch)
	have.SetGroupVersionKind(want.Template.GVK) // the items of a list lack it
	o := ownersOf(have.GetManagedFields(), marks.Manager)

	base, stamp := &unstructured.Unstructured{Object: withIgnored(want, have.Object, o)}, in.stampOf(live)
	lent := !want.Patch && in.origin(live) != created && !want.Template.Discard
	if lent { // or it would go with the Namespace
		base.Object = edited(base.Object, Edit{path: pathOf("metadata", "ownerReferences")})
	}
	obj, entriesMissing := mergeEntries(want, base, have, marks, o)
	step = Step{Op: Update, Key: want.Key, Want: want, Live: live, Object: obj}
	compared, sameConfig := in.toCompare(want, base, have, marks, o)
	unwanted := unwantedFields(want, have, o)
	switch drift := o.differing(compared, have.Object, intact); {
	case want.Patch && !live.Labelled:
		step.Reason = "it lacks our fields"
	case !live.Ours, o.ours.Empty() && !live.Kept:
		// Defaults cannot be told from additions until this apply has given the fields owners.
		step.Reason, step.unfinished = "it is taken over from whoever wrote it last", true
	case live.Kept:
		step.Reason = "it was kept, and is wanted again"
	case !sameConfig, lent && live.Collected:
		step.Reason = "the config, its source or the Namespace has changed"
	case len(drift)+len(unwanted) > 0, entriesMissing, stamp != live.stamp:
		step.Reason, step.Fields, step.Repairs = "somebody else has changed it", drift, true
		step.Editor = editor(have.GetManagedFields(), marks.Manager)
	default:
		return Step{}, nil
	}
	if !want.Patch {
		stamp = in.origin(live)
	} else if stamp, err = in.stampPatch(&step, have, o); err != nil {
		return Step{}, err
	}
	step.Object = stamped(obj, marks, stamp)
	lesson := in.Lessons[want.Key]
	step.Primes = have.Object["spec"] != nil && !o.granular() && !lesson.Primed && (want.Patch || lesson.Refused)
	for _, x := range unwanted {
		step.Fields = append(step.Fields, x.name)
	}
	if len(unwanted) > 0 && (!live.Ours || want.Template.Mode == manifest.Exact && !sameConfig) {
		// Fields that are seized for an apply which is then refused would go with the next, whatever it wants.
		unwanted, step.unfinished = nil, true
	}
	in.clearWay(&step, have, o, unwanted)
	step.Fields = slices.DeleteFunc(append(step.Fields, changed(step.Object.Object, have.Object, o)...), func(path string) bool {
		key, _ := strings.CutPrefix(path, "metadata.annotations.")
		return key == marks.digest || key == marks.entries || key == marks.stamp
	})
	step.Fields = slices.Compact(slices.Sorted(slices.Values(step.Fields)))
	return step, nil
}

// stampPatch keeps a patch's stamp through a repair, so that what is put back is not somebody's passing edit.
func (in *Input) stampPatch(step *Step, have *unstructured.Unstructured, o owners) (stamp string, err error) {
	if step.Repairs {
		stamp = restamp(*step, have, in.stampOf(step.Live), o)
	} else {
		stamp, err = in.repatch(step, have, o)
	}
	if err == nil && step.Kind == manifest.Secret {
		err = overwrites(*step, have, stamp, o)
	}
	return stamp, err
}

// stamped comes after the digest, since a stamp is about one live object.
func stamped(obj *unstructured.Unstructured, marks Marks, stamp string) *unstructured.Unstructured {
	if stamp == "" {
		return obj
	}
	return &unstructured.Unstructured{Object: edited(obj.Object, Edit{pathOf("metadata", "annotations", marks.stamp), stamp})}
}

// clearWay has step seize what its apply must remove, and would not because it is not ours alone.
func (in *Input) clearWay(step *Step, have *unstructured.Unstructured, o owners, unwanted []extra) {
	displaced := in.Lessons[step.Key].Displaced
	fields, had := setOf(displaced), fieldpath.NewSet()
	if !step.Patch && step.Live.Ours {
		had = o.ours
		for _, x := range extrasOf(step.Object.Object, have.Object, o) {
			if x.ours && x.theirs || step.Live.Kept && x.name == "metadata.labels."+manifest.KeptLabel {
				unwanted = append(unwanted, x)
			}
		}
	}
	for _, x := range unwanted {
		fields.Insert(x.path)
	}
	for _, e := range displaced {
		step.Fields, step.displaces = append(step.Fields, e.path.String()[1:]), true
	}
	if fields.Empty() || step.MergePatch != nil {
		return
	}
	if !step.Live.Ours {
		fields.Insert(pathOf("metadata", "annotations", unclaimed))
	}
	marks, next := MarksOf(in.Install.Name, step.Patch), have
	if step.Patch && step.Live.Ours { // what it seizes must be on record, even if the apply does not follow
		next = stamped(have, marks, step.Object.GetAnnotations()[marks.stamp])
	}
	next = next.DeepCopy()
	next.SetManagedFields(seize(have.GetManagedFields(), marks.Manager, step.Object.GetAPIVersion(), fields, had))
	step.MergePatch, step.Manager = mergePatch(have.Object, next.Object), marks.Manager
}

// Sequel returns the merge patch that follows the step's apply, if any. A new object gets the labels and annotations
// that others gave the one before. After an update, the fields that we set become ours alone.
// What was put back for somebody who applies is left with no owner, or their next change would meet a conflict.
func (s Step) Sequel(install string, result *Live) []byte {
	if patch := carried(install, s.replaced, result); patch != nil {
		return patch
	}
	if patch := s.hinting(MarksOf(install, s.Patch), result); patch != nil {
		return patch
	}
	if s.Op == Create {
		return nil
	}
	entries := result.Body().GetManagedFields()
	if len(s.Reverts) > 0 && slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Operation == metav1.ManagedFieldsOperationApply && !strings.HasSuffix(e.Manager, patchSuffix)
	}) {
		return result.Reassigning(slices.DeleteFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == Restorer(install) }))
	}
	if s.Op != Update || s.Patch || s.Want.Template.Mode == manifest.Exact { // exact takes what it needs to
		return nil
	}
	ours := ownersOf(entries, install).ours
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return !isOurs(e, install) && !fieldsOf(e).Intersection(ours).Empty()
	}) {
		return nil
	}
	return result.Reassigning(seize(entries, install, "", fieldpath.NewSet(), ours))
}

// toCompare returns the fields that are checked for drift, and whether they are what was last applied.
func (in *Input) toCompare(want *Want, base, have *unstructured.Unstructured, marks Marks, o owners) (fields map[string]any, sameConfig bool) {
	fields, digest := base.Object, have.GetAnnotations()[marks.digest]
	if mergesEntries(want) {
		fields = edited(fields, Edit{path: pathOf(pullSecrets)})
	}
	if want.Kind == manifest.Secret && digest == want.oldDigest {
		return edited(fields, Edit{pathOf("metadata", "annotations", marks.digest), digest}), true
	}
	// A Secret's digest says nothing of its values. A run takes no hint for them, since it would miss one new password in 256.
	sameData := want.Kind != manifest.Secret || in.Previewing && have.GetAnnotations()[marks.hint] == want.hint || o.sameData(fields, have.Object)
	return fields, sameData && digest == want.Object.GetAnnotations()[marks.digest]
}

// sameData reports whether the keys that we own in a Secret have the wanted values.
func (o owners) sameData(want, have map[string]any) bool {
	for key, wanted := range o.parts(want["data"], nil) {
		if path := (fieldpath.Path{named("data"), key}); o.ours.Has(path) && !sameValue(get(have, path), wanted) {
			return false
		}
	}
	return true
}

// hinting returns the merge patch that says on a Secret whether a webhook has rewritten what the step sent, unless it says so.
func (s Step) hinting(marks Marks, result *Live) []byte {
	if s.Kind != manifest.Secret || s.Object == nil {
		return nil
	}
	have, hint := result.Body(), Edit{path: pathOf("metadata", "annotations", marks.hint)}
	if !ownersOf(have.GetManagedFields(), marks.Manager).sameData(s.Object.Object, have.Object) {
		hint.value = s.Want.hint
	}
	if get(have.Object, hint.path) == hint.value {
		return nil
	}
	return mergePatch(have.Object, edited(have.Object, hint))
}

// sameValue compares a Secret's value decoded, since the server drops the line breaks of base64.
func sameValue(stored, wanted any) bool {
	text, _ := wanted.(string)
	storedText, _ := stored.(string)
	plain, err := base64.StdEncoding.DecodeString(text)
	return err == nil && base64.StdEncoding.EncodeToString(plain) == storedText
}

// unwantedFields returns what somebody has added to an object and must go. What
// nobody owns is a default, or a webhook's doing, and would only come back.
func unwantedFields(want *Want, have *unstructured.Unstructured, o owners) (unwanted []extra) {
	exact := want.Template.Mode == manifest.Exact
	if want.Patch || !exact && denying[want.Kind] == nil {
		return nil
	}
	spared := append([]string{"metadata", "status", restartedAt}, want.Template.Ignore...)
	if manifest.HoldsData(want.Kind) {
		spared = append(spared, boundByServer...)
	}
	if want.Object.Object["aggregationRule"] != nil {
		spared = append(spared, "rules")
	}
	for queue := extrasOf(want.Object.Object, have.Object, o); len(queue) > 0; queue = queue[1:] {
		x := queue[0]
		around := func(field string) bool { return field != x.name && manifest.Within(field, x.name) }
		switch {
		case !x.ours && !x.theirs, manifest.Within(x.name, spared...):
		case slices.ContainsFunc(spared, around), !exact && slices.ContainsFunc(denying[want.Kind], around):
			queue = append(queue, x.extras(nil)...)
		case exact, slices.Contains(denying[want.Kind], x.name) && !equal(x.value, []any{}) && !equal(x.value, map[string]any{}):
			unwanted = append(unwanted, x)
		}
	}
	return unwanted
}
