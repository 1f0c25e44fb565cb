package manifest

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ServerFields are the fields of metadata that only the API server sets.
var ServerFields = []string{
	"uid", "resourceVersion", "creationTimestamp", "generation", "selfLink",
	"managedFields", "deletionTimestamp", "deletionGracePeriodSeconds",
}

// generatedKeys are the prefixes of labels and annotations that describe one live object.
var generatedKeys = []string{
	OwnerLabel, TenantLabel, KeptLabel, UIDAnnotation, DigestAnnotation, OriginAnnotation, EntriesAnnotation, PatchPrefix, PatchEntriesPrefix, PatchBeforePrefix,
	"kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision",
	"kubernetes.io/service-account.uid", "pv.kubernetes.io/", "volume.kubernetes.io/",
	"volume.beta.kubernetes.io/storage-provisioner",
}

// Generated reports whether a label or an annotation describes one live object, and so fits no other.
func Generated(key string) bool {
	return slices.ContainsFunc(generatedKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// CopiedFrom returns the namespace that obj was read from, if it is a copy of a live object.
func CopiedFrom(obj *unstructured.Unstructured) (namespace string, copied bool) {
	if obj.GetUID() == "" && obj.GetResourceVersion() == "" && obj.GetCreationTimestamp().Time.IsZero() {
		return "", false
	}
	return obj.GetNamespace(), true
}

// strip removes what the cluster added to an object, so that the output of
// `kubectl get -o yaml` equals the manifest that made it.
func strip(obj *unstructured.Unstructured) {
	if _, copied := CopiedFrom(obj); copied {
		stripAllocations(obj)
	}
	delete(obj.Object, "status")
	for _, field := range ServerFields {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
	for _, field := range []string{"labels", "annotations"} {
		value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", field)
		entries, ok := value.(map[string]any)
		if !ok {
			continue
		}
		maps.DeleteFunc(entries, func(key string, _ any) bool { return Generated(key) })
		if len(entries) == 0 {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
	}
}

// stripAllocations removes what belongs to the one live object and cannot be shared by its copies.
func stripAllocations(obj *unstructured.Unstructured) {
	for _, field := range []string{"namespace", "ownerReferences", "finalizers", "generateName"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
	if obj.GetAPIVersion() != "v1" {
		return
	}
	switch obj.GetKind() {
	case "PersistentVolumeClaim":
		unstructured.RemoveNestedField(obj.Object, "spec", "volumeName")
	case "ServiceAccount":
		secrets, _ := obj.Object["secrets"].([]any)
		secrets = slices.DeleteFunc(secrets, func(item any) bool {
			ref, _ := item.(map[string]any)
			name, _ := ref["name"].(string)
			return strings.HasPrefix(name, obj.GetName()+"-token-")
		})
		if obj.Object["secrets"] = secrets; len(secrets) == 0 {
			delete(obj.Object, "secrets")
		}
	case "Service":
		spec, _ := obj.Object["spec"].(map[string]any)
		if spec["clusterIP"] != "None" {
			delete(spec, "clusterIP")
		}
		delete(spec, "clusterIPs")
		delete(spec, "healthCheckNodePort")
		ports, _ := spec["ports"].([]any)
		for _, item := range ports {
			port, _ := item.(map[string]any)
			delete(port, "nodePort")
		}
	}
}
