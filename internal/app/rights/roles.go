package rights

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// addRole asks for the role's own rules, where "escalate" would let the daemon grant anything at all.
func (n *Needs) addRole(t manifest.Template) {
	escalate := rule(rbacv1.GroupName, roleResource(t.GVK.Kind), "escalate")
	rules, plain := rulesOf(t)
	if !plain {
		n.add(Need{Rule: named(escalate, t.Name), Why: "to write " + t.String() + ", whose rules are not known in advance"})
		return
	}
	instead := named(escalate, t.Name)
	for _, r := range rules {
		n.add(Need{Rule: r, Why: "to write " + t.String() + ", which grants this", Instead: &instead})
	}
}

func (n *Needs) addBinding(t manifest.Template, all []manifest.Template) {
	kind, name := t.RoleRef()
	if name == "" { // a patch or a copy
		for _, resource := range []string{"roles", "clusterroles"} {
			n.add(Need{Rule: rule(rbacv1.GroupName, resource, "bind"), Why: "to write " + t.String() + ", unless its manifest gives the roleRef"})
		}
		return
	}
	bind := named(rule(rbacv1.GroupName, roleResource(kind), "bind"), name)
	rules, known := rulesOfEach(manifest.Template{GVK: rbacv1.SchemeGroupVersion.WithKind(kind), Name: name}, all)
	if !known {
		n.add(Need{Rule: bind, Why: "to write " + t.String()})
	}
	// Without "bind", the server reads the role and compares. It needs no right of ours for that.
	for _, r := range rules {
		n.add(Need{Rule: r, Why: "to write " + t.String() + ", which grants this", Instead: &bind})
	}
}

// rulesOfEach returns the rules of every manifest of one role, since tenants may get different ones.
func rulesOfEach(role manifest.Template, all []manifest.Template) (rules []rbacv1.PolicyRule, known bool) {
	for _, t := range all {
		if !t.Same(role) {
			continue
		}
		own, plain := rulesOf(t)
		if !plain {
			return nil, false
		}
		rules, known = append(rules, own...), true
	}
	return rules, known
}

// rulesOf returns rules that cover a role's in every tenant. An aggregated role has none that
// are plain, nor has a patch or a copy that leaves the rules to another object.
func rulesOf(t manifest.Template) (rules []rbacv1.PolicyRule, plain bool) {
	var role rbacv1.ClusterRole
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(t.Object.Object, &role); err != nil || role.AggregationRule != nil {
		return nil, false
	}
	if role.Rules == nil && (t.Mode == manifest.Patch || t.CopyFrom.Name != "") {
		return nil, false
	}
	for _, r := range role.Rules {
		if slices.ContainsFunc(slices.Concat(r.Verbs, r.APIGroups, r.Resources, r.NonResourceURLs), manifest.HasVariable) {
			return nil, false
		}
		rules = append(rules, named(r, r.ResourceNames...))
	}
	return rules, true
}

func roleResource(kind string) string {
	if kind == "Role" {
		return "roles"
	}
	return "clusterroles"
}
