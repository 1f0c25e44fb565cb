package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// examples is how many namespaces a log line names.
const examples = 5

// A guard puts policy.Guard in front of the writer, and the record behind it. What it
// remembers itself allows nothing: it saves requests, and feeds the gauge and the log.
type guard struct {
	record *registrar

	mu     sync.Mutex // guards all below
	held   map[string]answer
	logged map[policy.Cause][]string
}

// An answer is a request that was held.
type answer struct {
	request policy.Request
	hold    policy.Hold
	edition policy.Edition
}

func (g *guard) answer(namespace string) answer {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held[namespace]
}

// admit calls confirm before it asks the record about a step.
func (g *guard) admit(ctx context.Context, in *plan.Input, unseen bool, ready []plan.Step, later int, confirm func() error) (v policy.Verdict, err error) {
	ns, r, last := in.Tenant, g.record.Latest(), g.answer(in.Tenant)
	request := policy.Request{Namespace: ns, Ready: len(ready), Later: later, Free: !slices.ContainsFunc(ready, plan.Step.Deletes), Left: in.Situation == plan.Left, Unseen: unseen}
	if len(ready) == 0 && (later > 0 || last.hold.Count+r.Held[ns].Count+r.Approved[ns] == 0) || last.request == request && last.edition == r.Edition() && r.Settled(ns, last.hold) {
		return policy.Verdict{Hold: last.hold}, nil
	}
	if len(ready) > 0 {
		err = confirm()
	}
	var verdict policy.Verdict // a turn that is under way may still write it after an error
	if err == nil {
		err = g.record.change(ctx, func(d *draft) {
			var c policy.Census
			if request.Left && !d.Judged(ns) {
				c = d.excuse(policy.Census{Tenants: g.record.host.Tenants(), Strays: g.record.members.leaving(ns)}, d.Suspicion == "")
			}
			verdict = d.guard.Admit(d.Record, request, c, d.now)
			last = answer{request, verdict.Hold, d.Edition()}
		})
	}
	if err != nil {
		return v, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held[ns] = last; last.hold.Count == 0 {
		delete(g.held, ns)
	}
	return verdict, nil
}

// namespaces returns those in which something is held or approved, by this process or by the record.
func (g *guard) namespaces() []string {
	r := g.record.Latest()
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Keys(g.held)), slices.Collect(maps.Keys(r.Held)), slices.Collect(maps.Keys(r.Approved)))
}

func (g *guard) total() (total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for namespace, a := range g.held {
		if g.record.host.Standing(namespace).Owned {
			total += a.hold.Count
		}
	}
	return total
}

// describe is a tenant's message about its held deletions.
func (g *guard) describe(hold policy.Hold, held []plan.Step) error {
	what := fmt.Sprintf("%d deletions are", hold.Count)
	if len(held) == 1 && hold.Count == 1 {
		what = "the deletion of " + held[0].String() + " is"
	} else if len(held) > 0 {
		what = fmt.Sprintf("%d deletions, such as that of %s, are", hold.Count, held[0].Key)
	}
	return fmt.Errorf("%s held: %s", what, g.record.Latest().Explain(hold.Cause))
}

// review logs each cause once, when it begins to hold something, and forgets what is over.
// It reports whether anything is held.
func (g *guard) review() bool {
	superseded := g.record.forbids(false) != nil
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.held, func(namespace string, _ answer) bool { return superseded || !g.record.host.Standing(namespace).Owned })
	byCause := map[policy.Cause][]string{}
	for namespace, a := range g.held {
		byCause[a.hold.Cause] = append(byCause[a.hold.Cause], namespace)
	}
	for cause, namespaces := range byCause {
		if g.logged[cause] == nil {
			slices.Sort(namespaces)
			g.record.log.Error(errors.New(g.record.Latest().Explain(cause)), "Holding deletions", "namespaces", len(namespaces), "examples", namespaces[:min(len(namespaces), examples)])
		}
	}
	g.logged = byCause
	return len(g.held) > 0
}
