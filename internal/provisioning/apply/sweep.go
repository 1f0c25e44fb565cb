package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// The sweep plans for strays: namespaces that have objects of ours and are not tenants. They left
// while nobody owned their shard, their deletions were held, or an apply landed after the leave.
const (
	sweepPause   = 100 * time.Millisecond // lets a burst of events share one pass
	sweepWorkers = 8
	sweepTimeout = 30 * time.Second // for one namespace
)

func (e *Engine) sweepOnDemand(ctx context.Context) {
	for pause, unfinished := rememberLeaves, 0; ; {
		select {
		case <-ctx.Done():
		case <-e.members.woken:
		case <-time.After(pause):
		}
		if !dispatch.Sleep(ctx, sweepPause) {
			return
		}
		done, err := e.sweep(ctx)
		unfinished++
		if pause = dispatch.Backoff(unfinished); done && err == nil {
			pause, unfinished = rememberLeaves, 0
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, errStop) {
			e.log.Error(err, "Cannot finish sweeping the namespaces that left; retrying")
			dispatch.Sleep(ctx, pause) // events must not turn a lasting fault into a flood of requests
			pause = 0
		}
	}
}

// sweep settles every stray that it may, and reports whether it need not be repeated.
func (e *Engine) sweep(ctx context.Context) (done bool, err error) {
	if e.record.await(ctx) != nil {
		return false, nil
	}
	kinds, generation := e.Inventory.States()
	if !policy.Sweepable(kinds) || e.record.forbids(true) != nil {
		return true, nil // whatever changes that wakes us
	}
	strays := map[string]bool{}
	for _, name := range slices.AppendSeq(e.guard.namespaces(), maps.Keys(e.Inventory.Pending())) {
		if standing := e.host.Standing(name); standing.Owned && !standing.Selected {
			strays[name] = true
		}
	}
	left := e.members.seenToLeave(strays)
	if err := e.survey(ctx, strays, left); err != nil {
		return false, err
	}
	var group errgroup.Group
	var postponed atomic.Bool
	group.SetLimit(sweepWorkers)
	for name := range strays {
		since, seen := left[name]
		if !seen {
			since = e.found[name]
		}
		group.Go(func() error {
			swept, err := e.sweepOne(name, &member{generation: generation, since: since}, !seen)
			postponed.CompareAndSwap(false, !swept)
			return err
		})
	}
	err = group.Wait()
	marked, waiting := e.Inventory.Retire(ctx)
	if marked {
		e.record.refresh(ctx, false)
	}
	return !waiting && !postponed.Load() && (!e.record.Latest().Keeping || e.record.install.Keep), err
}

// survey has the guard judge the strays that are new, and left unseen.
func (e *Engine) survey(ctx context.Context, strays map[string]bool, left map[string]time.Time) error {
	maps.DeleteFunc(e.found, func(name string, _ time.Time) bool { return !strays[name] })
	found := slices.DeleteFunc(slices.Collect(maps.Keys(strays)), func(name string) bool {
		return !left[name].IsZero() || !e.found[name].IsZero() || e.host.Standing(name).Member
	})
	if e.record.Latest().CountsAgain(found, len(strays)) {
		counts, _, err := e.Inventory.Count(ctx, func(error) bool { return false })
		if err == nil {
			err = e.record.change(ctx, func(d *draft) { d.survey(counts, false) })
		}
		if err != nil {
			return err
		}
	}
	for _, name := range found {
		e.found[name] = e.now()
	}
	return nil
}

// sweepOne settles one namespace, if it is still ours to clear. It reports whether that is over, for now.
func (e *Engine) sweepOne(name string, m *member, unseen bool) (swept bool, err error) {
	if m.since.IsZero() || e.host.Standing(name).Member {
		return false, nil // it is still leaving
	}
	ctx, release, owned := e.host.Hold(name)
	if !owned {
		return false, nil
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	done := e.members.reserve(name)
	if done == nil {
		return false, nil
	}
	defer done()

	confirm := sync.OnceValue(func() error { return e.confirm(ctx, name) })
	r, err := e.settle(ctx, job{&plan.Input{Situation: plan.Left}, plan.Tenant{Name: name}, m, unseen, confirm}, e.writer(name))
	if err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	problems := slices.DeleteFunc(r.Problems, func(problem plan.Problem) bool { return problem.Name == "" })
	if err := joinProblems(slices.DeleteFunc(slices.Clone(problems), func(problem plan.Problem) bool { return problem.Severity == plan.Waiting })); err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	held := r.verdict.Hold.Count > 0
	if swept = r.stopped == nil && (len(problems) == 0 || held); swept && !held && len(r.done) > 0 {
		e.log.Info("swept a namespace that is no longer a tenant", "namespace", name)
	}
	return swept, nil
}

// confirm asks the server whether the namespace has left and is not paused, since the watch may lag.
func (e *Engine) confirm(ctx context.Context, name string) error {
	if e.host.Options().Selector == "" {
		return nil
	}
	switch namespace, err := e.core.Namespaces().Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("cannot read the Namespace: %w", err)
	case e.host.Selects(name, namespace.Labels):
		return errWanted
	default:
		err := pauseOf(namespace.Annotations)
		e.pauses.note(name, err != nil)
		return err
	}
	return nil
}
