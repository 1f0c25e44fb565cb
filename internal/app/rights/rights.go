// Package rights derives the RBAC rules that a config needs, and no others.
package rights

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Need is one rule, and where and why it is needed.
type Need struct {
	Namespace string // empty for cluster-wide
	Rule      rbacv1.PolicyRule
	Why       string
	// Instead is a wider right, not recommended, that the server takes in place of Rule.
	Instead *rbacv1.PolicyRule
}

// Needs is all that one config needs.
type Needs []Need

// For returns what the daemon needs to run c. resources holds the plurals that a
// server gave for c's kinds; those that it lacks, or all if it is nil, are guessed.
func For(c *config.Config, resources map[schema.GroupKind]string) Needs {
	var needs Needs
	if c.Selector != "" {
		needs.add(Need{Rule: rule("", "namespaces", "list", "watch"), Why: "to find tenants"})
	}
	if c.Conditions {
		needs.add(Need{Rule: rule("", "namespaces/status", "patch"), Why: "to keep the Namespace condition"})
		needs.add(Need{Namespace: metav1.NamespaceDefault, Rule: rule("", "events", "create"), Why: "to report failures as Events"})
	}
	if c.Coordination != nil {
		leases := rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete")
		needs.add(Need{Namespace: c.Coordination.Namespace, Rule: leases, Why: "to share the shards between replicas"})
	}
	if len(c.Provision.Objects) == 0 {
		return needs
	}
	needs.addProvisioning(c)
	for _, t := range c.Provision.Objects {
		gk := t.GVK.GroupKind()
		needs.add(Need{Rule: kindRule(gk, resources[gk], "get", "list", "watch", "create", "patch"), Why: "to provision " + gk.Kind + " objects"})
		switch {
		case manifest.IsRole(gk):
			needs.addRole(t)
		case manifest.IsBinding(gk):
			needs.addBinding(t, c.Provision.Objects)
		}
	}
	return needs
}

// ForRetired returns what the daemon needs, beyond For, to clear up kinds that have left c.
// resources is as for For.
func ForRetired(c *config.Config, kinds []schema.GroupVersionKind, resources map[schema.GroupKind]string) Needs {
	var needs Needs
	if len(kinds) > 0 && len(c.Provision.Objects) == 0 {
		needs.addProvisioning(c)
	}
	for _, gvk := range kinds {
		gk := gvk.GroupKind()
		needs.add(Need{Rule: kindRule(gk, resources[gk], "get", "list", "watch", "patch"), Why: "to prune or release the " + gk.Kind + " objects of an earlier config"})
	}
	return needs
}

// addProvisioning asks for what does not depend on the kinds.
func (n *Needs) addProvisioning(c *config.Config) {
	if c.Selector != "" {
		n.add(Need{Rule: rule("", "namespaces", "get"), Why: "to confirm that a namespace has left before sweeping it"})
	}
	const why = "to record the kinds in use"
	home := cmp.Or(c.Provision.Namespace, metav1.NamespaceDefault)
	n.add(Need{Namespace: home, Rule: named(rule("", "configmaps", "get", "update"), manifest.RecordName(c.Name)), Why: why})
	// RBAC cannot limit a create by name.
	n.add(Need{Namespace: home, Rule: rule("", "configmaps", "create"), Why: why})
}

// kindRule allows verbs on a kind, and delete too unless the kind holds data.
func kindRule(gk schema.GroupKind, resource string, verbs ...string) rbacv1.PolicyRule {
	if !manifest.HoldsData(gk) {
		verbs = append(verbs, "delete")
	}
	return rule(gk.Group, cmp.Or(resource, plural(gk.Kind)), verbs...)
}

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
	bind := named(rule(rbacv1.GroupName, roleResource(kind), "bind"), name)
	role := manifest.Template{GVK: rbacv1.SchemeGroupVersion.WithKind(kind), Name: name}
	if i := slices.IndexFunc(all, role.Same); i >= 0 {
		if rules, plain := rulesOf(all[i]); plain {
			// Without "bind", the server reads the role and compares. It needs no right of ours for that.
			for _, r := range rules {
				n.add(Need{Rule: r, Why: "to write " + t.String() + ", which grants this", Instead: &bind})
			}
			return
		}
	}
	n.add(Need{Rule: bind, Why: "to write " + t.String()})
}

// rulesOf returns rules that cover a role's in every tenant. An aggregated role has none that are plain.
func rulesOf(t manifest.Template) (rules []rbacv1.PolicyRule, plain bool) {
	var role rbacv1.ClusterRole
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(t.Object.Object, &role); err != nil || role.AggregationRule != nil {
		return nil, false
	}
	for _, r := range role.Rules {
		if slices.ContainsFunc(slices.Concat(r.APIGroups, r.Resources, r.NonResourceURLs), manifest.HasVariable) {
			return nil, false
		}
		rules = append(rules, named(r, r.ResourceNames...))
	}
	return rules, true
}

func (n *Needs) add(need Need) {
	if !slices.ContainsFunc(*n, func(other Need) bool {
		return other.Namespace == need.Namespace && reflect.DeepEqual(other.Rule, need.Rule) && reflect.DeepEqual(other.Instead, need.Instead)
	}) {
		*n = append(*n, need)
	}
}

// ByNamespace returns the rules of a Role for each namespace, and of a ClusterRole under "".
func (n Needs) ByNamespace() map[string][]rbacv1.PolicyRule {
	rules := map[string][]rbacv1.PolicyRule{}
	for _, need := range n {
		if !slices.ContainsFunc(rules[need.Namespace], func(r rbacv1.PolicyRule) bool { return reflect.DeepEqual(r, need.Rule) }) {
			rules[need.Namespace] = append(rules[need.Namespace], need.Rule)
		}
	}
	return rules
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// named limits r to names, unless one differs by tenant: RBAC has no patterns.
func named(r rbacv1.PolicyRule, names ...string) rbacv1.PolicyRule {
	if r.ResourceNames = names; slices.ContainsFunc(names, manifest.HasVariable) {
		r.ResourceNames = nil
	}
	return r
}

var (
	takesIes = regexp.MustCompile(`[^aeiou]y$`)
	takesEs  = regexp.MustCompile(`(s|x|ch|sh)$`)
)

// plural guesses a kind's resource. apimachinery's guess would make "gatewaies".
func plural(kind string) string {
	switch name := strings.ToLower(kind); {
	case name == "endpoints":
		return name
	case takesIes.MatchString(name):
		return strings.TrimSuffix(name, "y") + "ies"
	case takesEs.MatchString(name):
		return name + "es"
	default:
		return name + "s"
	}
}

func roleResource(kind string) string {
	if kind == "Role" {
		return "roles"
	}
	return "clusterroles"
}
