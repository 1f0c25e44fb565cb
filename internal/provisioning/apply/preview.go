package apply

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tenantry/tenantry/internal/kube/delta"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// Preview returns what a process would do if it started now, in the named namespaces or else in all. They draw on one budget.
func (s *Snapshot) Preview(ctx context.Context, only ...string) (results []Result, err error) {
	e, pending := s.engine, s.engine.Inventory.Pending()
	e.record.Pretend, e.record.count = true, func(context.Context, func(error) bool) (map[string]int, bool, error) {
		return pending, false, nil
	}
	if err := e.record.change(ctx, func(d *draft) { d.survey(pending, false) }); err != nil {
		return nil, err
	}
	p := &pretender{templates: e.record.install.Templates, listed: map[plan.Key]map[target]*plan.Live{}, answers: map[string]outcome{}}
	for _, name := range s.namespaces(pending) {
		if len(only) > 0 && !slices.Contains(only, name) {
			continue
		}
		j, blind := s.job(ctx, name)
		p.writer, p.stored, p.halfway, p.values = e.writer(name), map[plan.Key]*plan.Live{}, map[plan.Key]*plan.Live{}, map[plan.Key][]delta.Change{}
		j.in.Previewing = true
		r, held := newRun(j.in, p), map[plan.Key]string{}
		// Everything is let through, so that the steps behind a held one are listed too.
		r.admit = func(ctx context.Context, ready []plan.Step, later int) (policy.Verdict, error) {
			v, err := e.guard.admit(ctx, j.in, j.unseen, ready, later, func() error { return nil })
			for _, step := range ready[v.Granted:] {
				held[step.Key] = e.record.Latest().Explain(v.Hold.Cause)
			}
			return policy.Verdict{Granted: len(ready)}, err
		}
		if r.settle(ctx); j.in.Situation != plan.Staying {
			blind = nil
		}
		if err := cmp.Or(p.err, ctx.Err()); err != nil {
			return nil, err
		}
		// A recreate is listed without its create, and a take-over as one update.
		steps := slices.DeleteFunc(r.done, func(step plan.Step) bool { return step.Op != plan.Recreate && step.Live != p.stored[step.Key] })
		maps.Copy(j.in.Have, p.stored)
		for _, step := range steps {
			if s.paused[name] != nil {
				held[step.Key] = s.paused[name].Error()
			}
		}
		result := Result{j.in, steps, p.values, held, append(blind, r.Problems...)}
		if len(only) == 0 {
			result.slim()
		}
		results = append(results, result)
	}
	return results, nil
}

// slim drops what a report on all tenants has no use for, and would hold for each of them.
func (r *Result) slim() {
	in := &plan.Input{Tenant: r.In.Tenant, Situation: r.In.Situation}
	for _, want := range r.In.Want {
		if slices.ContainsFunc(r.Steps, func(s plan.Step) bool { return s.Key == want.Key }) ||
			slices.ContainsFunc(r.Problems, func(p plan.Problem) bool { return p.Key == want.Key }) {
			in.Want = append(in.Want, plan.Want{Key: want.Key, Index: want.Index})
		}
	}
	r.In = in
}
