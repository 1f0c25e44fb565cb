package plan_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"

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
	live    *plan.Live
	patched *plan.Live // as a patch sees it
	foreign bool       // somebody else created it, and it has not been adopted
}

// as returns the object as seen under a key.
func (o *object) as(key plan.Key) *plan.Live {
	switch {
	case o == nil:
		return nil
	case key.Patch:
		return o.patched
	}
	return o.live
}

func managerOf(key plan.Key) string { return plan.MarksOf(installName, key.Patch).Manager }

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

// apply is a forced server-side apply over the version base, or over nothing.
func (s *server) apply(at address, manager string, base *plan.Live, obj *unstructured.Unstructured) (*plan.Live, error) {
	if err := s.precondition(at, base); err != nil {
		return nil, err
	}
	return s.store(at, s.applied(at, manager, obj), false)
}

// applied returns what an apply would store.
func (s *server) applied(at address, manager string, obj *unstructured.Unstructured) *unstructured.Unstructured {
	gvk := obj.GroupVersionKind()
	return withDefaults(must(fieldManager(gvk).Apply(s.current(at, gvk), obj.DeepCopy(), manager, true)).(*unstructured.Unstructured))
}

// patch is a JSON merge patch.
func (s *server) patch(at address, manager string, patch []byte) (*plan.Live, error) {
	var fields map[string]any
	if err := kjson.Unmarshal(patch, &fields); err != nil {
		return nil, err
	}
	old := s.objects[at]
	if old == nil {
		return nil, apierrors.NewNotFound(resourceOf(at), at.Name)
	}
	obj := old.DeepCopy()
	mergePatch(obj.Object, fields)
	if obj.GetUID() != old.GetUID() || obj.GetResourceVersion() != old.GetResourceVersion() {
		return nil, conflict(at)
	}
	return s.put(at, manager, obj)
}

// put is a create or an update.
func (s *server) put(at address, manager string, obj *unstructured.Unstructured) (*plan.Live, error) {
	gvk := obj.GroupVersionKind()
	return s.store(at, must(fieldManager(gvk).Update(s.current(at, gvk), withDefaults(obj), manager)).(*unstructured.Unstructured), !strings.HasPrefix(manager, installName))
}

// delete returns the object if finalizers keep it.
func (s *server) delete(at address) *plan.Live {
	old := s.objects[at]
	if old == nil || len(old.GetFinalizers()) == 0 {
		delete(s.objects, at)
		return nil
	}
	obj := old.DeepCopy()
	if obj.GetDeletionTimestamp() == nil {
		obj.SetDeletionTimestamp(&metav1.Time{Time: s.now})
	}
	return s.save(at, obj, old.foreign)
}

func (s *server) precondition(at address, base *plan.Live) error {
	old := s.objects[at]
	if (old == nil) != (base == nil) || old != nil && (old.GetUID() != base.UID || old.GetResourceVersion() != base.ResourceVersion) {
		return conflict(at)
	}
	return nil
}

func (s *server) current(at address, gvk schema.GroupVersionKind) runtime.Object {
	if old := s.objects[at]; old != nil {
		return old.DeepCopy()
	}
	return must(oneVersion{}.New(gvk))
}

func (s *server) store(at address, obj *unstructured.Unstructured, byOthers bool) (*plan.Live, error) {
	old := s.objects[at]
	if err := validate(at, old, obj); err != nil {
		return nil, err
	}
	switch {
	case old == nil:
		obj.SetUID(types.UID("uid-" + s.unique()))
		return s.save(at, obj, byOthers), nil
	case !byOthers && (s.denied[at.Kind.Kind] == byPolicy || s.denied[at.Kind.Kind] == byWebhook):
		return nil, forgedRefusal(at, s.denied[at.Kind.Kind])
	case obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0:
		delete(s.objects, at)
		return nil, nil
	}
	return s.save(at, obj, old.foreign), nil
}

func (s *server) save(at address, obj *unstructured.Unstructured, foreign bool) *plan.Live {
	obj.SetResourceVersion(s.unique())
	raw := must(json.Marshal(obj.Object))
	live := must(plan.Observe(installName, at.Key, raw))
	s.objects[at] = &object{obj, live, must(plan.Observe(installName, plan.Key{Kind: at.Kind, Patch: true}, raw)), foreign}
	return live
}

// validate takes a nil old for a create.
func validate(at address, old *object, obj *unstructured.Unstructured) error {
	var faults field.ErrorList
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
	case "Secret":
		byDefault("type", "Opaque")
	case "Deployment":
		byDefault("spec.strategy.type", "RollingUpdate")
		if valueAt(obj, "spec.strategy.type") == "RollingUpdate" {
			byDefault("spec.strategy.rollingUpdate", map[string]any{"maxSurge": "25%"})
		}
	}
	typed, err := scheme.Scheme.New(obj.GroupVersionKind())
	if err != nil {
		return obj
	}
	must(0, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed))
	return &unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(typed))}
}

func mergePatch(target, patch map[string]any) {
	for name, value := range patch {
		fields, isMap := value.(map[string]any)
		inner, wasMap := target[name].(map[string]any)
		switch {
		case value == nil:
			delete(target, name)
		case isMap && wasMap:
			mergePatch(inner, fields)
		default:
			target[name] = value
		}
	}
}

var builtInTypes = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

func fieldManager(gvk schema.GroupVersionKind) *managedfields.FieldManager {
	converter := managedfields.NewDeducedTypeConverter()
	if manifest.BuiltIn(gvk) {
		converter = builtInTypes()
	}
	return must(managedfields.NewDefaultFieldManager(converter, oneVersion{}, oneVersion{}, oneVersion{}, gvk, gvk.GroupVersion(), "", nil))
}

// oneVersion is the scheme of a server on which no kind needs converting.
type oneVersion struct{ runtime.ObjectConvertor }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) Default(runtime.Object) {}

func (oneVersion) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	return obj, nil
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
