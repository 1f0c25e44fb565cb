package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// Preview returns what a process would do if it started now, in the named namespaces or else in all. They draw on one budget.
func (s *Snapshot) Preview(ctx context.Context, only ...string) (results []Result, err error) {
	e := s.engine
	e.record.Pretend, e.record.count = true, func(context.Context, func(error) bool) (map[string]int, bool, error) {
		return e.Inventory.Pending(), false, nil
	}
	if err := e.record.change(ctx, func(d *draft) { d.survey(e.Inventory.Pending(), false) }); err != nil {
		return nil, err
	}
	p := &pretender{config: s.server, listed: map[plan.Key]map[target]*plan.Live{}, rehearsed: map[string]error{}}
	for _, name := range s.namespaces(e.Inventory.Pending()) {
		if len(only) > 0 && !slices.Contains(only, name) {
			continue
		}
		j, blind := s.job(ctx, name)
		p.writer = e.writer(name)
		r, held := newRun(j.in, p), map[plan.Key]string{}
		// Everything is let through, so that the steps behind a held one are listed too.
		r.admit = func(ctx context.Context, ready []plan.Step, later int) (policy.Verdict, error) {
			v, err := e.gate.admit(ctx, j.in, j.unseen, ready, later, func(context.Context) error { return nil })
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
		steps := slices.DeleteFunc(r.done, func(step plan.Step) bool { return step.Op == plan.Create && j.in.Replaced[step.Key] != nil })
		for _, step := range steps {
			if s.paused[name] != nil {
				held[step.Key] = s.paused[name].Error()
			}
		}
		results = append(results, Result{j.in, steps, held, append(blind, r.Problems...)})
	}
	return results, nil
}

// A pretender is a writer that stores nothing. What the server tells it holds for many tenants.
type pretender struct {
	*writer
	config    Config
	listed    map[plan.Key]map[target]*plan.Live
	rehearsed map[string]error
	err       error // of a read, without which the preview would be a guess
}

// read lists a name in all namespaces at once, so that a new manifest costs one request.
func (p *pretender) read(ctx context.Context, key plan.Key) (live *plan.Live, err error) {
	defer func() { p.err = cmp.Or(p.err, err) }()
	k := p.inventory.Kind(key)
	if k == nil || k.Resource().Namespaced && !slices.ContainsFunc(p.config.Install.Templates, func(t manifest.Template) bool { return t.Name == key.Name }) {
		return p.writer.read(ctx, key)
	}
	group, at, query := key, target{p.tenant, key}, feed.Query{Resource: k.Resource(), Fields: fields.OneTermEqualSelector("metadata.name", key.Name).String()}
	if !query.Resource.Namespaced {
		group.Name, at.tenant, query.Fields = "", "", ""
	}
	if p.listed[group] == nil {
		all, err := feed.Collect(ctx, p.config.Server, query, k.Observe)
		if err != nil {
			return nil, err
		}
		p.listed[group] = map[target]*plan.Live{}
		for _, live := range all {
			p.listed[group][target{map[bool]string{true: live.Tenant}[live.Namespaced], live.Key}] = live
		}
	}
	return p.listed[group][at], nil
}

func (p *pretender) try(ctx context.Context, step plan.Step) error {
	if err := p.once("create", step, func() error { return p.writer.try(ctx, step) }); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// do asks the server only about an update that may touch an immutable field. If it may not be asked, the answer is what is known of the kind.
func (p *pretender) do(ctx context.Context, step plan.Step) (*plan.Live, error) {
	if step.Op == plan.Update && !step.Patch {
		sure, refusal := step.Foresee()
		if !sure {
			err := p.once("update", step, func() error {
				_, err := p.apply(ctx, step.Live, step, metav1.DryRunAll)
				return explained(step, err)
			})
			if !apierrors.IsForbidden(err) && !apierrors.IsConflict(err) { // a change since the list says nothing of the update
				refusal = err
			}
		}
		if refusal != nil {
			return nil, refusal
		}
	}
	return step.Pretend(p.tenant), nil
}

// once takes one tenant's answer for all whose update is the same, unless their Namespaces choose its values.
func (p *pretender) once(verb string, step plan.Step, ask func() error) error {
	group := fmt.Sprint(verb, step.Key, step.Want.Index, step.Fields, step.Live.Shared)
	err, asked := p.rehearsed[group]
	if !asked || len(step.Want.Template.Reads) > 0 && !apierrors.IsForbidden(err) {
		err = ask()
		p.rehearsed[group] = err
	}
	return err
}
