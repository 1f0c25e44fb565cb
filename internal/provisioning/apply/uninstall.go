package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// Uninstall takes our marks off every object, or undoes all that we did. If no problem is left, it deletes the record and returns its name.
func (s *Snapshot) Uninstall(ctx context.Context, deleteObjects bool) (results []Result, record string, err error) {
	e := s.engine
	if s.Unread != nil && len(e.record.install.Templates) > 0 && !errors.Is(s.Unread, policy.ErrNotARecord) {
		return nil, "", s.Unread
	}
	if err := s.checkStopped(ctx); err != nil {
		return nil, "", err
	}
	for _, k := range e.Inventory.Kinds() { // the views lack what was released
		if state := k.State(0); state.Err == nil && !state.Patch {
			kept, err := feed.Collect(ctx, e.server, feed.Query{Resource: k.Resource(), Labels: manifest.KeptLabel + "=" + e.install}, k.Observe)
			if k.Add(kept); err != nil {
				return nil, "", err
			}
		}
	}
	var group errgroup.Group
	group.SetLimit(sweepWorkers)
	names := s.namespaces(e.Inventory.Tally(func(*plan.Live) bool { return true }))
	results = make([]Result, len(names))
	for i, name := range names {
		j, _ := s.job(ctx, name) // a kind that the server does not know has no objects
		j.in.Situation, j.in.Keep, j.in.NeverAdopted = plan.Uninstalled, !deleteObjects, s.stored.NeverAdopted
		r := newRun(j.in, e.writer(name))
		r.admit = func(_ context.Context, ready []plan.Step, _ int) (policy.Verdict, error) {
			return policy.Verdict{Granted: len(ready)}, nil // the command is their approval
		}
		group.Go(func() error {
			if r.stopped = s.paused[name]; r.stopped == nil {
				r.settle(ctx)
			} else {
				r.Problems = []plan.Problem{{Key: plan.Key{Kind: manifest.Namespace, Name: name}, Err: r.stopped}}
			}
			results[i] = Result{In: j.in, Steps: r.done, Problems: r.Problems}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil || !s.recorded || slices.ContainsFunc(results, func(r Result) bool { return len(r.Problems) > 0 }) {
		return results, "", err
	}
	if err := e.record.Delete(ctx); err != nil {
		return results, "", err
	}
	return results, e.record.String(), nil
}

// checkStopped poses as a rival, to which any process that runs answers in the record.
func (s *Snapshot) checkStopped(ctx context.Context) error {
	if s.stored.Generation == 0 {
		return nil
	}
	keeper := s.engine.record.Keeper
	err := keeper.Change(ctx, func(_ context.Context, r *policy.Record) error {
		r.RivalAt = time.Now().UTC()
		return nil
	})
	if err == nil {
		err = keeper.Refusal
	}
	for began := time.Now(); err == nil && time.Since(began) < pollEvery+2*pollWhileHeld && dispatch.Sleep(ctx, pollWhileHeld/2); {
		var r *policy.Record
		if _, r, err = keeper.Read(ctx); err == nil && (r.Beat != keeper.Latest().Beat || !maps.Equal(r.Processes, keeper.Latest().Processes)) {
			return fmt.Errorf("a process named %s still runs, and would put everything back; stop it first", s.engine.install)
		}
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return fmt.Errorf("cannot find out from ConfigMap %s whether a process still runs: %w", keeper, err)
	}
	return nil
}
