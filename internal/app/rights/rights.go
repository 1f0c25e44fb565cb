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
	if from := c.From; from != nil {
		needs.add(Need{Namespace: from.Namespace, Rule: named(rule("", from.Resource(), "get", "watch"), from.Name), Why: "to follow the config"})
	}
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
		// Either way the kind is listed and watched cluster-wide, which covers the source of a copy too.
		if t.Mode == manifest.Patch {
			needs.add(Need{Rule: kindRule(gk, resources, "list", "watch"), Why: "to follow the " + gk.Kind + " objects that are patched"})
			needs.add(Need{Rule: named(kindRule(gk, resources, "get", "patch"), t.Name), Why: "to patch " + t.String()})
		} else {
			needs.add(Need{Rule: ownerRule(gk, resources, "get", "list", "watch", "create", "patch"), Why: "to provision " + gk.Kind + " objects"})
		}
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
// kinds were provisioned, and patched were only patched. resources is as for For.
func ForRetired(c *config.Config, kinds, patched []schema.GroupVersionKind, resources map[schema.GroupKind]string) Needs {
	var needs Needs
	if len(kinds)+len(patched) > 0 && len(c.Provision.Objects) == 0 {
		needs.addProvisioning(c)
	}
	for _, gvk := range kinds {
		gk := gvk.GroupKind()
		needs.add(Need{Rule: ownerRule(gk, resources, "get", "list", "watch", "patch"), Why: "to prune or release the " + gk.Kind + " objects of an earlier config"})
	}
	for _, gvk := range patched {
		gk := gvk.GroupKind()
		needs.add(Need{Rule: kindRule(gk, resources, "get", "list", "watch", "patch"), Why: "to release the " + gk.Kind + " objects that an earlier config patched"})
	}
	return needs
}

// ForUninstall returns what "tenantry uninstall" needs, beyond For and ForRetired, once c has
// provisioned anything. The daemon runs without it.
func ForUninstall(c *config.Config) Needs {
	return Needs{onRecord(c, `for "tenantry uninstall" to remove the record`, "delete")}
}

func onRecord(c *config.Config, why string, verbs ...string) Need {
	return Need{
		Namespace: cmp.Or(c.Provision.Namespace, metav1.NamespaceDefault),
		Rule:      named(rule("", "configmaps", verbs...), manifest.RecordName(c.Name)),
		Why:       why,
	}
}

// addProvisioning asks for what does not depend on the kinds.
func (n *Needs) addProvisioning(c *config.Config) {
	if c.Selector != "" {
		n.add(Need{Rule: rule("", "namespaces", "get"), Why: "to confirm that a namespace has left before sweeping it"})
	}
	record := onRecord(c, "to record the kinds in use", "get", "update")
	n.add(record)
	// RBAC cannot limit a create by name.
	n.add(Need{Namespace: record.Namespace, Rule: rule("", "configmaps", "create"), Why: record.Why})
}

func kindRule(gk schema.GroupKind, resources map[schema.GroupKind]string, verbs ...string) rbacv1.PolicyRule {
	return rule(gk.Group, cmp.Or(resources[gk], plural(gk.Kind)), verbs...)
}

// ownerRule allows verbs on a kind, and delete too unless the kind is never deleted.
func ownerRule(gk schema.GroupKind, resources map[schema.GroupKind]string, verbs ...string) rbacv1.PolicyRule {
	if !manifest.HoldsData(gk) && gk != manifest.Namespace {
		verbs = append(verbs, "delete")
	}
	return kindRule(gk, resources, verbs...)
}

func (n *Needs) add(need Need) {
	if !n.has(need) {
		*n = append(*n, need)
	}
}

func (n Needs) has(need Need) bool {
	return slices.ContainsFunc(n, func(other Need) bool {
		return other.Namespace == need.Namespace && reflect.DeepEqual(other.Rule, need.Rule) && reflect.DeepEqual(other.Instead, need.Instead)
	})
}

// Beyond returns the needs that are not among others.
func (n Needs) Beyond(others Needs) Needs { return slices.DeleteFunc(slices.Clone(n), others.has) }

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
	r.ResourceNames = nil
	if !slices.ContainsFunc(names, manifest.HasVariable) {
		for _, name := range names {
			r.ResourceNames = append(r.ResourceNames, manifest.Unescape(name))
		}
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
