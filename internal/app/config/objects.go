package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/spelling"
)

// customResource is all that is known offline about a kind that is not built in.
var customResource = reflect.TypeFor[metav1.PartialObjectMetadata]()

// objects adds the manifests in n, which is the value of key or a document of one of its files.
func (r *reader) objects(key string, n *yaml.Node) error {
	nodes, err := r.manifests(n)
	if err != nil {
		return err
	}
	if room := maxObjects - len(r.found); len(nodes) > room {
		return r.errorf(nodes[room], "%s brings the objects to %d, past the limit of %d; split them over installs with different names",
			key, len(r.found)+len(nodes), maxObjects)
	}
	for _, node := range nodes {
		t, err := r.object(node)
		if err != nil {
			return err
		}
		r.found = append(r.found, located{t, r.source, node})
	}
	return nil
}

// manifests opens lists, and the `kind: List` that kubectl prints for several objects.
func (r *reader) manifests(n *yaml.Node) (all []*yaml.Node, err error) {
	switch items := child(n, "items"); {
	case isNull(n):
		return nil, nil
	case items != nil && strings.HasSuffix(textOf(n, "kind"), "List") && textOf(nearest(n, "metadata"), "name") == "":
		if err := r.checkList(n); err != nil {
			return nil, err
		}
		return r.manifests(items)
	case n.Kind != yaml.SequenceNode:
		return []*yaml.Node{n}, nil
	}
	for _, item := range n.Content {
		inner, err := r.manifests(item)
		if err != nil {
			return nil, err
		}
		all = append(all, inner...)
	}
	return all, nil
}

// checkList refuses a steering annotation on a List, whose items would not follow it.
func (r *reader) checkList(n *yaml.Node) error {
	for _, field := range []string{"annotations", "labels"} {
		for key := range pairs(nearest(n, "metadata", field)) {
			if meant := manifest.Meant(key.Value); meant != "" {
				return r.errorf(key, "%.80q has no effect on a List; write %q in the metadata.annotations of each item", key.Value, meant)
			}
		}
	}
	return nil
}

func (r *reader) object(n *yaml.Node) (manifest.Template, error) {
	if n.Kind != yaml.MappingNode {
		return manifest.Template{}, r.errorf(n, "an object must be a manifest with apiVersion, kind and metadata, but this is %s", form(n))
	}
	if strings.HasPrefix(textOf(n, "apiVersion"), "kustomize.config.k8s.io/") {
		return manifest.Template{}, r.errorf(n, `this is for Kustomize, which Tenantry does not run; list the output of "kustomize build", or the manifests one by one`)
	}
	r.secret = mayBeSecret(n)
	defer func() { r.secret = false }()
	if err := r.checkSecretEntries(n); err != nil {
		return manifest.Template{}, err
	}
	shape, err := r.shapeOf(n)
	if err != nil {
		return manifest.Template{}, err
	}
	fields, err := r.mapping(n, shape, "")
	if err != nil {
		return manifest.Template{}, err
	}
	obj := &unstructured.Unstructured{Object: fields}
	t, err := manifest.New(obj)
	if fault, ok := errors.AsType[*manifest.Error](err); ok {
		return t, r.errorf(nearest(n, fault.Path...), "%v", fault)
	} else if err != nil {
		return t, r.errorf(n, "%v", err)
	}
	for _, warning := range t.Warnings {
		r.warnings = append(r.warnings, fmt.Sprintf("%s: %v", r.position(nearest(n, warning.Path...).Line), warning))
	}
	if source, copied := manifest.CopiedFrom(obj); !copied {
		r.warnOfAllocations(n, t)
	} else if source != "" && source != manifest.Variable {
		r.warnOfSubjects(n, t, source)
	}
	return t, nil
}

// warnOfAllocations flags what only one object in a cluster can have. A paste that was tidied by hand still
// holds it, and cannot be told from a manifest that asks for it, which works in a single tenant.
func (r *reader) warnOfAllocations(n *yaml.Node, t manifest.Template) {
	var paths []string
	switch t.GVK.GroupKind().String() {
	case "PersistentVolumeClaim":
		paths = []string{"spec.volumeName"}
	case "Service":
		paths = []string{"spec.clusterIP", "spec.healthCheckNodePort"}
		for i := range nearest(n, "spec", "ports").Content {
			paths = append(paths, fmt.Sprintf("spec.ports.%d.nodePort", i))
		}
	}
	for _, path := range paths {
		value := nearest(n, strings.Split(path, ".")...)
		if value.Kind == yaml.ScalarNode && !isNull(value) && !slices.Contains([]string{"", "0", "None"}, value.Value) && !manifest.HasVariable(value.Value) {
			r.warnings = append(r.warnings, fmt.Sprintf("%s: %s: only one tenant's %s can have %s; remove the field, and Kubernetes gives each its own",
				r.position(value.Line), path, t, describe(value)))
		}
	}
}

// warnOfSubjects flags a pasted binding that would let one namespace's account into every tenant.
func (r *reader) warnOfSubjects(n *yaml.Node, t manifest.Template, source string) {
	subjects := child(n, "subjects")
	if subjects == nil {
		return
	}
	for i, subject := range subjects.Content {
		if textOf(subject, "namespace") == source {
			r.warnings = append(r.warnings, fmt.Sprintf(
				"%s: %s was copied from %q and grants its role to an account of that namespace in every tenant; write %s for each tenant's own",
				r.position(nearest(subjects, strconv.Itoa(i), "namespace").Line), t, source, manifest.Variable))
		}
	}
}

// shapeOf returns the Go type that says which of an object's fields exist, and which are strings.
func (r *reader) shapeOf(n *yaml.Node) (reflect.Type, error) {
	gvk := schema.FromAPIVersionAndKind(textOf(n, "apiVersion"), textOf(n, "kind"))
	known := scheme.Scheme.AllKnownTypes()
	if shape, ok := known[gvk]; ok {
		return shape, nil
	}
	for key, value := range pairs(n) {
		for _, wanted := range []string{"apiVersion", "kind", "metadata"} {
			if child(n, wanted) == nil && len(key.Value) < 16 && spelling.Distance(strings.ToLower(key.Value), strings.ToLower(wanted)) < 3 {
				return nil, r.errorf(key, "unknown field %s; did you mean %q?", showKey(n, key, value, ""), wanted)
			}
		}
	}
	// A CRD's group always has a dot, so any other unknown kind is a mistake and will never arrive.
	custom := strings.Contains(gvk.Group, ".") && !scheme.Scheme.IsGroupRegistered(gvk.Group)
	if custom || gvk.Kind == "" || gvk.Version == "" {
		return customResource, nil
	}
	for _, gv := range slices.SortedFunc(slices.Values(scheme.Scheme.PrioritizedVersionsAllGroups()), stableFirst) {
		if _, ok := known[gv.WithKind(gvk.Kind)]; ok {
			return nil, r.errorf(nearest(n, "apiVersion"), "%q has no kind %s; did you mean %q?", gvk.GroupVersion(), gvk.Kind, gv)
		}
	}
	kinds := slices.Collect(maps.Keys(scheme.Scheme.KnownTypes(gvk.GroupVersion())))
	if len(kinds) == 0 {
		return nil, r.errorf(nearest(n, "apiVersion"), "unknown apiVersion %q; a custom resource's is its CRD's group and version, such as example.com/v1", gvk.GroupVersion())
	}
	return nil, r.errorf(nearest(n, "kind"), "%q has no kind %.60q; %s", gvk.GroupVersion(), gvk.Kind, spelling.Suggest(gvk.Kind, kinds))
}

// stableFirst puts v1 before v1beta1.
func stableFirst(a, b schema.GroupVersion) int {
	return cmp.Or(cmp.Compare(len(a.Version), len(b.Version)), cmp.Compare(a.String(), b.String()))
}
