package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/provisioning/inventory"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
	"github.com/tenantry/tenantry/internal/provisioning/record"
)

// recently bounds the age of a read that will do for a new tenant, and the wait for a read.
const recently = time.Second

// A registrar keeps this process's config and kinds on record. Callers take turns, and each
// turn stores all the changes that wait, so that many tenants share one read and one write.
type registrar struct {
	*record.Keeper
	host      Host
	install   *plan.Install
	inventory *inventory.Inventory
	members   *members
	log       logr.Logger
	now       func() time.Time
	count     func(ctx context.Context, bearable func(error) bool) (map[string]int, bool, error)
	outsiders func(context.Context) (map[string]bool, error) // the namespaces that exist and do not match; nil if they may not be read
	settled   chan struct{}                                  // closed once tenants need wait no longer

	turn   chan struct{} // guards the keeper, and the three below
	guard  policy.Guard
	claim  policy.Claim
	chosen string // the selector that the guard was made from

	mu      sync.Mutex // guards all below
	asks    []*ask
	readAt  time.Time
	stand   policy.Claim // as of the last change
	ready   bool
	refused string
	judged  string // the selector that the record has been judged for
	err     error  // why tenants may not go on yet
}

// An ask is a change that waits for a turn. edit may be nil, and may be called several times.
type ask struct {
	edit func(*draft)
	done bool
	err  error
}

// A draft is the record in the middle of a change.
type draft struct {
	*policy.Record
	guard     policy.Guard
	now       time.Time
	selected  func(namespace string) bool
	outsiders func() (map[string]bool, error)
}

// excuse notes the leavers that are back, and if it matters, those that the server shows to be back or deleted. Those that cannot be looked up count.
func (d *draft) excuse(c policy.Census, lookUp bool) policy.Census {
	c.Excused = map[string]bool{}
	leavers := d.Leavers(c)
	for _, ns := range leavers {
		c.Excused[ns] = d.selected(ns)
	}
	if lookUp && !d.guard.Force && d.Massive(c, false) {
		outsiders, _ := d.outsiders()
		for _, ns := range leavers {
			c.Excused[ns] = c.Excused[ns] || outsiders != nil && !outsiders[ns]
		}
	}
	return c
}

func (d *draft) survey(counts map[string]int, partial bool) {
	strays := maps.Clone(counts)
	maps.DeleteFunc(strays, func(ns string, _ int) bool { return d.selected(ns) })
	d.guard.Survey(d.Record, d.excuse(policy.Census{Tenants: len(counts) - len(strays), Strays: strays, Partial: partial}, true), d.now)
}

// await returns nil once this config is on record, or the server has refused to store it.
func (r *registrar) await(ctx context.Context) error {
	select {
	case <-r.settled:
	case <-ctx.Done():
		return fmt.Errorf("ConfigMap %s has not been read: %w", r, context.Cause(ctx))
	}
	selector := r.host.Options().Selector
	r.mu.Lock()
	err, judged := r.err, r.judged == selector
	r.mu.Unlock()
	if err != nil || judged {
		return err
	}
	// The tenants that a new selector sends away are judged before any that it brings is provisioned.
	if err := r.install.Check(selector); err != nil {
		return fmt.Errorf("the new selector does not go with the objects: %w", err)
	}
	if err := r.change(ctx, nil); !errors.Is(err, errStop) {
		return err
	}
	return nil
}

var (
	errSuperseded = fmt.Errorf("a process of this name with a newer config serves the tenants, so %w", errStop)
	errContested  = fmt.Errorf("a process of this name runs with another config, so %w", errStop)
)

// forbids is objection for a write that is no leave's.
func (r *registrar) forbids(prunes bool) error { return r.objection(prunes, false) }

// objection returns an error while another process writes in our place. While one has another config,
// so it does for a prune, and for a leave that may be due to our own choice of tenants.
func (r *registrar) objection(prunes, leaves bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stand.Superseded {
		return errSuperseded
	} else if prunes && r.stand.Contested || r.stand.Reselects && leaves {
		return errContested
	}
	return nil
}

// waits reports whether this process leaves the tenants to another only because it is not ready.
func (r *registrar) waits() (waits bool) {
	r.update(func() { waits = r.stand.Superseded && !r.stand.Ready })
	return waits
}

// refresh reads the record, unless a recent read will do. Only deletes wait for a record that is slow.
func (r *registrar) refresh(ctx context.Context, recentWillDo bool) {
	r.mu.Lock()
	age := r.now().Sub(r.readAt)
	r.mu.Unlock()
	if !recentWillDo || age >= recently {
		ctx, cancel := context.WithTimeout(ctx, recently)
		defer cancel()
		_ = r.change(ctx, nil) // the keeper reports a failure
	}
}

// change returns nil once edit has been applied to the record as it is now, and that is stored.
func (r *registrar) change(ctx context.Context, edit func(*draft)) error {
	a := &ask{edit: edit}
	r.update(func() { r.asks = append(r.asks, a) })
	defer r.update(func() { r.asks = slices.DeleteFunc(r.asks, func(other *ask) bool { return other == a }) })
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if !a.done {
		var asks []*ask
		r.update(func() { asks = slices.DeleteFunc(slices.Clone(r.asks), func(other *ask) bool { return other.done }) })
		err := r.sync(ctx, asks)
		for _, other := range asks { // if only this caller's time is up, the others take their own turn
			other.done, other.err = other == a || err == nil || ctx.Err() == nil, errors.Join(err, r.forbids(false))
		}
	}
	return a.err
}

func (r *registrar) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// catchUp brings the guard and the claim up to date with the process.
func (r *registrar) catchUp() {
	if o := r.host.Options(); o.Selector != r.chosen { // another selector is another config
		r.guard, r.chosen = policy.NewGuard(r.install, o.Selector, o.Namespaces, r.guard.Config.MaxDeletes, r.guard.Force), o.Selector
		r.claim = policy.Claim{ID: r.claim.ID, Sharded: r.claim.Sharded}
	}
	r.update(func() {
		r.ready = r.ready || lifecycle.Closed(r.host.Ready())
		r.claim.Ready, r.claim.Refused = r.ready || r.claim.Ready, r.refused
	})
}

func (r *registrar) sync(ctx context.Context, asks []*ask) error {
	r.catchUp()
	var claim policy.Claim
	var finished []policy.Kind
	began, before, outsiders := r.now(), r.Latest(), sync.OnceValues(func() (map[string]bool, error) { return r.outsiders(ctx) })
	err := r.Change(ctx, func(ctx context.Context, next *policy.Record) error {
		d := &draft{next, r.guard, r.now(), func(ns string) bool { return r.host.Standing(ns).Selected }, outsiders}
		if r.Pretend {
			clear(next.Processes) // a preview shows where the run ends up
		}
		counts := r.guard.CountsFirst(next)
		if claim, finished = r.claim.Next(next, r.guard.Config, d.now), nil; claim.Superseded {
			return nil
		}
		if !claim.Contested || claim.Installs {
			r.guard.Enlist(next)
			r.inventory.Follow(next)
		}
		if counts && claim.Installs {
			objects, partial, err := r.count(ctx, func(err error) bool { return record.IsRefusal(err) || r.Failures+1 >= record.Patience })
			if err != nil {
				return err
			}
			d.survey(objects, partial)
		}
		states, _ := r.inventory.States()
		finished = next.List(states, claim.Contested)
		for _, a := range asks {
			if a.edit != nil {
				a.edit(d)
			}
		}
		return nil
	})
	if err == nil {
		r.publish(claim, began, before.Edition() != r.Latest().Edition(), finished)
	}
	if err == nil || r.Failures >= record.Patience {
		r.update(func() {
			if r.readAt.IsZero() || err == nil {
				r.err = err
			}
		})
		if !lifecycle.Closed(r.settled) {
			close(r.settled)
		}
	}
	return err
}

func (r *registrar) publish(claim policy.Claim, readAt time.Time, news bool, finished []policy.Kind) {
	if !r.Latest().Volatile {
		r.claim = claim
	}
	var was policy.Claim
	r.update(func() {
		was, news = r.stand, news && !r.readAt.IsZero()
		r.readAt, r.stand, r.judged = readAt, claim, r.chosen
	})
	r.host.Silence(claim.Superseded)
	turned := claim.Superseded != was.Superseded || claim.Contested != was.Contested
	switch {
	case !turned:
	case claim.Superseded && !claim.Ready:
		r.log.Info("Leaving the tenants to a process of this name with another config, until this one is ready")
	case claim.Superseded:
		r.log.Info("No longer provisioning, since a process of this name with a newer config runs")
	case claim.Contested:
		r.log.Info("Not pruning or recreating while a process of this name runs with another config")
	default:
		r.log.Info("Provisioning in full again, since no process with another config runs")
	}
	for _, k := range finished {
		r.inventory.Drop(k)
		r.log.Info("No longer following a kind that left the config", "kind", k.GVK.Kind)
	}
	if news || turned || len(finished) > 0 {
		r.members.recheckAll()
	}
}
