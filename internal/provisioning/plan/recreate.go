package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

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

// frozen returns the immutable fields among those that an update was refused for.
func frozen(step Step, causes []metav1.StatusCause) (fields []string) {
	known, tabled := immutable[step.Kind]
	for _, cause := range causes {
		if cause.Field == "" || cause.Field == "<nil>" { // a rule on the whole of a custom resource
			fields = append(fields, step.Fields...)
			continue
		}
		inside := slices.DeleteFunc(slices.Clone(step.Fields), func(path string) bool { return !manifest.Within(path, cause.Field) })
		if len(inside) == 0 {
			inside = []string{cause.Field}
		}
		fields = append(fields, inside...)
	}
	fields = slices.DeleteFunc(fields, func(path string) bool {
		return tabled && !slices.ContainsFunc(known, func(field string) bool { return manifest.Within(path, field) })
	})
	return slices.Compact(slices.Sorted(slices.Values(fields)))
}

// vetoRecreate says why an object may not be deleted to change it, or nothing if it may.
// By default only what its manifest wholly describes may be.
func vetoRecreate(want *Want, live *Live) string {
	const ways = `undo the change, delete it by hand, or annotate its manifest with ` + manifest.RecreateAnnotation + `: "true"`
	switch allowed := want.Template.Recreate; {
	case manifest.HoldsData(want.Kind):
		return "storage is never deleted, so undo the change or replace it by hand"
	case allowed != nil && *allowed:
		return ""
	case allowed != nil:
		return "its manifest forbids recreating it; " + ways
	case live.Keep || want.Template.Keep:
		return "its manifest says to keep it; " + ways
	case live.Kept && live.Ours && !live.Labelled:
		return "it was kept before; " + ways
	case !live.Ours:
		return "somebody else made it; " + ways
	case live.HoldsData:
		return "recreating it would delete its claims; " + ways
	case !slices.Contains(described, want.Kind):
		return "recreating it could lose what its manifest does not describe; " + ways
	case live.Shared && (want.Kind == manifest.Secret || want.Kind == manifest.ConfigMap):
		return "recreating it would lose the fields that others have added; " + ways
	}
	return ""
}

// Trials returns what the server must accept as new objects before a refused update counts as
// a change of an immutable field. A custom resource's rules may also have failed over a field
// of somebody else's, so its manifest is tried together with those as well.
func (s Step) Trials() []*unstructured.Unstructured {
	if !s.Live.Shared || manifest.BuiltIn(s.Want.Template.GVK) {
		return []*unstructured.Unstructured{s.Object}
	}
	together, have := s.Object.DeepCopy(), s.Live.Body()
	delete(have.Object, "metadata")
	addTheirs(together.Object, have.Object, ownersOf(s.Live.ManagedFields(), s.Object.GetLabels()[manifest.OwnerLabel]))
	return []*unstructured.Unstructured{s.Object, together}
}

func addTheirs(want, live map[string]any, o owners) {
	for name, value := range live {
		inner := o.below(named(name))
		wantFields, isMap := want[name].(map[string]any)
		liveFields, _ := value.(map[string]any)
		if isMap {
			addTheirs(wantFields, liveFields, inner)
		} else if want[name] == nil && (o.others.Members.Has(named(name)) || !inner.others.Empty()) {
			want[name] = value
		}
	}
}
