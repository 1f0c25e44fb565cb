package provision

import (
	"errors"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantry/tenantry"
)

// matcherOf returns the manager's test of a Namespace's labels, for the sweep's live
// read. The Host does not carry the selector, so it is read from the manager's options.
func matcherOf(mgr *tenantry.Manager) (func(name string, set map[string]string) bool, error) {
	field := reflect.ValueOf(mgr).Elem().FieldByName("options")
	if !field.IsValid() || field.Type() != reflect.TypeFor[tenantry.Options]() {
		return nil, errors.New("provision: the manager's selector cannot be found")
	}
	selector, err := labels.Parse(field.FieldByName("Selector").String())
	onlyByName := []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
	return func(name string, set map[string]string) bool {
		return selector.Matches(labels.Set(set)) && !slices.Contains(onlyByName, name)
	}, err
}
