package plan

import (
	"encoding/base64"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

const (
	rbac = "rbac.authorization.k8s.io"
	// rollingUpdate goes with its strategy's type, whoever has tuned it.
	rollingUpdate = ".rollingUpdate"
)

// denying lists the fields whose absence is what denies. Left out of a manifest, they count as set to empty.
var denying = map[schema.GroupKind][]string{
	{Group: "networking.k8s.io", Kind: "NetworkPolicy"}: {"spec.podSelector", "spec.ingress", "spec.egress", "spec.policyTypes"},
	{Kind: "ResourceQuota"}:                             {"spec.scopeSelector"},
	{Group: rbac, Kind: "Role"}:                         {"rules"},
	manifest.ClusterRole:                                {"rules", "aggregationRule"},
	{Group: rbac, Kind: "RoleBinding"}:                  {"subjects"},
	{Group: rbac, Kind: "ClusterRoleBinding"}:           {"subjects"},
}

// compare returns the update that makes live what is wanted, or false if it already is.
// obstacles are fields that the server has named as being in the way of that update, and nil until it has refused one.
func compare(install string, want *Want, live *Live, obstacles []string) (Step, bool) {
	if live.settled == want.Fingerprint {
		return Step{}, false
	}
	have, marks := live.Body(), MarksOf(install, want.Patch)
	have.SetGroupVersionKind(want.Template.GVK) // the items of a list lack it
	entries := have.GetManagedFields()
	o := ownersOf(entries, marks.Manager)

	fields, unwanted := unwantedFields(want, have, o)
	if live.Kept && !want.Patch {
		unwanted.Insert(pathOf("metadata", "labels", manifest.KeptLabel))
	}
	base := &unstructured.Unstructured{Object: withIgnored(want, have.Object, o)}
	obj, entriesMissing := mergeEntries(want, base, have, marks, o)
	step := Step{Op: Update, Key: want.Key, Want: want, Live: live, Object: obj}
	compared, sameConfig := toCompare(want, base, have, marks)
	switch drift := drifted(compared, have.Object, o); {
	case want.Patch && !live.Labelled:
		step.Reason = "it lacks our fields"
	case !live.Ours, o.ours.Empty() && !live.Kept:
		// Defaults cannot be told from additions until this apply has given the fields owners.
		step.Reason, step.unfinished = "it is taken over from whoever wrote it last", true
	case live.Kept:
		step.Reason = "it was kept, and is wanted again"
	case sameConfig && (len(drift)+len(fields) > 0 || entriesMissing):
		step.Reason, fields = "somebody else has changed it", append(fields, drift...)
	case !sameConfig:
		step.Reason = "the config, its source or the Namespace has changed"
	default:
		return Step{}, false
	}
	defaults := defaultsAmong(obstacles, obj, have, o)
	unwanted, step.cleared = unwanted.Union(defaults), !defaults.Empty()
	switch untried := !live.Ours || want.Template.Mode == manifest.Exact && !sameConfig; {
	case unwanted.Empty(), len(entries) == 0:
	case untried && obstacles == nil:
		// Fields that are seized for an apply which is then refused would go with the next, whatever it wants.
		step.unfinished = true
	case !live.Ours:
		unwanted.Insert(unclaimed)
		fallthrough
	default:
		step.Seize = seize(entries, marks.Manager, obj.GetAPIVersion(), unwanted)
	}
	fields = slices.DeleteFunc(append(fields, changed(obj.Object, have.Object, o)...), func(path string) bool {
		return path == "metadata.annotations."+marks.digest || path == "metadata.annotations."+marks.entries
	})
	step.Fields = slices.Compact(slices.Sorted(slices.Values(fields)))
	return step, true
}

// defaultsAmong returns the obstacles that are defaults. One can contradict a field that the
// manifest has only now set, and no apply removes it.
func defaultsAmong(obstacles []string, want, have *unstructured.Unstructured, o owners) *fieldpath.Set {
	defaults := fieldpath.NewSet()
	for _, field := range obstacles {
		names := strings.Split(field, ".")
		if !has(want, names) && has(have, names) && (!o.anyone(pathOf(names...)) || strings.HasSuffix(field, rollingUpdate)) {
			defaults.Insert(pathOf(names...))
		}
	}
	return defaults
}

// toCompare returns the fields that are checked for drift, and whether they are what was last applied.
func toCompare(want *Want, base, have *unstructured.Unstructured, marks Marks) (fields map[string]any, sameConfig bool) {
	fields, digest := withoutEntries(want, base), have.GetAnnotations()[marks.digest]
	if want.Kind != manifest.Secret {
		return fields, digest == want.Object.GetAnnotations()[marks.digest]
	}
	if digest == want.oldDigest {
		old := base.DeepCopy()
		annotate(old, marks.digest, digest)
		return old.Object, true
	}
	// The digest says nothing of a Secret's values.
	return fields, digest == want.Object.GetAnnotations()[marks.digest] && hasValues(have.Object, fields)
}

// hasValues compares a Secret's values decoded, since the server drops the line breaks of base64.
func hasValues(have, want map[string]any) bool {
	stored, _ := have["data"].(map[string]any)
	wanted, _ := want["data"].(map[string]any)
	for key, value := range wanted {
		text, _ := value.(string)
		storedText, _ := stored[key].(string)
		plain, err := base64.StdEncoding.DecodeString(text)
		if err != nil || base64.StdEncoding.EncodeToString(plain) != storedText {
			return false
		}
	}
	return true
}

func has(obj *unstructured.Unstructured, names []string) bool {
	field, _, _ := unstructured.NestedFieldNoCopy(obj.Object, names...)
	return field != nil
}

// unwantedFields returns what somebody has added to an object and must go.
func unwantedFields(want *Want, have *unstructured.Unstructured, o owners) (fields []string, set *fieldpath.Set) {
	set = fieldpath.NewSet()
	switch want.Template.Mode {
	case manifest.Patch:
		return nil, set
	case manifest.Exact:
		e := extras{want: want, set: set}
		e.find(want.Object.Object, o.ours.Union(o.others), nil, "")
		return e.paths, set
	case manifest.Merge:
	}
	for _, field := range denying[want.Kind] {
		names := strings.Split(field, ".")
		if has(want.Object, names) || ignored(want, field) || field == "rules" && has(want.Object, []string{"aggregationRule"}) {
			continue
		}
		// What nobody owns is a default, or a webhook's doing, and would only come back.
		if value, _, _ := unstructured.NestedFieldNoCopy(have.Object, names...); !isEmpty(value) && o.anyone(pathOf(names...)) {
			fields = append(fields, field)
			set.Insert(pathOf(names...))
		}
	}
	return fields, set
}

func isEmpty(value any) bool {
	fields, isMap := value.(map[string]any)
	items, isList := value.([]any)
	return value == nil || isMap && len(fields) == 0 || isList && len(items) == 0
}
