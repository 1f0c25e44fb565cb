// Package apply carries plans out. It has the settling loop, the one writer, and a limit on the
// requests in flight for each kind. A preview and an uninstall use the same parts.
package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/pace"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/inventory"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/provisioning/record"
)

const (
	// The record is polled, since watching it would take another right. That finds an
	// approval, a newer config, and a record that was deleted.
	pollEvery       = 5 * time.Second
	pollWhileHeld   = time.Second
	pollIfNotNeeded = 10 * time.Minute

	// The requests that are spent on troubles which turn out to last, over all tenants. A retry
	// that succeeds is free, so recovery is as quick as the lifecycle's own retries.
	retryRate  = 25
	retryBurst = 50
)

var errWanted = fmt.Errorf("the namespace is a tenant again, so %w", errStop)

// A Host is the manager that says who the tenants are.
type Host interface {
	Options() tenantry.Options
	Standing(namespace string) tenantry.Standing
	Selects(namespace string, labels map[string]string) bool
	Hold(namespace string) (ctx context.Context, done func(), ok bool)
	Tenants() int             // of all replicas
	Recheck(namespace string) // asks for a call of Ensure
	Silence(superseded bool)
}

// Config sets up an Engine.
type Config struct {
	Install    *plan.Install
	Host       Host
	Server     inventory.Server
	REST       *rest.Config
	Namespace  string // of the record
	MaxDeletes int
	Force      bool
	Now        func() time.Time
}

// An Engine provisions for one install. The lifecycle calls it for tenants, and its sweep clears namespaces that are not.
type Engine struct {
	Inventory *inventory.Inventory
	Retries   *rate.Limiter

	*connection
	host    Host
	record  *registrar
	gate    *gate
	members *members
	yielded *semaphore.Weighted
	flushed sync.Once
	found   map[string]time.Time // the strays that a census has covered; used by the sweep alone
}

// New does no I/O.
func New(c Config) (*Engine, error) {
	objects, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(c.REST))
	core, coreErr := typedcorev1.NewForConfig(c.REST)
	if err := errors.Join(err, coreErr); err != nil {
		return nil, err
	}
	o := c.Host.Options()
	log := o.Logger.WithName("provision")
	all := &members{
		host: c.Host, now: c.Now, woken: make(chan struct{}, 1),
		byName: map[string]*member{}, sweeping: map[string]chan struct{}{}, left: map[string]time.Time{}, takenAt: map[int]uint64{},
	}
	inv := inventory.New(inventory.Config{
		Install: c.Install, Server: c.Server, Log: log, Changed: all.noticed, ChangedAll: all.recheckAll,
		Owns: func(namespace string) bool { return c.Host.Standing(namespace).Owned },
	})
	r := &registrar{
		Keeper: record.New(core, c.Namespace, o.Name, log), host: c.Host, install: c.Install, inventory: inv, members: all, log: log, now: c.Now,
		count: inv.Count, existing: func(ctx context.Context) (map[string]bool, error) { return existing(ctx, c) },
		settled: make(chan struct{}), turn: make(chan struct{}, 1), gate: policy.NewGate(c.Install, o.Selector, o.Namespaces, c.MaxDeletes, c.Force), chosen: o.Selector,
	}
	r.Optional = len(c.Install.Templates) == 0
	return &Engine{
		Inventory: inv, Retries: rate.NewLimiter(retryRate, retryBurst),
		connection: &connection{install: o.Name, objects: objects, core: core, server: c.Server, inventory: inv, log: log, now: c.Now, pacer: pace.New[target, plan.Fingerprint]()},
		host:       c.Host, record: r, gate: &gate{record: r, held: map[string]answer{}}, members: all, yielded: semaphore.NewWeighted(maxYielded), found: map[string]time.Time{},
	}, nil
}

// namespaces returns nothing with a static list alone, which has no right to read them.
func namespaces(ctx context.Context, c Config) ([]*metav1.PartialObjectMetadata, error) {
	if c.Host.Options().Selector == "" {
		return nil, nil
	}
	return feed.Collect(ctx, c.Server, feed.Query{Resource: client.Namespaces, Form: feed.Metadata}, func(o *wire.Object) (*metav1.PartialObjectMetadata, error) {
		var ns metav1.PartialObjectMetadata
		return &ns, wire.Unmarshal(o.Format, o.Raw, &ns)
	})
}

func existing(ctx context.Context, c Config) (map[string]bool, error) {
	all, err := namespaces(ctx, c)
	if err != nil || all == nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, ns := range all {
		names[ns.Name] = ns.DeletionTimestamp == nil
	}
	return names, nil
}

// Run follows the kinds and the record, and sweeps, until ctx ends.
func (e *Engine) Run(ctx context.Context, feeds *feed.Env) {
	var workers sync.WaitGroup
	defer workers.Wait()
	e.Inventory.Start(ctx, feeds, &workers)
	workers.Go(func() { e.sweepOnDemand(ctx) })
	for failures := 0; ctx.Err() == nil; {
		if failures++; e.record.change(ctx, nil) != nil && e.record.standing() == nil {
			dispatch.Sleep(ctx, dispatch.Backoff(failures))
			continue
		}
		pause := pollEvery
		if failures = 0; len(e.Inventory.Kinds()) == 0 && e.record.Latest().Volatile {
			pause = pollIfNotNeeded
		}
		for pause > 0 && dispatch.Sleep(ctx, pollWhileHeld) && !e.gate.review() {
			pause -= pollWhileHeld
		}
	}
}

// Held is the number of deletions that are held in this process's shards.
func (e *Engine) Held() int { return e.gate.total() }

// Took notes that the views lack a shard's objects until they are loaded again.
func (e *Engine) Took(shard int) {
	generation := e.Inventory.Reload()
	e.members.locked(func() {
		e.members.takenAt[shard] = generation
		maps.DeleteFunc(e.members.byName, func(_ string, m *member) bool { return m.shard == shard })
	})
}

// Ensure is both Add and Resync. It sends no request if the views show that all is well.
func (e *Engine) Ensure(ctx context.Context, t tenantry.Tenant) error {
	situation := plan.Staying
	if t.Terminating {
		situation = plan.Terminating
	}
	r, err := e.call(ctx, t, situation)
	if err != nil || t.Terminating {
		return err
	}
	problems := r.Problems
	if r.stopped != nil {
		problems = []plan.Problem{{Severity: plan.Standing, Err: r.stopped}}
	} else if r.verdict.Hold.Count > 0 {
		problems = append(problems, plan.Problem{Severity: plan.Standing, Err: e.gate.describe(r.verdict.Hold, r.held)})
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

// Remove ends a membership. A leave does not wait for deletions that are held, nor for the release of what is kept.
func (e *Engine) Remove(ctx context.Context, t tenantry.Tenant, reason tenantry.Reason) (err error) {
	situation, left := map[tenantry.Reason]plan.Situation{tenantry.Deselected: plan.Left, tenantry.Deleted: plan.Gone}[reason]
	if left {
		var r *run
		if r, err = e.call(ctx, t, situation); err == nil && r.stopped == nil && r.verdict.Hold.Count == 0 {
			err = joinProblems(slices.DeleteFunc(r.Problems, func(problem plan.Problem) bool {
				k := e.Inventory.Kind(problem.Key)
				return k == nil || !k.State(0).Blocks(problem)
			}))
		}
		if e.record.install.Keep || situation == plan.Left && e.host.Standing(t.Name).Selected {
			err = nil
		}
	} else {
		for _, k := range e.Inventory.Kinds() {
			k.ForgetTenant(t.Name)
		}
	}
	if reason == tenantry.Shutdown && len(e.Inventory.Kinds()) > 0 {
		e.flushed.Do(func() { e.record.refresh(ctx, false) }) // restores a record that was deleted just now
	}
	// Only a deselected tenant is retried for ever. What another leaves behind falls to the sweep.
	if err == nil || reason == tenantry.Deleted {
		e.members.release(t.Name, left && e.record.standing() == nil) // what left under a newer config was not ours to see
	}
	return err
}

// call settles a namespace for the lifecycle, and gives its worker to other tenants if a request is slow.
func (e *Engine) call(ctx context.Context, t tenantry.Tenant, situation plan.Situation) (*run, error) {
	m, err := e.members.join(ctx, t, situation == plan.Left || situation == plan.Gone)
	if err != nil {
		return nil, err
	}
	var once sync.Once
	var yielded bool
	w := e.writer(t.Name)
	w.yield = func() {
		once.Do(func() {
			if yielded = e.yielded.TryAcquire(1); yielded {
				t.Yield()
			}
		})
	}
	defer func() {
		if once.Do(func() {}); yielded { // after this, no timer yields
			e.yielded.Release(1)
		}
	}()
	tenant := plan.Tenant{Name: t.Name, UID: t.UID, Labels: t.Labels, Annotations: t.Annotations}
	return e.settle(ctx, job{&plan.Input{Situation: situation}, tenant, m, false, func(context.Context) error {
		if situation == plan.Left && e.host.Standing(t.Name).Selected {
			return errWanted
		}
		return nil
	}}, w)
}

// A job is one namespace to settle.
type job struct {
	in     *plan.Input
	tenant plan.Tenant
	*member
	unseen  bool                        // it left while no process watched
	confirm func(context.Context) error // fails if it turns out to be a tenant after all
}

// prepare fills a job's input from the views and the record. It returns a problem for each kind that cannot be listed.
func (e *Engine) prepare(ctx context.Context, j *job) []plan.Problem {
	in, blind := j.in, e.Inventory.Gather(ctx, j.in, j.tenant, j.generation, e.record)
	r := e.record.Latest()
	in.Known, in.Replaced, in.Ages, in.NeverAdopted, in.Since, in.Now = j.known, j.replaced, r.Ages, r.NeverAdopted, j.since, e.now()
	if r.ApprovedAt.After(in.Since) {
		in.Since = r.ApprovedAt
	}
	in.Keep, in.Held = in.Keep || j.unseen && r.Keeping, e.gate.answer(in.Tenant).hold.Count > 0
	return blind
}

func (e *Engine) settle(ctx context.Context, j job, w *writer) (*run, error) {
	if err := e.record.await(ctx); err != nil {
		return nil, err
	} else if err := e.record.standing(); err != nil {
		return &run{stopped: err}, nil
	}
	in, blind := j.in, e.prepare(ctx, &j)
	r, current := newRun(in, w), false // whether the record has shown our config to be the newest
	r.admit = func(ctx context.Context, ready []plan.Step, later int) (policy.Verdict, error) {
		v, err := e.gate.admit(ctx, in, j.unseen, ready, later, j.confirm)
		current = current || v.Granted > 0
		return v, err
	}
	w.allowed = func(ctx context.Context) error {
		if !current { // a recent answer will do for a new tenant, whose objects undo nobody's work, and for a retry, which must stay cheap
			e.record.refresh(ctx, w.urgency != pace.Repairing)
			current = true
		}
		if err := e.record.standing(); err != nil {
			return err
		}
		return j.confirm(ctx)
	}
	if in.Joining = len(in.Have) == 0; in.Joining {
		w.urgency = pace.Joining
	}
	e.retry(ctx, r, w, &j.troubles)
	if v, unspent := r.verdict, len(r.credit); unspent > 0 && v.Approved+v.Counted > 0 {
		_ = e.record.change(ctx, func(d *draft) { d.Refund(in.Tenant, v, unspent) }) // if it fails, fewer deletes are allowed
	}
	for _, want := range r.Settled {
		e.Inventory.Kind(want.Key).Learn(in.Have[want.Key].Settled(want.Fingerprint))
	}
	j.remember(in)
	r.Problems = append(blind, r.Problems...)
	slices.SortStableFunc(r.Problems, func(a, b plan.Problem) int { return int(a.Severity) - int(b.Severity) })
	return r, nil
}

// retry settles with one trouble tried again, at most. Only if that one has ended are the others.
func (e *Engine) retry(ctx context.Context, r *run, w *writer, troubles *policy.Troubles) {
	probing := troubles.Probe(r.in, e.Retries.TokensAt(e.now()) > 0)
	if probing {
		w.urgency = pace.Retrying
	}
	r.settle(ctx)
	if troubles.Note(r.in, r.Problems, e.now()) {
		e.Retries.ReserveN(e.now(), min(w.sent, retryBurst))
	} else if probing && r.stopped == nil && troubles.Rest(r.in) {
		w.urgency = pace.Joining // or one kind that still hangs would take the others' time
		r.settle(ctx)
		troubles.Note(r.in, r.Problems, e.now())
	}
}

// remember keeps what the next call must know, and the cluster may by then no longer show.
func (m *member) remember(in *plan.Input) {
	for key, live := range in.Have {
		if memory, ours := in.Memory(live); ours && m.known != nil {
			m.known[key] = memory
		} else {
			delete(m.known, key)
		}
	}
	maps.DeleteFunc(in.Replaced, func(key plan.Key, _ *plan.Live) bool {
		return in.Wanted(key) == nil || in.Have[key] != nil && !in.Have[key].Deleting()
	})
	if m.replaced = in.Replaced; len(m.replaced) == 0 {
		m.replaced = nil
	}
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
