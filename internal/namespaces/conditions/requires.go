package conditions

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/internal/part"
)

// requirement holds tenants back until another component's condition is True.
// It delays activation only: once met, it stays met for that membership.
type requirement struct {
	component string
	discovery *discovery.Discovery

	mu      sync.Mutex // guards waiting
	waiting map[string]part.Link
}

// Require returns the part that waits for a component.
func Require(d *discovery.Discovery, component string) *part.Part {
	r := &requirement{component: component, discovery: d, waiting: map[string]part.Link{}}
	d.OnChange(r.check)
	return &part.Part{Name: "requires/" + component, Stage: part.Require, Resource: r}
}

func (r *requirement) Reserve(part.Tenant) {}

func (r *requirement) Open(t part.Tenant, link part.Link) {
	r.mu.Lock()
	r.waiting[t.Name] = link
	r.mu.Unlock()
	r.check(t.Name)
}

func (r *requirement) Close(_ context.Context, t part.Tenant, _ part.Reason, done func()) {
	r.mu.Lock()
	delete(r.waiting, t.Name)
	r.mu.Unlock()
	done()
}

func (r *requirement) check(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	link := r.waiting[namespace]
	if link == nil {
		return
	}
	record, _ := r.discovery.Record(namespace)
	what := "condition " + discovery.ConditionPrefix + r.component
	switch c, ok := record.Condition(r.component); {
	case !ok:
		link.Report(part.Health{Waiting: what})
	case c.Status != corev1.ConditionTrue:
		// Its message is left out: two components that require each other would
		// quote each other without end.
		link.Report(part.Health{Waiting: fmt.Sprintf("%s, which is %s (%s)", what, c.Status, c.Reason)})
	default:
		delete(r.waiting, namespace)
		link.Report(part.Health{Ready: true})
	}
}
