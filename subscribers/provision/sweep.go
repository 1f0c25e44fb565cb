package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// sweepPause lets a burst of events share one pass.
	sweepPause   = 100 * time.Millisecond
	sweepWorkers = 8
)

// The sweeper plans for strays: namespaces that have objects of ours and are not tenants. They
// left while nobody owned their shard, their deletions were held, or an apply landed after the leave.
type sweeper struct {
	p     *provisioner
	woken chan struct{}
	found map[string]time.Time // the strays that a census has covered; used by run alone
}

func newSweeper(p *provisioner) *sweeper {
	return &sweeper{p: p, woken: make(chan struct{}, 1), found: map[string]time.Time{}}
}

func (s *sweeper) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *sweeper) run(ctx context.Context) {
	timer := time.NewTimer(rememberLeaves)
	defer timer.Stop()
	for unfinished := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		case <-timer.C:
		}
		if !dispatch.Sleep(ctx, sweepPause) {
			return
		}
		done, err := s.pass(ctx)
		if done && err == nil {
			unfinished = 0
			timer.Reset(rememberLeaves)
			continue
		}
		unfinished++
		timer.Reset(dispatch.Backoff(unfinished))
		if err != nil && ctx.Err() == nil && !errors.Is(err, plan.ErrStop) {
			s.p.log.Error(err, "Cannot finish sweeping the namespaces that left; retrying")
			// Events must not turn a lasting fault into a flood of requests.
			dispatch.Sleep(ctx, dispatch.Backoff(unfinished))
		}
	}
}

// pass sweeps every stray that it may, and reports whether it need not be repeated.
func (s *sweeper) pass(ctx context.Context) (done bool, err error) {
	p := s.p
	if p.record.await(ctx) != nil {
		return false, nil
	}
	generation := p.kinds.generation.Load()
	kinds, complete := p.kinds.complete(generation)
	if !complete || p.record.standing() != nil {
		return true, nil // whatever changes that wakes us
	}
	strays := s.strays(kinds)
	left := p.members.seenToLeave(strays)
	if err := s.survey(ctx, kinds, strays, left); err != nil {
		return false, err
	}

	var group errgroup.Group
	var postponed atomic.Bool
	group.SetLimit(sweepWorkers)
	for name := range strays {
		since, seen := left[name]
		if !seen {
			since = s.found[name]
		}
		group.Go(func() error {
			swept, err := s.sweep(&plan.Input{Tenant: name, Situation: plan.Left, Since: since}, !seen, generation)
			if !swept {
				postponed.Store(true)
			}
			return err
		})
	}
	err = group.Wait()
	keeping := p.record.latest().Keeping && !p.install.Keep
	return s.retire(ctx, kinds) && !postponed.Load() && !keeping, err
}

func (s *sweeper) strays(kinds []*kind) map[string]bool {
	counts, strays := map[string]int{}, map[string]bool{}
	for _, k := range kinds {
		k.view.countPending(counts)
	}
	for _, name := range slices.AppendSeq(s.p.gate.namespaces(), maps.Keys(counts)) {
		if standing := s.p.manager.Standing(name); standing.Owned && !standing.Selected {
			strays[name] = true
		}
	}
	return strays
}

// survey has the gate judge the strays that are new, and left unseen.
func (s *sweeper) survey(ctx context.Context, kinds []*kind, strays map[string]bool, left map[string]time.Time) error {
	p, r := s.p, s.p.record.latest()
	maps.DeleteFunc(s.found, func(name string, _ time.Time) bool { return !strays[name] })
	var found []string
	due := r.Keeping && len(strays) == 0
	for name := range strays {
		if left[name].IsZero() && s.found[name].IsZero() && !p.manager.Standing(name).Member {
			found = append(found, name)
			due = due || r.Unsure || r.Held[name].Count+r.Approved[name] == 0
		}
	}
	if due && !p.install.Keep {
		census, err := p.census(ctx, kinds, func(error) bool { return false })
		if err == nil {
			err = p.record.change(ctx, func(r *plan.Record) { p.gate.Survey(r, census) })
		}
		if err != nil {
			return err
		}
	}
	for _, name := range found {
		s.found[name] = time.Now()
	}
	return nil
}

// sweep settles one namespace, if it is still ours to clear. It reports whether that is over, for now.
func (s *sweeper) sweep(in *plan.Input, unseen bool, generation uint64) (swept bool, err error) {
	p, name := s.p, in.Tenant
	if in.Since.IsZero() || p.manager.Standing(name).Member {
		return false, nil // it is still leaving
	}
	ctx, release, owned := p.manager.Hold(name)
	if !owned {
		return false, nil
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	done, free := p.members.reserve(name)
	if !free {
		return false, nil
	}
	defer done()

	var confirmed bool
	in.Keep = unseen && p.record.latest().Keeping
	outcome, err := p.settle(ctx, in, generation, &writer{of: plan.Tenant{Name: name}, unseen: unseen, confirm: func(ctx context.Context) (err error) {
		if !confirmed {
			err = s.confirm(ctx, name)
			confirmed = err == nil
		}
		return err
	}}, &troubles{})
	problems := slices.DeleteFunc(outcome.Problems, func(problem plan.Problem) bool { return problem.Name == "" })
	failures := slices.DeleteFunc(slices.Clone(problems), func(problem plan.Problem) bool { return problem.Severity == plan.Waiting })
	if err = errors.Join(err, joinProblems(failures)); err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	swept = outcome.Err == nil && (len(problems) == 0 || outcome.Hold.Count > 0)
	if swept && confirmed && outcome.Hold.Count == 0 {
		p.log.Info("swept a namespace that is no longer a tenant", "namespace", name)
	}
	return swept, nil
}

// confirm asks the server whether the namespace has left, since the watch may lag.
func (s *sweeper) confirm(ctx context.Context, name string) error {
	if s.p.manager.Options().Selector == "" {
		return nil
	}
	namespace, err := s.p.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("cannot read the Namespace: %w", err)
	case s.p.manager.Selects(name, namespace.Labels):
		return errWanted
	}
	return nil
}

// retire takes the kinds that have no objects left in any shard out of the record. It reports
// whether none that could be is left.
func (s *sweeper) retire(ctx context.Context, kinds []*kind) (done bool) {
	done = true
	for _, k := range kinds {
		if !k.retired {
			continue
		}
		counts := map[string]int{}
		k.view.countPending(counts)
		if len(counts) > 0 || k.count(ctx, counts) != nil || len(counts) > 0 {
			done = false
			continue
		}
		k.emptied.Store(true)
		s.p.record.refresh(ctx, false)
	}
	return done
}
