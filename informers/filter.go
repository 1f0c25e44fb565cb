package informers

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/tenantry/tenantry/informers/internal/store"
)

// narrow returns f with two more selectors. Unlike the server, it can select on
// any field that holds a string, a number or a boolean.
func narrow(f store.Filter, k *kind, labelSelector, fieldSelector string) (store.Filter, error) {
	byLabel, err := labels.Parse(labelSelector)
	if err != nil {
		return nil, fmt.Errorf("bad label selector %q: %w", labelSelector, err)
	}
	byField, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return nil, fmt.Errorf("bad field selector %q: %w", fieldSelector, err)
	}
	f = slices.Clone(f)
	if !byLabel.Empty() {
		f = append(f, func(o store.Object) bool { return byLabel.Matches(labels.Set(o.GetLabels())) })
	}
	for _, r := range byField.Requirements() {
		read, err := fieldReader(k.goType, strings.Split(r.Field, "."))
		if err != nil {
			return nil, fmt.Errorf("bad field selector %q: %w", fieldSelector, err)
		}
		f = append(f, func(o store.Object) bool { return (read(o) == r.Value) == (r.Operator != selection.NotEquals) })
	}
	return f, nil
}

// fieldReader returns a function that gives a field as text, or "" if it is absent.
func fieldReader(t reflect.Type, path []string) (func(store.Object) string, error) {
	if t == reflect.TypeFor[unstructured.Unstructured]() {
		return func(o store.Object) string {
			u, _ := o.(*unstructured.Unstructured)
			if value, _, _ := unstructured.NestedFieldNoCopy(u.Object, path...); value != nil {
				return fmt.Sprint(value)
			}
			return ""
		}, nil
	}
	var index []int
	for _, name := range path {
		field, ok := jsonField(t, name)
		if !ok {
			return nil, fmt.Errorf("%s has no field %q", t, name)
		}
		index, t = append(index, field.Index...), indirect(field.Type)
	}
	if kind := t.Kind(); kind != reflect.String && kind > reflect.Float64 {
		return nil, fmt.Errorf("%s is not a string, a number or a boolean", strings.Join(path, "."))
	}
	return func(o store.Object) string {
		value, err := reflect.ValueOf(o).Elem().FieldByIndexErr(index)
		value = reflect.Indirect(value)
		switch {
		case err != nil || !value.IsValid():
			return ""
		case value.Kind() == reflect.String:
			return value.String()
		}
		return fmt.Sprint(value)
	}, nil
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// jsonField finds a struct's field by its name in JSON, also in inlined structs.
func jsonField(t reflect.Type, name string) (reflect.StructField, bool) {
	if t.Kind() != reflect.Struct {
		return reflect.StructField{}, false
	}
	for field := range t.Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if tag == name && name != "" {
			return field, true
		}
		if tag == "" && field.Anonymous {
			if inner, ok := jsonField(indirect(field.Type), name); ok {
				inner.Index = slices.Concat(field.Index, inner.Index)
				return inner, true
			}
		}
	}
	return reflect.StructField{}, false
}
