package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

var errWanted = fmt.Errorf("the namespace is a tenant again, so %w", plan.ErrStop)

// reconcile is both Add and Resync. It sends no request if the views show that all is well.
func (p *provisioner) reconcile(ctx context.Context, t tenantry.Tenant) error {
	m, err := p.members.join(ctx, t)
	if err != nil {
		return err
	}
	in := &plan.Input{Tenant: t.Name, Known: m.known, Since: m.since}
	if t.Terminating {
		in.Situation = plan.Terminating
	}
	w, done := p.yielding(t)
	defer done()
	outcome, err := p.settle(ctx, in, m.generation, w, &m.troubles)
	if err != nil || t.Terminating {
		return err
	}
	problems := outcome.Problems
	if outcome.Err != nil {
		problems = []plan.Problem{{Severity: plan.Standing, Err: outcome.Err}}
	} else if outcome.Hold.Count > 0 {
		problems = append(problems, plan.Problem{Severity: plan.Standing, Err: p.gate.describe(outcome)})
	}
	switch err := joinProblems(problems); {
	case err == nil, problems[0].Severity == plan.Failing:
		return err
	case problems[0].Severity == plan.Standing:
		return tenantry.Degraded(tenantry.Permanent(err))
	default:
		return tenantry.Degraded(err)
	}
}

func (p *provisioner) remove(ctx context.Context, t tenantry.Tenant, reason tenantry.Reason) (err error) {
	left := reason == tenantry.Deselected || reason == tenantry.Deleted
	if left {
		err = p.leave(ctx, t, reason)
	} else {
		p.kinds.forget(t.Name)
	}
	if reason == tenantry.Shutdown {
		p.record.flush(ctx)
	}
	// Only a deselected tenant is retried for ever. What another leaves behind falls to the sweep.
	if err == nil || reason == tenantry.Deleted {
		// What left under a newer config was not ours to see.
		p.members.release(t.Name, left && p.record.standing() == nil)
		p.sweeper.wake()
	}
	return err
}

// leave does not wait for deletions that are held, nor for the release of what is kept.
func (p *provisioner) leave(ctx context.Context, t tenantry.Tenant, reason tenantry.Reason) error {
	m, err := p.members.join(ctx, t)
	if err != nil {
		return err
	}
	if !m.leaving {
		m.leaving, m.since, m.troubles = true, time.Now(), troubles{}
	}
	in := &plan.Input{Tenant: t.Name, Situation: plan.Gone, Known: m.known, Since: m.since}
	w, done := p.yielding(t)
	defer done()
	if reason == tenantry.Deselected {
		in.Situation = plan.Left
		w.confirm = func(context.Context) error {
			if p.manager.Standing(t.Name).Selected {
				return errWanted
			}
			return nil
		}
	}
	outcome, err := p.settle(ctx, in, m.generation, w, &m.troubles)
	if p.install.Keep || outcome.Err != nil || outcome.Hold.Count > 0 || in.Situation == plan.Left && p.manager.Standing(t.Name).Selected {
		return nil
	}
	// A kind that is gone has no objects, and a right that was retired with its kind must not keep a tenant from leaving.
	problems := slices.DeleteFunc(outcome.Problems, func(problem plan.Problem) bool {
		k := p.kinds.get(problem.Key)
		return problem.Name == "" && notServed(problem.Err) || k == nil || k.retired && (problem.Name == "" || apierrors.IsForbidden(problem.Err))
	})
	return errors.Join(err, joinProblems(problems))
}

func factsOf(t tenantry.Tenant) plan.Tenant {
	return plan.Tenant{Name: t.Name, UID: t.UID, Labels: t.Labels, Annotations: t.Annotations}
}

// complete fills the input from the views and the config. It returns a problem, with a key
// that has no name, for each kind that cannot be listed.
func (p *provisioner) complete(ctx context.Context, in *plan.Input, generation uint64, w *writer) []plan.Problem {
	in.Install, w.p = p.install, p
	problems := p.kinds.gather(ctx, in, generation)
	in.Want, in.Now = p.install.Render(w.of, catalog{ctx, p}), time.Now()
	return problems
}

// settle plans for a namespace, and carries the plan out.
func (p *provisioner) settle(ctx context.Context, in *plan.Input, generation uint64, w *writer, earlier *troubles) (plan.Outcome, error) {
	if err := p.record.await(ctx); err != nil {
		return plan.Outcome{}, err
	}
	if err := p.record.standing(); err != nil {
		return plan.Outcome{Err: err}, nil
	}
	problems := p.complete(ctx, in, generation, w)
	if approved := p.record.latest().ApprovedAt; approved.After(in.Since) {
		in.Since = approved
	}
	w.unseen = w.unseen || p.record.latest().Held[in.Tenant].Cause == plan.LargeSweep && in.Situation == plan.Left // as after SetSelector
	in.Held, w.joining = p.gate.holds(in.Tenant), len(in.Have) == 0
	if w.joining { // elsewhere, an object that is missing is often a foreign one
		in.CreateOnly = p.kinds.builtIn
	}
	outcome := earlier.settle(ctx, in, w)
	outcome.Problems = append(problems, outcome.Problems...)
	slices.SortStableFunc(outcome.Problems, func(a, b plan.Problem) int { return int(a.Severity) - int(b.Severity) })
	for _, want := range outcome.Settled {
		p.kinds.get(want.Key).view.learn(in.Have[want.Key].Settled(want.Fingerprint))
	}
	in.Remember()
	return outcome, nil
}

// joinProblems keeps to one line, which a condition's message and a log can hold.
func joinProblems(problems []plan.Problem) error {
	const shown = 3
	if len(problems) == 0 {
		return nil
	}
	var others []string
	for _, problem := range problems[1:min(len(problems), shown)] {
		others = append(others, "; also: "+problem.Err.Error())
	}
	if len(problems) > shown {
		others = append(others, fmt.Sprintf("; and %d more", len(problems)-shown))
	}
	return fmt.Errorf("%w%s", problems[0].Err, strings.Join(others, ""))
}
