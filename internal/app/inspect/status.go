// Package inspect works out the state of every component from what they store in the
// cluster: Namespace conditions, Leases and the records of provisioning. It asks no process.
package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/shard"
)

// Status is the output of "tenantry status".
type Status struct {
	Components []*Component `json:"components"`
	Paused     []Pause      `json:"paused,omitempty"`
	Warnings   []string     `json:"warnings,omitempty"`
}

// A Component is one install. Without Coordination it has no replicas and no shards to show.
type Component struct {
	Name           string    `json:"name"`
	LeaseNamespace string    `json:"leaseNamespace,omitempty"`
	Tenants        int       `json:"tenants"`
	Replicas       []Replica `json:"replicas"`
	Shards         []Shard   `json:"shards"`
	Unhealthy      []Tenant  `json:"unhealthy"`
	Held           []Held    `json:"heldDeletions,omitempty"`
	Refused        []Refusal `json:"refusedConfigs,omitempty"`
}

// A Replica is a process with a membership Lease.
type Replica struct {
	Identity string    `json:"identity"`
	Live     bool      `json:"live"`
	Renewed  time.Time `json:"renewed"`
	Shards   int       `json:"shards"`
}

// A Shard is a Lease and the tenants that hash to it.
type Shard struct {
	Index     int    `json:"index"`
	Owner     string `json:"owner"`             // empty if nobody serves it
	Vacancy   string `json:"vacancy,omitempty"` // why not
	Tenants   int    `json:"tenants"`
	Unhealthy int    `json:"unhealthy"`
}

// A Tenant is one component's condition on one Namespace.
type Tenant struct {
	Name    string    `json:"name"`
	Shard   *int      `json:"shard,omitempty"`
	Healthy bool      `json:"healthy"`
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
}

// Stored is what was read from the cluster, and when.
type Stored struct {
	Namespaces []corev1.Namespace
	Leases     []coordinationv1.Lease
	Records    []Record
	Warnings   []string
	At         time.Time

	gap *gap // in Records
}

// Status sums up every component, in order of name.
func (s Stored) Status() Status {
	components, warnings := s.components()
	for i := range s.Namespaces {
		for name, t := range tenanciesOf(&s.Namespaces[i]) {
			components.get(name).count(t)
		}
	}
	for _, r := range s.Records {
		for _, held := range r.Holds() {
			c := components.get(r.Component)
			c.Held = append(c.Held, held)
		}
	}
	components.addRefusals(s.Records)
	status := Status{Components: []*Component{}, Paused: s.pauses(), Warnings: append(warnings, s.gap.warnings(nil)...)}
	for _, name := range slices.Sorted(maps.Keys(components)) {
		status.Components = append(status.Components, components[name])
	}
	return status
}

func tenanciesOf(ns *corev1.Namespace) map[string]Tenant {
	byComponent := map[string]Tenant{}
	for _, c := range ns.Status.Conditions {
		if name, ok := strings.CutPrefix(string(c.Type), discovery.ConditionPrefix); ok {
			byComponent[name] = Tenant{Name: ns.Name, Healthy: c.Status == corev1.ConditionTrue, Reason: c.Reason, Message: c.Message, Since: c.LastTransitionTime.Time}
		}
	}
	return byComponent
}

type components map[string]*Component

func (all components) get(name string) *Component {
	if all[name] == nil {
		all[name] = &Component{Name: name, Replicas: []Replica{}, Shards: []Shard{}, Unhealthy: []Tenant{}}
	}
	return all[name]
}

func (c *Component) shardOf(namespace string) *Shard {
	if len(c.Shards) == 0 {
		return nil
	}
	return &c.Shards[shard.Of(namespace, len(c.Shards))]
}

func (c *Component) count(t Tenant) {
	c.Tenants++
	if s := c.shardOf(t.Name); s != nil {
		if t.Shard, s.Tenants = &s.Index, s.Tenants+1; !t.Healthy {
			s.Unhealthy++
		}
	}
	if !t.Healthy {
		c.Unhealthy = append(c.Unhealthy, t)
	}
}

// components reads the Leases. If a name has them in several namespaces, the latest renewal counts.
func (s Stored) components() (all components, warnings []string) {
	all, warnings = components{}, slices.Clone(s.Warnings)
	own := map[string]map[string]*coordinationv1.Lease{}
	newestFirst := func(a, b coordinationv1.Lease) int { return renewal(&b).Compare(renewal(&a)) }
	for _, l := range slices.SortedStableFunc(slices.Values(s.Leases), newestFirst) {
		c := all.get(l.Labels[leaseform.ComponentLabel])
		if c.LeaseNamespace == "" {
			c.LeaseNamespace, own[c.Name] = l.Namespace, map[string]*coordinationv1.Lease{}
		}
		if l.Namespace == c.LeaseNamespace {
			own[c.Name][l.Name] = &l
		} else if warning := c.Name + " also has Leases in " + l.Namespace + "; two installs of one name undo each other's work"; current(&l, s.At) && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	for name, leases := range own {
		all[name].assign(leases, s.At)
	}
	return all, warnings
}

func (c *Component) assign(leases map[string]*coordinationv1.Lease, now time.Time) {
	shares := map[string]int{}
	if layout := leases[leaseform.LayoutName(c.Name)]; layout != nil {
		for index := range leaseform.Shards(layout) {
			s := Shard{Index: index}
			s.Owner, s.Vacancy = ownerOf(leases[leaseform.ShardName(c.Name, index)], now)
			c.Shards = append(c.Shards, s)
			shares[s.Owner]++
		}
	}
	for _, l := range leases {
		if identity := leaseform.Holder(l); l.Labels[leaseform.RoleLabel] == leaseform.RoleReplica && identity != "" {
			c.Replicas = append(c.Replicas, Replica{Identity: identity, Live: current(l, now), Renewed: renewal(l), Shards: shares[identity]})
		}
	}
	slices.SortFunc(c.Replicas, func(a, b Replica) int { return cmp.Compare(a.Identity, b.Identity) })
}

func ownerOf(l *coordinationv1.Lease, now time.Time) (owner, vacancy string) {
	if l == nil {
		return "", "its Lease is missing"
	}
	switch holder := leaseform.Holder(l); {
	case holder == "":
		return "", "its Lease is free"
	case holder == leaseform.Quarantine:
		return "", "its Lease was made anew, and rests for one duration"
	case !current(l, now):
		return "", holder + " stopped renewing its Lease"
	default:
		return holder, ""
	}
}

func renewal(l *coordinationv1.Lease) time.Time {
	if l.Spec.RenewTime == nil {
		return time.Time{}
	}
	return l.Spec.RenewTime.Time
}

// current compares two clocks, which replicas never do: a single look has no other way.
func current(l *coordinationv1.Lease, now time.Time) bool {
	return now.Sub(renewal(l)) <= leaseform.Duration(l)
}
