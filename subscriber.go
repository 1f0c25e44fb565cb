package tenantry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/namespaces/receipts"
	"github.com/tenantry/tenantry/internal/part"
)

// Subscriber is work to do for each tenant. Its calls for one namespace never
// overlap, run with no lock held, and may use any method of the Manager. A
// failed call is retried alone, after 100 ms doubling to 10 s. A panic is an error.
type Subscriber struct {
	// Name identifies it in statuses, logs and metrics. Required.
	Name string
	// Add is repeated until it succeeds, so it must be idempotent. Its context ends
	// when it returns: use [Tenant.Go] for work that lasts. Required.
	Add func(context.Context, Tenant) error
	// Remove ends each membership for which Add was tried, even if Add never
	// succeeded. It can still read the views. Required.
	Remove func(context.Context, Tenant, Reason) error
	// Resync is called once per resync period, and when the Namespace's labels
	// change. Its failure degrades the tenant, which keeps serving.
	Resync func(context.Context, Tenant) error
	// After names subscribers that are added before this one, and removed after it.
	After []string
	// BeforeCaches runs Add before the watches start and Remove after they stop,
	// for a subscriber that grants the rights they need.
	BeforeCaches bool
	// Timeout bounds each call. Default 30 seconds.
	Timeout time.Duration
	// AlwaysRemove calls Remove even if the tenant left before Add was tried, for a
	// subscriber that cleans up what an earlier process made.
	AlwaysRemove bool
	// SureRemove has Remove called also for a tenant that left while no process served it. That stores
	// a Lease for each tenant in Options.ReceiptNamespace, and needs the rights to get, list, watch,
	// create and delete Leases there. Remove may then be called more than once, and by another process than Add.
	SureRemove bool
	// Annotations names those of a Namespace whose change also causes a Resync, or has [AnyAnnotation].
	Annotations []string
	// Acquired is called each time this process takes a shard, before any call for that
	// shard's tenants. It must not block.
	Acquired func(shard int)
}

// Reason says why a tenant is removed.
type Reason = part.Reason

// The reasons.
const (
	// Deleted means that the namespace is gone. A failing Remove gets five tries.
	Deleted = part.Deleted
	// Deselected means that the namespace is no longer a tenant. A failing Remove
	// is retried until it succeeds.
	Deselected = part.Deselected
	// Moved means that another replica takes over: leave the cluster as it is.
	// Remove gets one try.
	Moved = part.Moved
	// Shutdown means that Run is ending: leave the cluster as it is. Remove gets one try.
	Shutdown = part.Shutdown
)

// Tenant is a namespace during one membership.
type Tenant struct {
	Name string
	// UID tells a namespace from an earlier one of its name. Like Labels, it is
	// empty with a static list alone.
	UID types.UID
	// Labels and Annotations are shared: do not change them. kubectl's last applied
	// configuration is left out.
	Labels, Annotations map[string]string
	// Terminating is set once the namespace's deletion has begun.
	Terminating bool
	// Epoch grows each time the tenant's shard changes hands. It is 0 without Coordination.
	Epoch uint64
	// Shard is the index of the tenant's shard.
	Shard int

	work part.Spawner
}

// Go runs fn for as long as the membership lasts. Its context ends before
// Remove, or when the Add that started it fails, and the tenant is not removed
// until it returns. After that end, Go starts nothing. If a subscriber's
// goroutine panics, its others are cancelled and Add is repeated.
//
// On a Tenant that no Manager made, as in a unit test, fn's context never ends.
func (t Tenant) Go(fn func(context.Context)) {
	if t.work == nil {
		go fn(context.Background())
		return
	}
	t.work.Go(fn)
}

// Yield lets the subscriber's call that is running for this tenant go on outside Workers. Call it
// when something outside is slow, so that the shard's other tenants need not wait. The caller
// must bound how many do so. The calls for this tenant still never overlap.
func (t Tenant) Yield() {
	if t.work != nil {
		t.work.Yield()
	}
}

func tenantOf(t part.Tenant) Tenant {
	return Tenant{Name: t.Name, UID: t.UID, Labels: t.Labels, Annotations: t.Annotations, Terminating: t.Terminating, Epoch: t.Epoch, Shard: t.Shard, work: t.Work}
}

// Subscribe adds a subscriber. While running, it is added to the present tenants
// too; those that are active stay so, and are degraded if it fails.
func (m *Manager) Subscribe(s Subscriber) error {
	switch {
	case s.Name == "":
		return errors.New("tenantry: a subscriber needs a Name")
	case s.Add == nil || s.Remove == nil:
		return fmt.Errorf("tenantry: subscriber %q needs both Add and Remove", s.Name)
	case s.Timeout < 0:
		return fmt.Errorf("tenantry: subscriber %q has a negative Timeout", s.Name)
	}
	p := &part.Part{
		Name: s.Name, Stage: part.Subscribe, After: slices.Clone(s.After), Timeout: s.Timeout, AlwaysStop: s.AlwaysRemove, Taken: s.Acquired,
		Annotations: slices.Clone(s.Annotations),
		Start:       func(ctx context.Context, t part.Tenant) error { return s.Add(ctx, tenantOf(t)) },
		Stop:        func(ctx context.Context, t part.Tenant, why Reason) error { return s.Remove(ctx, tenantOf(t), why) },
	}
	if s.Resync != nil {
		p.Resync = func(ctx context.Context, t part.Tenant) error { return s.Resync(ctx, tenantOf(t)) }
	}
	if s.BeforeCaches {
		p.Stage = part.Grant
	}
	if s.SureRemove {
		return m.receipts.Subscribe(*p, receipts.Terms{})
	}
	return m.parts.Add(p)
}

// AnyAnnotation stands for all of them in Subscriber.Annotations.
const AnyAnnotation = part.AnyAnnotation

// Unsubscribe ends a subscription, without waiting. Each of its tenants gets one try at Remove,
// with the reason Shutdown. It fails if another subscriber is After this one.
func (m *Manager) Unsubscribe(name string) error { return m.parts.Unsubscribe(name) }

// Resync asks for one subscriber's Resync of one tenant, as soon as its other calls and any
// back-off allow. It also lifts a Permanent failure. Requests that wait together are one, and
// one for a namespace or a subscriber that is not there does nothing.
func (m *Manager) Resync(namespace, subscriber string) {
	if p := m.parts.Find(subscriber); p != nil {
		m.table.Poke(namespace, p)
	}
}
