package manifest

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

const rbacGroup = "rbac.authorization.k8s.io"

// The kinds that have rules of their own.
var (
	Namespace      = schema.GroupKind{Kind: "Namespace"}
	ConfigMap      = schema.GroupKind{Kind: "ConfigMap"}
	Secret         = schema.GroupKind{Kind: "Secret"}
	Service        = schema.GroupKind{Kind: "Service"}
	ServiceAccount = schema.GroupKind{Kind: "ServiceAccount"}
	Job            = schema.GroupKind{Group: "batch", Kind: "Job"}
	StatefulSet    = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	ClusterRole    = schema.GroupKind{Group: rbacGroup, Kind: "ClusterRole"}
	Definition     = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// clusterKinds lets a file be checked without a server. At run time the server's word counts.
var clusterKinds = map[string][]string{
	"":        {"ComponentStatus", "Namespace", "Node", "PersistentVolume"},
	rbacGroup: {"ClusterRole", "ClusterRoleBinding"},
	"admissionregistration.k8s.io": {
		"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration",
		"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
	},
	"apiextensions.k8s.io":         {"CustomResourceDefinition"},
	"apiregistration.k8s.io":       {"APIService"},
	"certificates.k8s.io":          {"CertificateSigningRequest", "ClusterTrustBundle"},
	"flowcontrol.apiserver.k8s.io": {"FlowSchema", "PriorityLevelConfiguration"},
	"networking.k8s.io":            {"IngressClass", "IPAddress", "ServiceCIDR"},
	"node.k8s.io":                  {"RuntimeClass"},
	"resource.k8s.io":              {"DeviceClass", "DeviceTaintRule", "ResourceSlice"},
	"scheduling.k8s.io":            {"PriorityClass"},
	"storage.k8s.io":               {"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"},
}

// ClusterScoped reports whether gk is a built-in kind that lives outside namespaces.
func ClusterScoped(gk schema.GroupKind) bool {
	return slices.Contains(clusterKinds[gk.Group], gk.Kind)
}

// BuiltIn reports whether gvk is one of Kubernetes' own kinds.
func BuiltIn(gvk schema.GroupVersionKind) bool {
	return scheme.Scheme.Recognizes(gvk)
}

// HoldsData reports whether deleting an object of this kind can destroy stored data.
// Such an object is never deleted.
func HoldsData(gk schema.GroupKind) bool {
	return gk == Definition || gk.Group == "" && (gk.Kind == "PersistentVolumeClaim" || gk.Kind == "PersistentVolume")
}

// IsRole reports whether gk is Role or ClusterRole.
func IsRole(gk schema.GroupKind) bool {
	return gk.Group == rbacGroup && (gk.Kind == "Role" || gk.Kind == "ClusterRole")
}

// IsBinding reports whether gk is RoleBinding or ClusterRoleBinding.
func IsBinding(gk schema.GroupKind) bool {
	return gk.Group == rbacGroup && (gk.Kind == "RoleBinding" || gk.Kind == "ClusterRoleBinding")
}
