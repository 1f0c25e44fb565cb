package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/kube/pace"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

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
	switch {
	case r.in != nil && r.in.Situation == plan.Terminating: // a server that lags may say so of an earlier namespace of this name
		return errors.New("the server refuses new objects, since it takes the namespace to be terminating")
	case errors.Is(r.stopped, errPaused):
		problems = []plan.Problem{{Severity: plan.Lasting, Err: r.stopped}}
	case r.stopped != nil: // another process has the last word, which is no fault of the tenant's
		return nil
	case r.verdict.Hold.Count > 0:
		problems = append(problems, plan.Problem{Severity: plan.Lasting, Err: e.guard.describe(r.verdict.Hold, r.held)})
	}
	switch err := joinProblems(problems); {
	case err == nil, problems[0].Severity == plan.Failing:
		return err
	case problems[0].Severity == plan.Lasting:
		return tenantry.Degraded(tenantry.Permanent(err))
	default:
		return tenantry.Degraded(err)
	}
}

// Remove ends a membership. A leave does not wait for deletions that are held, nor for the release of what is kept.
func (e *Engine) Remove(ctx context.Context, t tenantry.Tenant, reason tenantry.Reason) (err error) {
	situation, left := map[tenantry.Reason]plan.Situation{tenantry.Deselected: plan.Left, tenantry.Deleted: plan.Gone}[reason]
	var r *run
	if left {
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
	// Only a deselected tenant is retried for ever. What another leaves behind falls to the sweep.
	if err == nil || reason == tenantry.Deleted {
		e.members.release(t.Name, r != nil && r.stopped == nil) // a leave that was stopped is judged with the others that are found later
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
	paused := pauseOf(t.Annotations)
	confirm := sync.OnceValue(func() error { return e.confirm(ctx, t.Name) })
	if situation == plan.Staying {
		e.pauses.note(t.Name, paused != nil)
	}
	return e.settle(ctx, job{&plan.Input{Situation: situation}, tenant, m, false, func() error {
		switch {
		case situation == plan.Gone:
			return nil
		case situation != plan.Left:
			return paused
		case e.host.Standing(t.Name).Selected:
			return errWanted
		}
		return confirm()
	}}, w)
}

// A job is one namespace to settle.
type job struct {
	in     *plan.Input
	tenant plan.Tenant
	*member
	unseen  bool         // it left while no process watched
	confirm func() error // fails if it is paused, or turns out to be a tenant after all
}

// prepare fills a job's input from the views and the record. It returns a problem for each kind that cannot be listed.
func (e *Engine) prepare(ctx context.Context, j *job) []plan.Problem {
	in, blind := j.in, e.Inventory.Gather(ctx, j.in, j.tenant, j.generation, e.record)
	r := e.record.Latest()
	in.Known, in.Replaced, in.Ages, in.NeverAdopted, in.Since, in.Now = j.recall(), j.replaced, r.Ages, r.NeverAdopted, j.since, e.now()
	if r.ApprovedAt.After(in.Since) {
		in.Since = r.ApprovedAt
	}
	in.Keep, in.Held = in.Keep || j.unseen && r.Keeping, e.guard.answer(in.Tenant).hold.Count > 0
	return blind
}

func (e *Engine) settle(ctx context.Context, j job, w *writer) (*run, error) {
	if err := e.record.await(ctx); err != nil {
		return nil, err
	}
	in := j.in
	blind, release, err := e.prepareWithRoom(ctx, &j, w)
	if err != nil {
		return nil, err
	}
	defer release()
	if e.record.waits() { // it is as good as ready once it has a shard, or has seen all that it must
		if len(blind) > 0 && e.host.Options().Coordination == nil {
			return nil, joinProblems(blind)
		}
		e.record.update(func() { e.record.ready = true })
		if err := e.record.change(ctx, nil); err != nil && !errors.Is(err, errStop) {
			return nil, err
		}
		blind = e.prepare(ctx, &j)
	}
	if err := e.record.forbids(false); err != nil {
		return &run{stopped: err}, nil
	}
	prunes := in.Situation == plan.Staying || j.unseen // another config may want what this one does not
	in.Contested = e.record.objection(prunes, in.Situation == plan.Left) != nil
	r, current := newRun(in, w), false // whether the record has shown our config to be the newest
	r.admit = func(ctx context.Context, ready []plan.Step, later int) (policy.Verdict, error) {
		v, err := e.guard.admit(ctx, in, j.unseen, ready, later, j.confirm)
		current = current || v.Granted > 0
		return v, err
	}
	w.allowed = func(ctx context.Context, step plan.Step) error {
		if !current { // a recent answer will do for a new tenant, whose objects undo nobody's work, and for a retry, which must stay cheap
			e.record.refresh(ctx, w.urgency != pace.Repairing)
			current = true
		}
		if err := e.record.forbids(prunes && step.Op != plan.Create && step.Op != plan.Update); err != nil {
			return err
		}
		return j.confirm()
	}
	if in.Joining = len(in.Have) == 0; in.Joining {
		w.urgency = pace.Joining
	}
	e.retry(ctx, r, w, &j.troubles)
	if v, unspent := r.verdict, len(r.credit); unspent > 0 && v.Approved+v.Counted > 0 {
		_ = e.record.change(ctx, func(d *draft) { d.Refund(in.Tenant, v, unspent) }) // if it fails, fewer deletes are allowed
	}
	for _, want := range r.Settled {
		e.Inventory.Kind(want.Key).Settle(in.Have[want.Key], want.Fingerprint)
	}
	j.remember(in)
	e.report(ctx, j.tenant, r.done)
	r.Problems = append(blind, r.Problems...)
	slices.SortStableFunc(r.Problems, func(a, b plan.Problem) int { return int(a.Severity) - int(b.Severity) })
	return r, nil
}

// prepareWithRoom bounds the bytes of the objects that are being worked on, each of which is in memory several times over.
// A call whose request is slow gives its room to others, as it does its worker.
func (e *Engine) prepareWithRoom(ctx context.Context, j *job, w *writer) (blind []plan.Problem, release func(), err error) {
	blind = e.prepare(ctx, j)
	var size int64
	for _, want := range j.in.Want {
		size = min(size+int64(want.Size), roomBytes/2)
	}
	if fits := e.room.TryAcquire(size); !fits {
		j.in.Want, j.in.Have, j.in.Known = nil, nil, nil // or every worker that waits would keep a tenant's objects
		if err := e.room.Acquire(ctx, size); err != nil {
			return nil, nil, err
		}
		blind = e.prepare(ctx, j)
	}
	release, yield := sync.OnceFunc(func() { e.room.Release(size) }), w.yield
	w.yield = func() { release(); yield() }
	return blind, release, nil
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
