package config

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Key is the key of a ConfigMap or Secret that holds the config. The other keys are its files.
const Key = "tenantry.yaml"

// A Ref names the ConfigMap or Secret in which a config is stored.
type Ref struct {
	Secret          bool
	Namespace, Name string
}

// ParseRef reads the value of --config-from.
func ParseRef(text string) (Ref, error) {
	const forms = "write configmap/NAMESPACE/NAME or secret/NAMESPACE/NAME"
	parts := strings.Split(strings.TrimSpace(text), "/")
	if len(parts) != 3 {
		return Ref{}, fmt.Errorf("--config-from: %.200q does not name a kind, a namespace and an object; %s", text, forms)
	}
	ref := Ref{Namespace: parts[1], Name: parts[2]}
	switch strings.ToLower(parts[0]) { // as kubectl spells them
	case "configmap", "configmaps", "cm":
	case "secret", "secrets":
		ref.Secret = true
	default:
		return Ref{}, fmt.Errorf("--config-from: a config cannot be stored in a %.80q; %s", parts[0], forms)
	}
	switch {
	case len(validation.IsDNS1123Label(ref.Namespace)) > 0:
		return Ref{}, fmt.Errorf("--config-from: %.80q is not the name of a namespace; %s", ref.Namespace, forms)
	case len(validation.IsDNS1123Subdomain(ref.Name)) > 0:
		return Ref{}, fmt.Errorf("--config-from: %.80q is not the name of an object; %s", ref.Name, forms)
	}
	return ref, nil
}

// Resource is "configmaps" or "secrets".
func (r Ref) Resource() string {
	if r.Secret {
		return "secrets"
	}
	return "configmaps"
}

// String leaves out the namespace of a rendered object that has none.
func (r Ref) String() string {
	kind := strings.TrimSuffix(r.Resource(), "s")
	if r.Namespace == "" {
		return kind + "/" + r.Name
	}
	return kind + "/" + r.Namespace + "/" + r.Name
}
