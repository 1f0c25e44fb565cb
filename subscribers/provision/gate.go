package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// examples is how many namespaces a log line names.
	examples = 5
	// paidFor is how long a delete that failed may be sent again without being counted again.
	// Until rememberedFor it is then tried as a dry run, and counted again once that passes.
	paidFor       = time.Minute
	rememberedFor = time.Hour
)

// gate puts plan.Gate in front of the writer, and the record behind it. What it remembers
// itself only saves requests, and feeds the gauge and the log.
type gate struct {
	plan.Gate
	p *provisioner

	mu     sync.Mutex // guards all below
	held   map[string]verdict
	paid   map[types.UID]time.Time
	logged map[plan.Cause]bool
}

// A verdict is a request that was held.
type verdict struct {
	request plan.Request
	hold    plan.Hold
	edition edition
}

func newGate(p *provisioner, rules plan.Gate) *gate {
	return &gate{Gate: rules, p: p, held: map[string]verdict{}, paid: map[types.UID]time.Time{}}
}

func (g *gate) admit(ctx context.Context, w *writer, ready []plan.Step, later int) (admitted []plan.Step, hold plan.Hold, err error) {
	namespace := w.of.Name
	var unpaid []plan.Step
	g.mu.Lock()
	for _, step := range ready {
		if time.Since(g.paid[step.Live.UID]) < rememberedFor {
			admitted = append(admitted, step)
		} else {
			unpaid = append(unpaid, step)
		}
	}
	last := g.held[namespace]
	g.mu.Unlock()

	request := plan.Request{Namespace: namespace, Ready: len(unpaid), Later: later, Unseen: w.unseen}
	r := g.p.record.latest()
	switch {
	case len(admitted) > 0:
		return admitted, plan.Hold{}, nil // the rest is asked about in the next round
	case request.Ready == 0 && (later > 0 || last.hold.Count+r.Held[namespace].Count+r.Approved[namespace] == 0):
		return nil, last.hold, nil
	case last.request == request && last.edition == editionOf(r) && r.Settled(namespace, last.hold):
		return nil, last.hold, nil
	case request.Ready > 0 && w.confirm != nil:
		if err := w.confirm(ctx); err != nil {
			return nil, hold, err
		}
	}

	var granted int
	err = g.p.record.change(ctx, func(r *plan.Record) {
		granted, hold = g.Admit(r, request, time.Now())
		last = verdict{request, hold, editionOf(r)}
	})
	if err != nil {
		return nil, plan.Hold{}, err
	}
	w.current = true
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held[namespace] = last
	if hold.Count == 0 {
		delete(g.held, namespace)
	}
	for _, step := range unpaid[:granted] {
		g.paid[step.Live.UID] = time.Now()
	}
	return unpaid[:granted], hold, nil
}

func (g *gate) lapsed(uid types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	at, failedBefore := g.paid[uid]
	return failedBefore && time.Since(at) >= paidFor
}

// spent notes that a delete has been carried out, or must be counted again.
func (g *gate) spent(uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.paid, uid)
}

func (g *gate) holds(namespace string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held[namespace].hold.Count > 0
}

// namespaces returns those in which something is held or approved, by this process or by the record.
func (g *gate) namespaces() []string {
	r := g.p.record.latest()
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Keys(g.held)), slices.Collect(maps.Keys(r.Held)), slices.Collect(maps.Keys(r.Approved)))
}

// total is the number of deletions that are held in this process's shards.
func (g *gate) total() (total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for namespace, v := range g.held {
		if g.p.manager.Standing(namespace).Owned {
			total += v.hold.Count
		}
	}
	return total
}

// describe is a tenant's message about its held deletions.
func (g *gate) describe(outcome plan.Outcome) error {
	what := fmt.Sprintf("%d deletions are", outcome.Hold.Count)
	if len(outcome.Held) == 1 && outcome.Hold.Count == 1 {
		what = "the deletion of " + outcome.Held[0].String() + " is"
	} else if len(outcome.Held) > 0 {
		what = fmt.Sprintf("%d deletions, such as that of %s, are", outcome.Hold.Count, outcome.Held[0].Key)
	}
	return fmt.Errorf("%s held: %s", what, g.p.record.latest().Explain(outcome.Hold.Cause))
}

// review logs each cause once, when it begins to hold something, and forgets what is over.
// It reports whether anything is held.
func (g *gate) review() bool {
	superseded := g.p.record.standing() != nil
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.paid, func(_ types.UID, at time.Time) bool { return time.Since(at) >= 2*rememberedFor })
	maps.DeleteFunc(g.held, func(namespace string, _ verdict) bool { return superseded || !g.p.manager.Standing(namespace).Owned })
	byCause := map[plan.Cause][]string{}
	for namespace, v := range g.held {
		byCause[v.hold.Cause] = append(byCause[v.hold.Cause], namespace)
	}
	logged := g.logged
	g.logged = map[plan.Cause]bool{}
	for cause, namespaces := range byCause {
		g.logged[cause] = true
		if !logged[cause] {
			slices.Sort(namespaces)
			g.p.log.Error(errors.New(g.p.record.latest().Explain(cause)), "Holding deletions",
				"namespaces", len(namespaces), "examples", namespaces[:min(len(namespaces), examples)])
		}
	}
	return len(g.held) > 0
}
