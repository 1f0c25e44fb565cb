package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ServerFields are the fields of metadata that only the API server sets.
var ServerFields = []string{
	"uid", "resourceVersion", "creationTimestamp", "generation", "selfLink",
	"managedFields", "deletionTimestamp", "deletionGracePeriodSeconds",
}

// generatedKeys are the labels and annotations that describe one live object. One that ends in / is a prefix.
var generatedKeys = map[string][]string{
	"labels": {OwnerLabel, TenantLabel, KeptLabel, PatchPrefix, "kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since"},
	"annotations": {
		UIDAnnotation, DigestAnnotation, OriginAnnotation, EntriesAnnotation, PatchPrefix, PatchEntriesPrefix, PatchBeforePrefix, RewrittenPrefix, "stamp.tenantry.io/",
		"kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/", "deprecated.daemonset.template.generation",
		"kubernetes.io/service-account.uid", "pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner",
	},
}

// Generated reports whether a label or an annotation describes one live object, and so fits no other.
func Generated(key string) bool { return generated("labels", key) || generated("annotations", key) }

func generated(field, key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains(generatedKeys[field], key) || slices.Contains(generatedKeys[field], domain+"/")
}

// CopiedFrom returns obj's namespace, and whether obj is a copy of a live object, which was then read from there.
func CopiedFrom(obj *unstructured.Unstructured) (namespace string, copied bool) {
	return obj.GetNamespace(), obj.GetUID() != "" || obj.GetResourceVersion() != "" || !obj.GetCreationTimestamp().Time.IsZero()
}

// strip removes what the cluster added to an object, so that the output of
// `kubectl get -o yaml` equals the manifest that made it.
func strip(obj *unstructured.Unstructured) {
	spec, _ := obj.Object["spec"].(map[string]any)
	if _, copied := CopiedFrom(obj); copied {
		stripAllocations(obj, spec)
	}
	// The server refuses a Job that has another's UID, so this holds also where the metadata was tidied by hand.
	if obj.GroupVersionKind().GroupKind() == Job && spec["manualSelector"] != true && strings.Contains(fmt.Sprint(spec["selector"]), "controller-uid:") {
		delete(spec, "selector")
		template, _ := spec["template"].(map[string]any)
		dropKeys(template, "labels", jobIdentity.MatchString)
		dropKeys(obj.Object, "labels", jobIdentity.MatchString)
	}
	delete(obj.Object, "status")
	drop(obj.Object["metadata"], ServerFields...)
	for field := range generatedKeys {
		dropKeys(obj.Object, field, func(key string) bool { return generated(field, key) })
	}
}

var jobIdentity = regexp.MustCompile(`^(batch\.kubernetes\.io/)?(controller-uid|job-name)$`)

// stripAllocations removes what belongs to the one live object and cannot be shared by its copies.
func stripAllocations(obj *unstructured.Unstructured, spec map[string]any) {
	drop(obj.Object["metadata"], "namespace", "ownerReferences", "finalizers", "generateName")
	switch obj.GroupVersionKind().GroupKind().String() {
	case "PersistentVolumeClaim":
		drop(spec, "volumeName")
	case "PersistentVolume":
		drop(spec["claimRef"], "uid", "resourceVersion")
	case "Pod":
		drop(spec, "nodeName", "ephemeralContainers")
		dropKeys(obj.Object, "labels", jobIdentity.MatchString)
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
		if spec["clusterIP"] != "None" {
			drop(spec, "clusterIP")
		}
		drop(spec, "clusterIPs", "healthCheckNodePort")
		ports, _ := spec["ports"].([]any)
		for _, port := range ports {
			drop(port, "nodePort")
		}
	}
}

// drop removes keys from value, if it is a map.
func drop(value any, keys ...string) {
	fields, _ := value.(map[string]any)
	maps.DeleteFunc(fields, func(key string, _ any) bool { return slices.Contains(keys, key) })
}

// dropKeys removes some of an object's labels or annotations, and the field if none is left.
func dropKeys(obj map[string]any, field string, unwanted func(key string) bool) {
	metadata, _ := obj["metadata"].(map[string]any)
	entries, isMap := metadata[field].(map[string]any)
	maps.DeleteFunc(entries, func(key string, _ any) bool { return unwanted(key) })
	if isMap && len(entries) == 0 {
		delete(metadata, field)
	}
}
