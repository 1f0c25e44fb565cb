// Package preset holds what Tenantry knows of Fission: its label, its environment
// variables and its accounts. The daemon and compat/fission share it, so they agree.
package preset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Selector chooses Fission's tenants.
const Selector = "fission.io/managed=true"

// Namespaces are the ones that Fission's environment variables name.
type Namespaces struct {
	// Static are tenants whatever their labels.
	Static []string
	// Function and Builder, if set, take the workloads of the namespace "default".
	Function, Builder string
}

// FromEnv reads the variables through getenv.
func FromEnv(getenv func(string) string) (Namespaces, error) {
	const list = "FISSION_RESOURCE_NAMESPACES"
	var fault error // the first
	checked := func(variable, name string) string {
		name = strings.TrimSpace(name)
		fault = cmp.Or(fault, checkName(variable, name))
		return name
	}
	read := func(variable string) string { return checked(variable, getenv(variable)) }
	n := Namespaces{
		Static:   appendNew(nil, read("FISSION_DEFAULT_NAMESPACE")),
		Function: read("FISSION_FUNCTION_NAMESPACE"),
		Builder:  read("FISSION_BUILDER_NAMESPACE"),
	}
	for name := range strings.SplitSeq(getenv(list), ",") {
		n.Static = appendNew(n.Static, checked(list, name))
	}
	if fault != nil {
		return Namespaces{}, fault
	}
	if len(n.Static) == 0 {
		n.Static = []string{metav1.NamespaceDefault}
	}
	return n, nil
}

// Tenants adds the redirects to the static list, since workloads there need watches and accounts too.
func (n Namespaces) Tenants() []string {
	return appendNew(appendNew(slices.Clone(n.Static), n.Function), n.Builder)
}

func appendNew(names []string, name string) []string {
	if name == "" || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func checkName(variable, name string) error {
	if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%s: %.80q is not the name of a namespace; use at most 63 lower-case letters, digits and '-', with a letter or digit at each end", variable, name)
	}
	return nil
}
