package shard

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/part"
)

// fault is how a part misbehaves.
type fault string

const (
	fails       fault = "fails"
	forGood     fault = "fails permanently"
	timesOut    fault = "times out"
	blocks      fault = "ignores its timeout"
	panics      fault = "panics"
	crashes     fault = "has a goroutine that panics"
	lingers     fault = "has a goroutine that is slow to end"
	takesAWhile fault = "is slow"
)

type site struct {
	tenant, part string
	kind         callKind
}

// life is one membership, as its parts saw it.
type life struct {
	name     string
	uid      types.UID
	phase    Phase
	stopping bool
	parts    map[*part.Part]*record
}

// record is what happened to one part during one life.
type record struct {
	tried, wasReady bool
	attempt         *attempt
	labels          map[string]string
	busy            bool
	goroutines      int
	stops           int // that succeeded
	failedStops     int
	permanent       bool // the last failed Stop was
	reason          part.Reason
	releasing       bool
}

type attempt struct{ succeeded, crashed bool }

func (r *record) ready() bool { return r.attempt != nil && r.attempt.succeeded && !r.attempt.crashed }

// finished says whether the guarantees allow the part to be left as it is.
func (r *record) finished() bool {
	givenUp := r.failedStops > 0 && (r.releasing || r.reason == part.Deleted && (r.permanent || r.failedStops >= 5))
	return !r.busy && r.goroutines == 0 && (!r.tried || r.stops == 1 || givenUp)
}

// world plays every part of a Table, and notes each broken guarantee.
type world struct {
	table *Table
	base  []*part.Part // the parts that every membership has

	mu         sync.Mutex
	uids       map[string]types.UID // of the namespaces that exist
	faults     map[site]fault
	healed     chan struct{}
	lives      map[*member]*life
	retired    map[*part.Part]bool
	violations []string
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.violations = append(w.violations, fmt.Sprintf(format, args...))
	}
}

func (w *world) locked(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

// current looks into the table only to tell memberships apart, since nothing
// that a part is given differs between two of one namespace.
func (w *world) current(name string) (*life, Phase) {
	s := w.table.shardOf(name)
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := s.members[name]
	if m == nil {
		return nil, Removed
	}
	if w.lives[m] == nil {
		w.lives[m] = &life{name: name, phase: Discovered, parts: map[*part.Part]*record{}}
	}
	return w.lives[m], m.phase
}

// reachable is the design's table of transitions, closed over the steps that one visit can take.
var reachable = map[Phase][]Phase{
	Discovered:  {Registering, Deregistering},
	Registering: {Active, Failed, Deregistering},
	Failed:      {Active, Deregistering},
	Active:      {Deregistering},
}

func (w *world) changed(name string) {
	w.locked(func() {
		if l, phase := w.current(name); l != nil && phase != l.phase {
			w.require(slices.Contains(reachable[l.phase], phase), "%s went from %s to %s", name, l.phase, phase)
			l.phase = phase
		}
	})
}

// enter begins any call of p.
func (w *world) enter(p *part.Part, t part.Tenant) (*life, *record) {
	l, _ := w.current(t.Name)
	if l == nil {
		w.require(false, "%s was called for %s, which is removed", p.Name, t.Name)
		l = &life{parts: map[*part.Part]*record{}}
	}
	w.require(l.uid == "" || l.uid == t.UID, "%s changed its UID within a membership", t.Name)
	l.uid = t.UID
	w.checkEnded(t.Name, l)
	if l.parts[p] == nil {
		l.parts[p] = &record{}
	}
	r := l.parts[p]
	w.require(!r.busy, "calls of %s for %s overlap", p.Name, t.Name)
	return l, r
}

// checkEnded demands that nothing is left of a namespace's other memberships.
func (w *world) checkEnded(name string, current *life) {
	for m, l := range w.lives {
		if l.name != name || l == current {
			continue
		}
		for p, r := range l.parts {
			w.require(r.finished(), "%s (%s) was removed before %s had finished: %+v", name, l.uid, p.Name, *r)
		}
		delete(w.lives, m)
	}
}

func precedes(p, q *part.Part) bool { return p.Stage < q.Stage || slices.Contains(q.After, p.Name) }

func (w *world) checkStart(l *life, p *part.Part) {
	w.require(!l.stopping, "%s started for %s after a part had stopped", p.Name, l.name)
	for _, q := range w.base {
		r := l.parts[q]
		w.require(!precedes(q, p) || r != nil && r.wasReady, "%s started for %s before %s was ready", p.Name, l.name, q.Name)
		w.require(q.Resource == nil || r != nil, "%s started for %s before %s was reserved", p.Name, l.name, q.Name)
	}
}

func (w *world) checkStop(l *life, r *record, p *part.Part, reason part.Reason) {
	w.require(r.tried && r.stops == 0, "%s got a needless Stop for %s: %+v", p.Name, l.name, *r)
	if w.retired[p] {
		return
	}
	l.stopping = true
	w.require((reason == part.Deleted) == (w.uids[l.name] != l.uid), "%s got the wrong reason for %s: %s", p.Name, l.name, reason)
	for q, later := range l.parts {
		w.require(!precedes(p, q) || later.finished(), "%s stopped for %s before %s", p.Name, l.name, q.Name)
	}
}

// misbehave acts out a fault in a call.
func misbehave(ctx context.Context, f fault, healed <-chan struct{}) error {
	switch f {
	case fails:
		return errFault
	case forGood:
		return part.Permanent(errFault)
	case timesOut:
		<-ctx.Done()
		return ctx.Err()
	case blocks:
		<-healed
	case panics:
		panic(errFault)
	case takesAWhile:
		time.Sleep(700 * time.Millisecond)
	case crashes, lingers:
	}
	return nil
}

// call runs one call between its two checks, which hold the world's lock.
func (w *world) call(ctx context.Context, p *part.Part, t part.Tenant, kind callKind, before func(*life, *record, fault), after func(*record, error)) error {
	w.mu.Lock()
	l, r := w.enter(p, t)
	f, healed := w.faults[site{t.Name, p.Name, kind}], w.healed
	r.busy = true
	before(l, r, f)
	w.mu.Unlock()
	err := errFault // if it panics
	defer w.locked(func() {
		r.busy = false
		after(r, err)
	})
	err = misbehave(ctx, f, healed)
	return err
}

func (w *world) spawn(t part.Tenant, r *record, f fault) {
	a := r.attempt
	t.Work.Go(func(ctx context.Context) {
		w.locked(func() { r.goroutines++ })
		defer w.locked(func() { r.goroutines-- })
		if f == crashes && dispatch.Sleep(ctx, 450*time.Millisecond) {
			w.locked(func() { a.crashed = true })
			panic(errFault)
		}
		<-ctx.Done()
		if f == lingers {
			time.Sleep(3 * time.Second)
		} else {
			time.Sleep(150 * time.Millisecond) // longer than the first back-off
		}
	})
}

func (w *world) subscriber(name string, stage part.Stage, after ...string) *part.Part {
	p := &part.Part{Name: name, Stage: stage, After: after, Timeout: 2 * time.Second}
	p.Start = func(ctx context.Context, t part.Tenant) error {
		return w.call(ctx, p, t, callStart, func(l *life, r *record, f fault) {
			w.checkStart(l, p)
			w.require(!r.ready(), "%s was started again for %s, though it had not failed", name, t.Name)
			w.require(r.goroutines == 0, "%s was retried for %s beside the goroutines of its last attempt", name, t.Name)
			r.tried, r.attempt, r.labels = true, &attempt{}, t.Labels
			w.spawn(t, r, f)
		}, func(r *record, err error) {
			r.attempt.succeeded, r.wasReady = err == nil, r.wasReady || err == nil
		})
	}
	p.Resync = func(ctx context.Context, t part.Tenant) error {
		return w.call(ctx, p, t, callResync, func(l *life, r *record, _ fault) {
			w.require(r.wasReady && !l.stopping, "%s was resynced for %s while not running", name, t.Name)
			r.labels = t.Labels
		}, func(*record, error) {})
	}
	p.Stop = func(ctx context.Context, t part.Tenant, reason part.Reason) error {
		var of *life
		return w.call(ctx, p, t, callStop, func(l *life, r *record, _ fault) {
			w.checkStop(l, r, p, reason)
			of = l
		}, func(r *record, err error) {
			if err == nil {
				r.stops++
				return
			}
			r.failedStops++
			r.permanent, r.reason = part.IsPermanent(err), reason
			if w.uids[t.Name] != of.uid {
				r.reason = part.Deleted
			}
		})
	}
	return p
}

// resource becomes ready and closes after a delay, and fails first if told to.
type resource struct {
	w *world
	p *part.Part
}

func (w *world) resource(name string, stage part.Stage, after ...string) *part.Part {
	p := &part.Part{Name: name, Stage: stage, After: after}
	p.Resource = resource{w, p}
	return p
}

func (res resource) Reserve(t part.Tenant) {
	res.w.locked(func() {
		_, r := res.w.enter(res.p, t)
		res.w.require(!r.tried, "%s was reserved twice for %s", res.p.Name, t.Name)
		r.tried = true
	})
}

func (res resource) Open(t part.Tenant, link part.Link) {
	w := res.w
	w.mu.Lock()
	defer w.mu.Unlock()
	l, r := w.enter(res.p, t)
	w.checkStart(l, res.p)
	w.require(r.tried && r.attempt == nil, "%s was opened for %s twice, or without Reserve", res.p.Name, t.Name)
	r.attempt = &attempt{}
	faulty, healed := w.faults[site{t.Name, res.p.Name, callStart}] != "", w.healed
	w.table.shardOf(t.Name).group.Go(func() {
		if faulty {
			link.Report(part.Health{Err: errFault, Failures: 1})
			<-healed
		}
		time.Sleep(20 * time.Millisecond)
		w.locked(func() { r.attempt.succeeded, r.wasReady = true, true })
		link.Report(part.Health{Ready: true})
	})
}

func (res resource) Close(_ context.Context, t part.Tenant, reason part.Reason, done func()) {
	w := res.w
	w.mu.Lock()
	defer w.mu.Unlock()
	l, r := w.enter(res.p, t)
	w.checkStop(l, r, res.p, reason)
	r.busy = true
	w.table.shardOf(t.Name).group.Go(func() {
		time.Sleep(20 * time.Millisecond)
		w.locked(func() { r.busy, r.stops = false, r.stops+1 })
		done()
	})
}
