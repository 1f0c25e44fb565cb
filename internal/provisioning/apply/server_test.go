package apply

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenantry/tenantry/internal/kube/delta"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// An address names an object by the tenant that it is for, whatever its scope. Its key is never a patch's.
type address struct {
	tenant string
	plan.Key
}

func addressOf(tenant string, key plan.Key) address {
	key.Patch = false
	return address{tenant, key}
}

func (a address) String() string { return a.tenant + "/" + a.Key.String() }

// An object is one stored version, with what is true of it whatever its marks say.
type object struct {
	*unstructured.Unstructured
	*history
}

// A history is shared by all versions of an object. Its paths are those of leaves.
type history struct {
	foreign   bool             // somebody else created it
	adopted   bool             // a manifest has taken it over
	promised  bool             // the manifest that was last applied to it said to keep it
	discarded bool             // that manifest said not to
	condemned bool             // it has been held to an exact manifest that the server had accepted
	kept      bool             // its namespace left under onLeave: keep, and has not returned
	unmarked  bool             // a patch was left on it, by onLeave: keep
	theirs    map[string]any   // what others have set, and no manifest has since
	given     map[string][]any // all that others have ever made of a field
}

// leaves flattens an object's labels and content. The entries of a list that merges are told apart by name.
func leaves(obj *unstructured.Unstructured) map[string]any {
	found := map[string]any{}
	var walk func(path string, node any)
	walk = func(path string, node any) {
		items, isList := node.([]any)
		fields, isMap := node.(map[string]any)
		for name, inner := range fields {
			walk(strings.TrimPrefix(path+"."+name, "."), inner)
		}
		merges := slices.Contains([]string{"containers", "env", "ports", "imagePullSecrets"}, path[strings.LastIndex(path, ".")+1:])
		for _, item := range items {
			if entry, _ := item.(map[string]any); merges {
				walk(fmt.Sprintf("%s[%v]", path, cmp.Or(entry["port"], entry["name"])), entry)
			}
		}
		if !isMap && node != nil && (!isList || !merges && len(items) > 0) && !strings.Contains(path, "tenantry.io/") {
			found[path] = node
		}
	}
	if obj != nil {
		content := maps.Clone(obj.Object)
		maps.DeleteFunc(content, func(name string, _ any) bool {
			return name == "metadata" || name == "status" || name == "kind" || name == "apiVersion"
		})
		walk("", content)
		walk("labels", valueAt(obj, "metadata.labels"))
	}
	return found
}

// note records somebody else's write.
func (h *history) note(before, after map[string]any) {
	for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after)) {
		if !reflect.DeepEqual(before[path], after[path]) {
			if h.given[path] == nil && len(before) > 0 {
				h.given[path] = []any{nil}
			}
			h.theirs[path], h.given[path] = after[path], append(h.given[path], after[path])
			if entry, ok := strings.CutSuffix(path, ".value"); ok { // which takes the place of the other arm
				for _, arm := range []string{entry + ".valueFrom.fieldRef.fieldPath", entry + ".valueFrom.fieldRef.apiVersion"} {
					h.given[arm] = append(h.given[arm], nil)
				}
			}
		}
	}
}

// A server stores objects as the API server does, with its own field manager.
type server struct {
	now     time.Time
	objects map[address]*object
	serial  int
	denied  map[string]denial // by kind
}

// A denial is an admission rule. It lets creates pass, so that a dry run does not give it away.
type denial uint8

const (
	allowed denial = iota
	byPolicy
	byWebhook
	undeletable
)

// fixedFields has the fields that an update may not change.
var fixedFields = map[string][]string{
	"RoleBinding":           {"roleRef"},
	"Secret":                {"type"},
	"Deployment":            {"spec.selector"},
	"StatefulSet":           {"spec.volumeClaimTemplates"},
	"PersistentVolumeClaim": {"spec.storageClassName"},
	"Database":              {"spec.engine"},
}

func (s *server) unique() string {
	s.serial++
	return strconv.Itoa(s.serial)
}

// apply is a forced server-side apply.
func (s *server) apply(at address, manager string, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if old := s.objects[at]; old == nil && obj.GetUID() != "" || old != nil && old.GetResourceVersion() != obj.GetResourceVersion() {
		return nil, conflict(at)
	}
	return s.applied(at, manager, obj), nil
}

// applied returns what an apply would store.
func (s *server) applied(at address, manager string, obj *unstructured.Unstructured) *unstructured.Unstructured {
	gvk := obj.GroupVersionKind()
	return withDefaults(must(fieldManager(gvk).Apply(s.current(at, gvk), obj.DeepCopy(), manager, true)).(*unstructured.Unstructured))
}

// patch is a JSON merge patch.
func (s *server) patch(at address, manager string, patch []byte) (*unstructured.Unstructured, error) {
	old := s.objects[at]
	if old == nil {
		return nil, apierrors.NewNotFound(resourceOf(at), at.Name)
	}
	obj := &unstructured.Unstructured{}
	must(0, kjson.Unmarshal(must(jsonpatch.MergePatch(must(json.Marshal(old.Object)), patch)), &obj.Object))
	if obj.GetUID() != old.GetUID() || obj.GetResourceVersion() != old.GetResourceVersion() {
		return nil, conflict(at)
	}
	return s.put(at, manager, obj), nil
}

// put returns what a create or an update would store.
func (s *server) put(at address, manager string, obj *unstructured.Unstructured) *unstructured.Unstructured {
	gvk := obj.GroupVersionKind()
	return must(fieldManager(gvk).Update(s.current(at, gvk), withDefaults(obj), manager)).(*unstructured.Unstructured)
}

// delete leaves the object if finalizers keep it.
func (s *server) delete(at address) {
	old := s.objects[at]
	if old == nil || len(old.GetFinalizers()) == 0 {
		delete(s.objects, at)
	} else if obj := old.DeepCopy(); obj.GetDeletionTimestamp() == nil {
		obj.SetDeletionTimestamp(&metav1.Time{Time: s.now})
		s.store(at, obj, false)
	}
}

func (s *server) current(at address, gvk schema.GroupVersionKind) runtime.Object {
	if old := s.objects[at]; old != nil {
		return old.DeepCopy()
	}
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(gvk)
	return empty
}

// store keeps the version of an object that has not changed.
func (s *server) store(at address, obj *unstructured.Unstructured, byOthers bool) {
	old := s.objects[at]
	if old == nil {
		obj.SetUID(types.UID("uid-" + s.unique()))
		old = &object{history: &history{foreign: byOthers, theirs: map[string]any{}, given: map[string][]any{}}}
	}
	if byOthers {
		old.note(leaves(old.Unstructured), leaves(obj))
	}
	if !reflect.DeepEqual(old.Unstructured, obj) {
		obj.SetResourceVersion(s.unique())
	}
	if s.objects[at] = (&object{obj, old.history}); obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
		delete(s.objects, at)
	}
}

// validateLists has a rule of each sort that two writers can break between them.
func validateLists(obj *unstructured.Unstructured) (faults field.ErrorList) {
	all, names := leaves(obj), map[any]bool{}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		entry, last := path[:max(strings.LastIndex(path, "."), 0)], path[strings.LastIndex(path, ".")+1:]
		switch {
		case strings.HasPrefix(path, "spec.ports") && last == "name":
			if names[all[path]] {
				faults = append(faults, field.Duplicate(field.NewPath("spec.ports[1].name"), all[path]))
			}
			names[all[path]] = true
		case last == "value" && all[entry+".valueFrom.fieldRef.fieldPath"] != nil:
			faults = append(faults, field.Invalid(field.NewPath("spec.template.spec.containers[0].env[0].valueFrom"), "", "may not be specified when `value` is not empty"))
		case strings.HasSuffix(entry, "containers[c]") && last == "name" && all[entry+".image"] == nil:
			faults = append(faults, field.Required(field.NewPath("spec.template.spec.containers[0].image"), ""))
		}
	}
	return faults
}

// validate takes a nil old for a create.
func validate(at address, old *object, obj *unstructured.Unstructured) error {
	faults := validateLists(obj)
	if valueAt(obj, "spec.strategy.type") == "Recreate" && valueAt(obj, "spec.strategy.rollingUpdate") != nil {
		faults = append(faults, field.Forbidden(field.NewPath("spec.strategy.rollingUpdate"), "may not be specified when strategy `type` is 'Recreate'"))
	}
	if name := changedFixedField(old, obj); name != "" && at.Kind == manifest.StatefulSet {
		faults = append(faults, field.Forbidden(field.NewPath("spec"), "updates to statefulset spec for other fields are forbidden"))
	} else if name != "" {
		faults = append(faults, field.Invalid(field.NewPath(name), "", "field is immutable"))
	}
	if valueAt(obj, "type") == "kubernetes.io/tls" && valueAt(obj, "data.crt") == nil {
		faults = append(faults, field.Required(field.NewPath("data").Key("crt"), ""))
	}
	if len(faults) > 0 {
		return apierrors.NewInvalid(at.Kind, at.Name, faults)
	}
	return nil
}

func changedFixedField(old *object, obj *unstructured.Unstructured) string {
	for _, name := range fixedFields[obj.GetKind()] {
		if old != nil && !reflect.DeepEqual(valueAt(old.Unstructured, name), valueAt(obj, name)) {
			return name
		}
	}
	return ""
}

// forgedRefusal is an immutable field's refusal in all that the author of an admission rule can choose.
func forgedRefusal(at address, by denial) error {
	var faults field.ErrorList
	for _, name := range append(slices.Clone(fixedFields[at.Kind.Kind]), "data") {
		faults = append(faults, field.Invalid(field.NewPath(name), "", "field is immutable"))
	}
	err := apierrors.NewInvalid(at.Kind, at.Name, faults)
	lead := `admission webhook "guard.example.com" denied the request: `
	if by == byPolicy {
		lead = fmt.Sprintf("%s %q is forbidden: ValidatingAdmissionPolicy 'guard' with binding 'guard' denied request: ", resourceOf(at), at.Name)
	}
	err.ErrStatus.Message = lead + err.ErrStatus.Message
	return err
}

func conflict(at address) error {
	return apierrors.NewConflict(resourceOf(at), at.Name, errors.New("the object has been modified"))
}

func resourceOf(at address) schema.GroupResource {
	return schema.GroupResource{Group: at.Kind.Group, Resource: strings.ToLower(at.Kind.Kind) + "s"}
}

// withDefaults sets some defaults. It takes a built-in kind through its Go type, which
// respells quantities and drops empty values.
func withDefaults(obj *unstructured.Unstructured) *unstructured.Unstructured {
	byDefault := func(path string, value any) {
		if valueAt(obj, path) == nil {
			must(0, unstructured.SetNestedField(obj.Object, value, strings.Split(path, ".")...))
		}
	}
	switch obj.GetKind() {
	case "NetworkPolicy":
		byDefault("spec.policyTypes", []any{"Ingress"})
	case "Service":
		ports, _ := valueAt(obj, "spec.ports").([]any)
		for _, port := range ports {
			port.(map[string]any)["protocol"] = "TCP"
		}
	case "Secret":
		byDefault("type", "Opaque")
	case "Deployment":
		byDefault("spec.strategy.type", "RollingUpdate")
		if valueAt(obj, "spec.strategy.type") == "RollingUpdate" {
			byDefault("spec.strategy.rollingUpdate", map[string]any{"maxSurge": "25%"})
		}
	}
	return delta.Stored(obj)
}

func fieldManager(gvk schema.GroupVersionKind) *managedfields.FieldManager {
	return must(delta.FieldManager(gvk, manifest.BuiltIn(gvk)))
}

func valueAt(obj *unstructured.Unstructured, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	return value
}

// must is for what fails only if the test itself is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
