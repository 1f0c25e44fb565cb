package delta

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
)

var builtInTypes = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

func typesOf(builtIn bool) managedfields.TypeConverter {
	if builtIn {
		return builtInTypes()
	}
	return managedfields.NewDeducedTypeConverter()
}

// FieldManager merges objects of a kind as the server does: by its built-in schema, or else by their shape.
func FieldManager(gvk schema.GroupVersionKind, builtIn bool) (*managedfields.FieldManager, error) {
	return managedfields.NewDefaultFieldManager(typesOf(builtIn), oneVersion{}, oneVersion{}, oneVersion{}, gvk, gvk.GroupVersion(), "", nil)
}

// Predict returns what the server would store after a merge patch and then a forced apply. Either may be nil.
// It knows no webhook and few defaults, and takes each list of a custom kind to be one field.
func Predict(live *unstructured.Unstructured, patch []byte, applied *unstructured.Unstructured, manager string) (*unstructured.Unstructured, error) {
	next := live.DeepCopy()
	if patch != nil {
		raw, _ := json.Marshal(live.Object) // it came from JSON
		raw, err := jsonpatch.MergePatch(raw, patch)
		if next.Object = nil; err != nil || kjson.Unmarshal(raw, &next.Object) != nil {
			return nil, errors.New("the merge patch does not fit the object") // the cause could quote a Secret
		}
	}
	if applied == nil {
		return Stored(next), nil
	}
	gvk := applied.GroupVersionKind()
	next.SetGroupVersionKind(gvk)
	for _, builtIn := range []bool{true, false} { // the second is for custom kinds, and for fields that are newer than this program
		fields, err := FieldManager(gvk, builtIn)
		if _, unfit := typesOf(builtIn).ObjectToTyped(applied); err != nil || unfit != nil {
			continue
		}
		merged, err := fields.Apply(next.DeepCopy(), applied.DeepCopy(), manager, true)
		if obj, ok := merged.(*unstructured.Unstructured); ok && err == nil {
			return Stored(obj), nil
		}
	}
	return nil, fmt.Errorf("the manifest does not fit the %s", gvk.Kind)
}

// Patch returns the merge patch from one object to another, which leaves the owners of the fields to the server.
func Patch(from, to *unstructured.Unstructured) []byte {
	to = to.DeepCopy()
	to.SetManagedFields(from.GetManagedFields())
	before, _ := json.Marshal(from.Object)
	after, _ := json.Marshal(to.Object)
	patch, _ := jsonpatch.CreateMergePatch(before, after) // none of these can fail: both came from JSON
	return patch
}

// Stored spells an object of a built-in kind as the server would: with its quantities respelled, and without empty values.
func Stored(obj *unstructured.Unstructured) *unstructured.Unstructured {
	typed, err := scheme.Scheme.New(obj.GroupVersionKind())
	if err != nil || runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, typed, true) != nil {
		return obj
	}
	setDefaults(typed)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return obj
	}
	return &unstructured.Unstructured{Object: fields}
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
