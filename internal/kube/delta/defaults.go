package delta

import (
	"cmp"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// setDefaults has the usual defaults inside fields that an apply replaces whole, which would otherwise seem to go.
func setDefaults(obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Secret:
		obj.Type = cmp.Or(obj.Type, corev1.SecretTypeOpaque)
	case *corev1.Service:
		for i, port := range obj.Spec.Ports {
			obj.Spec.Ports[i].Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			obj.Spec.Ports[i].TargetPort = cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
		}
	case *corev1.LimitRange:
		for i, limit := range obj.Spec.Limits {
			if limit.Type == corev1.LimitTypeContainer {
				obj.Spec.Limits[i].Default = overlay(limit.Max, limit.Default)
				obj.Spec.Limits[i].DefaultRequest = overlay(limit.Min, limit.Max, limit.Default, limit.DefaultRequest)
			}
		}
	case *networkingv1.NetworkPolicy:
		defaultPolicy(&obj.Spec)
	case *rbacv1.RoleBinding:
		defaultBinding(&obj.RoleRef, obj.Subjects)
	case *rbacv1.ClusterRoleBinding:
		defaultBinding(&obj.RoleRef, obj.Subjects)
	case *appsv1.Deployment:
		defaultPod(&obj.Spec.Template.Spec)
	case *appsv1.DaemonSet:
		defaultPod(&obj.Spec.Template.Spec)
	case *appsv1.StatefulSet:
		defaultPod(&obj.Spec.Template.Spec)
		for i := range obj.Spec.VolumeClaimTemplates {
			claim := &obj.Spec.VolumeClaimTemplates[i]
			claim.APIVersion, claim.Kind, claim.Status.Phase = "v1", "PersistentVolumeClaim", corev1.ClaimPending
			claim.Spec.VolumeMode = cmp.Or(claim.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
		}
	}
}

func overlay(lists ...corev1.ResourceList) corev1.ResourceList {
	all := corev1.ResourceList{}
	for _, list := range lists {
		maps.Copy(all, list)
	}
	return all
}

func defaultPolicy(spec *networkingv1.NetworkPolicySpec) {
	defaultPorts := func(ports []networkingv1.NetworkPolicyPort) {
		for i, port := range ports {
			ports[i].Protocol = cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
		}
	}
	for _, rule := range spec.Ingress {
		defaultPorts(rule.Ports)
	}
	for _, rule := range spec.Egress {
		defaultPorts(rule.Ports)
	}
	if len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
}

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
	for i, subject := range subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			subjects[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func defaultPod(spec *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for _, container := range containers {
			for _, env := range container.Env {
				if env.ValueFrom != nil && env.ValueFrom.FieldRef != nil {
					env.ValueFrom.FieldRef.APIVersion = cmp.Or(env.ValueFrom.FieldRef.APIVersion, "v1")
				}
			}
		}
	}
}
