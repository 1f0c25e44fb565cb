package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/shard"
)

// An Explanation is the output of "tenantry explain".
type Explanation struct {
	Namespace   string    `json:"namespace"`
	Tenant      bool      `json:"tenant"`
	Terminating bool      `json:"terminating,omitempty"`
	Paused      *Pause    `json:"paused,omitempty"`
	Components  []Tenancy `json:"components"`
	Objects     []Object  `json:"objects,omitempty"`
	Held        []Held    `json:"heldDeletions,omitempty"`
	Notes       []string  `json:"notes,omitempty"`
	Warnings    []string  `json:"warnings,omitempty"`
}

// A Tenancy is a namespace's place in one component.
type Tenancy struct {
	Component string `json:"component"`
	Tenant
	Part   string `json:"part,omitempty"` // the first that fails
	Shards int    `json:"shards"`
	// Assumed marks Shards and Shard as worked out from the config or the default, for lack of Leases.
	Assumed bool   `json:"assumed,omitempty"`
	Owner   string `json:"owner,omitempty"`
	Vacancy string `json:"vacancy,omitempty"`
}

// Explain describes the one Namespace that s holds. c may be nil.
func (s Stored) Explain(c *config.Config) Explanation {
	ns := &s.Namespaces[0]
	components, warnings := s.components()
	tenancies := tenanciesOf(ns)
	e := Explanation{Namespace: ns.Name, Tenant: len(tenancies) > 0, Terminating: ns.DeletionTimestamp != nil, Components: []Tenancy{}}
	if pauses := s.pauses(); len(pauses) > 0 {
		e.Paused = &pauses[0]
	}
	e.Held, e.Warnings = s.heldIn(ns.Name), slices.Concat(warnings, s.gap.warnings(tenancies))
	for _, name := range slices.Sorted(maps.Keys(tenancies)) {
		t := Tenancy{Component: name, Tenant: tenancies[name], Shards: len(components.get(name).Shards)}
		if part, _, found := strings.Cut(t.Message, ": "); found && !strings.HasPrefix(t.Message, "waiting for ") {
			t.Part = part
		}
		if home := components[name].shardOf(ns.Name); home != nil {
			t.Owner, t.Vacancy = home.Owner, home.Vacancy
		} else if t.Assumed, t.Shards = true, discovery.DefaultShards; c != nil && cmp.Or(c.Name, discovery.DefaultName) == name {
			t.Shards = cmp.Or(c.Shards, discovery.DefaultShards)
		}
		t.Shard = new(shard.Of(ns.Name, t.Shards))
		e.Components = append(e.Components, t)
	}
	switch {
	case c != nil:
		e.Notes = compare(ns, c, tenancies, components)
	case e.Tenant:
		e.Notes = []string{"Add --config to list its objects, and the manifest that each follows."}
	default:
		e.Notes = []string{
			fmt.Sprintf("It has no %s* condition. Its labels are %s.", discovery.ConditionPrefix, labels.FormatLabels(ns.Labels)),
			"A component that is not running, or that keeps no conditions, leaves no trace. Add --config to check it against one.",
		}
		for _, name := range slices.Sorted(maps.Keys(components)) {
			if home := components[name].shardOf(ns.Name); home != nil && home.Owner == "" {
				e.Notes = append(e.Notes, fmt.Sprintf("In %s it would be in shard %d, which nobody serves: %s.", name, home.Index, home.Vacancy))
			}
		}
	}
	return e
}

// selectorOf is nil with a static list alone.
func selectorOf(c *config.Config) (selector labels.Selector) {
	if c.Selector != "" {
		selector, _ = labels.Parse(c.Selector) // the config has been checked
	}
	return selector
}

func selects(c *config.Config, ns *corev1.Namespace) bool {
	return slices.Contains(c.Namespaces, ns.Name) || discovery.Matcher(selectorOf(c))(ns.Name, ns.Labels)
}

// compare says where a Namespace's condition and a config disagree.
func compare(ns *corev1.Namespace, c *config.Config, tenancies map[string]Tenant, all components) []string {
	name, selector, selected := cmp.Or(c.Name, discovery.DefaultName), selectorOf(c), selects(c, ns)
	_, served := tenancies[name]
	var note string
	switch home := all.get(name).shardOf(ns.Name); {
	case selected && served:
		return nil
	case served:
		note = "The config does not select it, yet it has the condition: it is leaving, or " + name + " runs with another config, or not at all."
	case !selected && selector == nil:
		note = "The config does not list it, and has no selector."
	case !selected && selector.Matches(labels.Set(ns.Labels)):
		note = "It is a system namespace, which joins only if the config lists it by name."
	case !selected:
		note = fmt.Sprintf("The config does not list it, and the selector %q does not match its labels, %s.", c.Selector, labels.FormatLabels(ns.Labels))
	case !c.Conditions:
		note = "The config selects it, but keeps no conditions. The status page of " + name + " has its state."
	case home != nil && home.Owner == "":
		note = fmt.Sprintf("The config selects it, but nobody serves its shard, %d: %s.", home.Index, home.Vacancy)
	default:
		note = "The config selects it, but it has no condition yet. Check that " + name + " runs, and may patch namespaces/status."
	}
	return []string{note}
}
