package plan

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// immutable lists the fields that the server never lets change, for the kinds where we know them all.
var immutable = map[schema.GroupKind][]string{
	{Group: rbac, Kind: "RoleBinding"}:                  {"roleRef"},
	{Group: rbac, Kind: "ClusterRoleBinding"}:           {"roleRef"},
	{Group: "apps", Kind: "Deployment"}:                 {"spec.selector"},
	{Group: "apps", Kind: "DaemonSet"}:                  {"spec.selector"},
	manifest.StatefulSet:                                {"spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy", "spec.revisionHistoryLimit"},
	manifest.Secret:                                     {"type", "data", "immutable"},
	manifest.ConfigMap:                                  {"data", "binaryData", "immutable"},
	{Kind: "ResourceQuota"}:                             {"spec.scopes"},
	{Kind: "LimitRange"}:                                nil,
	manifest.ServiceAccount:                             nil,
	{Group: rbac, Kind: "Role"}:                         nil,
	manifest.ClusterRole:                                nil,
	{Group: "networking.k8s.io", Kind: "NetworkPolicy"}: nil,
	manifest.Job: {
		"spec.template", "spec.selector", "spec.completions", "spec.completionMode", "spec.podFailurePolicy",
		"spec.successPolicy", "spec.backoffLimitPerIndex", "spec.managedBy",
	},
}

// described are the kinds whose objects hold nothing but what their manifests say.
var described = []schema.GroupKind{
	{Group: rbac, Kind: "RoleBinding"}, {Group: rbac, Kind: "ClusterRoleBinding"}, {Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "DaemonSet"},
	manifest.Job, manifest.Secret, manifest.ConfigMap,
}

// Refused returns the causes for which the server's own validation refused a write, or nil.
//
// An admission webhook or policy can answer with any code, words and causes. But the server
// puts that answer behind words of its own, so only its validation begins as checked here.
// No other words are read.
func Refused(key Key, err error) []metav1.StatusCause {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) || refusal.ErrStatus.Details == nil {
		return nil
	}
	if !strings.HasPrefix(refusal.ErrStatus.Message, fmt.Sprintf("%s %q is invalid", key.Kind, key.Name)) {
		return nil
	}
	return refusal.ErrStatus.Details.Causes
}

// Frozen returns the immutable fields among those that an update was refused for.
func (s Step) Frozen(causes []metav1.StatusCause) (fields []string) {
	known, tabled := immutable[s.Kind]
	for _, cause := range causes {
		if cause.Field == "" || cause.Field == "<nil>" { // a rule on the whole of a custom resource
			fields = append(fields, s.Fields...)
			continue
		}
		inside := slices.DeleteFunc(slices.Clone(s.Fields), func(path string) bool { return !manifest.Within(path, cause.Field) })
		if len(inside) == 0 {
			inside = []string{cause.Field}
		}
		fields = append(fields, inside...)
	}
	if tabled {
		fields = slices.DeleteFunc(fields, func(path string) bool { return !manifest.Within(path, known...) })
	}
	return slices.Compact(slices.Sorted(slices.Values(fields)))
}

// Foresee returns the refusal that an update would meet, as far as its kind is known, and whether that is all there is to know.
func (s Step) Foresee() (sure bool, refusal error) {
	if s.Op != Update || s.Patch {
		return true, nil
	}
	known, tabled := immutable[s.Kind]
	if sealed, _ := s.Live.Body().Object["immutable"].(bool); holdsKeys(s.Kind) && !sealed {
		known = []string{"type"}
	}
	var faults field.ErrorList
	for _, path := range s.Fields {
		if manifest.Within(path, known...) {
			faults = append(faults, field.Invalid(field.NewPath(path), field.OmitValueType{}, "field is immutable"))
		}
	}
	if len(faults) == 0 {
		return tabled || s.displaces, nil
	}
	return s.MergePatch != nil, apierrors.NewInvalid(s.Kind, s.Name, faults)
}

// Veto says why the object of an update may not be deleted to change it, or nothing if it may.
// By default only what its manifest wholly describes may be.
func (in *Input) Veto(step Step) string {
	const ways = `undo the change, delete it by hand, or annotate its manifest with ` + manifest.RecreateAnnotation + `: "true"`
	want, live := step.Want, step.Live
	switch allowed := want.Template.Recreate; {
	case manifest.HoldsData(want.Kind):
		return "storage is never deleted, so undo the change or replace it by hand"
	case step.Repairs:
		return "nothing is deleted to undo somebody's edit; delete it by hand to have it made again"
	case allowed != nil && *allowed:
		return ""
	case allowed != nil:
		return "its manifest forbids recreating it; " + ways
	case live.keep == "true" || want.Template.Keep:
		return "its manifest says to keep it; " + ways
	case live.Kept && live.Ours && !live.Labelled:
		return "it was kept before; " + ways
	case !live.Ours, in.origin(live) != created && !want.Template.Discard:
		return cmp.Or(notOurs[in.origin(live)], notOurs[adopted]) + "; " + ways
	case live.HoldsData:
		return "recreating it would delete its claims; " + ways
	case !slices.Contains(described, want.Kind):
		return "recreating it could lose what its manifest does not describe; " + ways
	case live.Mixed:
		return "recreating it would lose the keys that others have added; " + ways
	}
	return ""
}

// notOurs is the reason to spare an object, by its origin.
var notOurs = map[string]string{adopted: "somebody else made it", unknown: "nothing on it says who made it", given: "it was left to the tenant, who may have edited it"}

// carried returns the merge patch that gives an object the labels and annotations that others gave the one it replaces, if any.
func carried(install string, old, result *Live) []byte {
	if old == nil {
		return nil
	}
	was, have := old.Body(), result.Body().Object
	o, next := ownersOf(was.GetManagedFields(), install), have
	for _, field := range []string{"labels", "annotations"} {
		for key, value := range o.parts(get(was.Object, pathOf("metadata", field)), nil) {
			if path := pathOf("metadata", field, *key.FieldName); o.others.Has(path) && !o.ours.Has(path) && !manifest.Generated(*key.FieldName) && get(have, path) == nil {
				next = edited(next, Edit{path, value})
			}
		}
	}
	if reflect.DeepEqual(have, next) {
		return nil
	}
	// A controller may write to a new object at once, so this holds for any of its versions.
	return mergePatch(have, edited(next, Edit{path: pathOf("metadata", "resourceVersion")}))
}
