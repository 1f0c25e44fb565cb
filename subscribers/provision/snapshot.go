package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A snapshot is a provisioner that never runs. One LIST of each kind fills its views, for every shard.
type snapshot struct {
	*provisioner
	stored   *plan.Record
	recorded bool                         // the record exists
	unread   error                        // why the server will not show it
	tenants  map[string]*corev1.Namespace // nil with a static list alone
	report   *Report
}

// takeSnapshot reads the cluster. also are kinds to read if the user may, beside the config's and the record's.
func takeSnapshot(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, also []schema.GroupVersionKind) (*snapshot, error) {
	manager.Registerer = nil
	mgr, err := tenantry.New(config, manager)
	if err != nil {
		return nil, err
	}
	p, err := newProvisioner(mgr, opts)
	if err != nil {
		return nil, err
	}
	p.owns, p.kinds.follow = func(string) bool { return true }, func(*kind) {}
	s := &snapshot{provisioner: p, tenants: map[string]*corev1.Namespace{}, report: &Report{Changes: []Change{}, Problems: []Problem{}}}
	if err := s.read(ctx, also); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *snapshot) close() { s.feeds.Client.Close() }

func (s *snapshot) read(ctx context.Context, also []schema.GroupVersionKind) error {
	stored, record, err := s.record.read(ctx)
	s.stored, s.recorded = record, err == nil && stored.UID != ""
	if err != nil {
		s.unread = fmt.Errorf("cannot read ConfigMap %s: %w", s.record, err)
	}
	if err != nil && !isRefusal(err) {
		return s.unread
	}
	s.kinds.followRetired(s.stored)
	required := len(s.kinds.all())
	s.kinds.followRetired(&plan.Record{Kinds: also})
	for i, k := range s.kinds.all() {
		err := k.load(ctx)
		if err != nil && !notServed(err) && (i < required || !apierrors.IsForbidden(err)) {
			return err
		}
		if err != nil && k.retired {
			s.kinds.remove(k)
		}
		k.update(func() { k.err = err })
	}
	for _, o := range s.originals {
		query, err := o.query(ctx)
		if err == nil {
			err = s.feeds.List(ctx, query, &feed.Retry{}, o.Load)
		}
		if err != nil && !notServed(err) {
			return fmt.Errorf("cannot read the source %s: %w", o.name, err)
		} else if err != nil {
			o.set(nil, err)
		}
	}
	return s.readTenants(ctx)
}

func (k *kind) load(ctx context.Context) error {
	resource, err := k.resolve(ctx)
	if err != nil {
		return err
	}
	k.update(func() { k.resource = resource })
	return k.p.feeds.List(ctx, k.query(resource, feed.JSON), &feed.Retry{}, k.Load)
}

func (s *snapshot) readTenants(ctx context.Context) (err error) {
	o := s.manager.Options()
	defer func() { s.report.Tenants = len(s.tenants) }()
	if o.Selector == "" {
		for _, name := range o.Namespaces {
			s.tenants[name] = &corev1.Namespace{}
		}
		return nil
	}
	return s.list(ctx, feed.Query{Resource: client.Namespaces, Form: feed.Protobuf}, func() { clear(s.tenants) }, func(raw *wire.Object) error {
		var ns corev1.Namespace
		err := wire.Unmarshal(raw.Format, raw.Raw, &ns)
		if s.manager.Selects(ns.Name, ns.Labels) || slices.Contains(o.Namespaces, ns.Name) {
			s.tenants[ns.Name] = &ns
		}
		return err
	})
}

// namespaces returns the tenants, and the other namespaces that have objects of ours.
func (s *snapshot) namespaces() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.tenants)), maps.Keys(s.stored.Held))
	for _, k := range s.kinds.all() {
		names = slices.AppendSeq(names, maps.Keys(k.view.counts()))
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (s *snapshot) census() plan.Census {
	counts := map[string]int{}
	for _, k := range s.kinds.all() {
		if !manifest.HoldsData(k.key.Kind) {
			k.view.countPending(counts)
		}
	}
	return plan.CensusOf(counts, func(name string) bool { return s.tenants[name] != nil })
}

// input also returns a problem for each kind that the server does not know.
func (s *snapshot) input(ctx context.Context, name string) (in *plan.Input, w *writer, blind []plan.Problem) {
	in, w = &plan.Input{Tenant: name, Situation: plan.Left}, &writer{of: plan.Tenant{Name: name}, current: true}
	if ns := s.tenants[name]; ns != nil {
		in.Situation, w.of = plan.Staying, plan.Tenant{Name: name, UID: ns.UID, Labels: ns.Labels, Annotations: ns.Annotations}
		if ns.DeletionTimestamp != nil {
			in.Situation = plan.Terminating
		}
	}
	return in, w, s.complete(ctx, in, 1, w)
}

func (s *snapshot) note(in *plan.Input, problems []plan.Problem) {
	for _, problem := range problems {
		s.report.Problems = append(s.report.Problems, Problem{objectOf(in, problem.Key), problem.Err.Error()})
	}
}
