package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/kube/delta"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/provisioning/record"
)

// A Snapshot is an engine that never runs. One LIST of each kind fills its views, for every shard.
type Snapshot struct {
	Tenants int
	Unread  error // why the server will not show the record

	engine   *Engine
	tenants  map[string]*metav1.PartialObjectMetadata // without metadata with a static list alone
	paused   map[string]error
	stored   *policy.Record
	recorded bool
}

// A Result is what was done in one namespace, or would be.
type Result struct {
	In       *plan.Input
	Steps    []plan.Step
	Values   map[plan.Key][]delta.Change // what a preview expects the steps to change, a Secret's data included
	Held     map[plan.Key]string         // why a step would wait for approval
	Problems []plan.Problem
}

// still is the host of a snapshot.
type still struct {
	Host
	tenants map[string]*metav1.PartialObjectMetadata
}

func (h still) Tenants() int { return len(h.tenants) }

func (h still) Standing(namespace string) tenantry.Standing {
	return tenantry.Standing{Owned: true, Selected: h.tenants[namespace] != nil}
}

// Look reads the cluster. also are kinds to read if the user may, beside the config's and the record's.
func Look(ctx context.Context, c Config, also ...schema.GroupVersionKind) (s *Snapshot, err error) {
	s = &Snapshot{paused: map[string]error{}, tenants: map[string]*metav1.PartialObjectMetadata{}}
	c.Host, c.Filter = still{c.Host, s.tenants}, nil
	if s.engine, err = New(c); err != nil {
		return nil, err
	}
	stored, r, err := s.engine.record.Read(ctx)
	if s.stored, s.recorded = r, stored.UID != ""; err != nil {
		if s.Unread = fmt.Errorf("cannot read ConfigMap %s: %w", s.engine.record, err); !record.IsRefusal(err) {
			return nil, s.Unread
		}
	}
	s.engine.Inventory.Follow(r)
	if err := s.engine.Inventory.Load(ctx, also...); err != nil {
		return nil, err
	}
	all, err := namespaces(ctx, c)
	listed := c.Host.Options().Namespaces
	for _, ns := range all {
		if s.paused[ns.Name] = pauseOf(ns.Annotations); c.Host.Selects(ns.Name, ns.Labels) || slices.Contains(listed, ns.Name) {
			s.tenants[ns.Name] = ns
		}
	}
	for _, name := range listed {
		if all == nil {
			s.tenants[name] = &metav1.PartialObjectMetadata{}
		}
	}
	s.Tenants = len(s.tenants)
	return s, err
}

// namespaces returns the tenants, and the others that are held or counted.
func (s *Snapshot) namespaces(counts map[string]int) []string {
	names := slices.Concat(slices.Collect(maps.Keys(s.tenants)), slices.Collect(maps.Keys(s.stored.Held)), slices.Collect(maps.Keys(counts)))
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// job also returns a problem for each kind that the server does not know.
func (s *Snapshot) job(ctx context.Context, name string) (job, []plan.Problem) {
	j := job{in: &plan.Input{Situation: plan.Left}, tenant: plan.Tenant{Name: name}, member: &member{generation: 1, since: s.engine.now()}, unseen: true}
	if ns := s.tenants[name]; ns != nil {
		j.in.Situation, j.tenant, j.unseen = plan.Staying, plan.Tenant{Name: name, UID: ns.UID, Labels: ns.Labels, Annotations: ns.Annotations}, false
		if ns.DeletionTimestamp != nil {
			j.in.Situation = plan.Terminating
		}
	}
	return j, s.engine.prepare(ctx, &j)
}
