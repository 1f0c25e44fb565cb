package lease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// The values of the hand-over metric's label.
const (
	eventAcquired = "acquired"
	eventReleased = "released"
	eventLost     = "lost"
)

// lateGrace is how long cancelled calls get to return, if the Lease expired while the process was paused.
const lateGrace = time.Second

var (
	errReassigned = errors.New("the shard is another replica's share")
	errTaken      = errors.New("the Lease was deleted or is another's")
	errUnrenewed  = errors.New("the Lease could not be renewed in time")
)

// term is one attempt to own a shard: acquire, work, stop, release.
type term struct {
	coordinator *Coordinator
	index       int
	from        *coordinationv1.Lease // as it was seen to be free, expired or ours
	log         logr.Logger

	work     context.Context // ends when the work must stop
	end      context.CancelCauseFunc
	renewing context.Context // ends when the Lease is no longer kept
	lose     context.CancelCauseFunc
	watchdog *time.Timer

	acquired chan struct{}
	epoch    atomic.Uint64
	expiry   atomic.Pointer[time.Time] // the earliest that another replica could start
	taken    atomic.Bool
	done     atomic.Bool
}

func (c *Coordinator) newTerm(ctx context.Context, index int, from *coordinationv1.Lease) *term {
	t := &term{coordinator: c, index: index, from: from, log: c.log.WithValues("shard", index), acquired: make(chan struct{})}
	t.work, t.end = context.WithCancelCause(ctx)
	// The elector's own messages repeat ours, once per attempt.
	t.renewing, t.lose = context.WithCancelCause(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
	t.watchdog = time.AfterFunc(c.giveUpAfter(), func() { t.lose(errUnrenewed) })
	return t
}

func (t *term) finished() bool { return t.done.Load() }

// renewed counts from when the write was sent, since nobody can have seen it earlier.
func (t *term) renewed(version uint64, sent time.Time) {
	c := t.coordinator
	t.expiry.Store(new(sent.Add(c.duration)))
	left := time.Until(sent.Add(c.giveUpAfter()))
	t.watchdog.Reset(left)
	if left <= 0 {
		t.lose(errUnrenewed)
	}
	first := t.epoch.CompareAndSwap(0, version)
	if first {
		close(t.acquired)
	}
}

// check ends the term if the watch shows that its Lease has gone.
func (t *term) check(s observedLease) {
	epoch := t.epoch.Load()
	if s.Lease == nil || s.UID != t.from.UID || epoch != 0 && versionOf(s.Lease) > epoch && leaseform.Holder(s.Lease) != t.coordinator.identity {
		t.lose(errTaken)
	}
}

// run is given the coordinator's context, which ends at shutdown.
func (t *term) run(ctx context.Context) {
	c := t.coordinator
	defer t.done.Store(true) // the coordinator's next tick may then try again
	defer t.end(nil)
	defer t.watchdog.Stop()
	elected := make(chan struct{})
	go func() {
		defer close(elected)
		t.lose(t.elect())
	}()
	t.serve()
	stopped := t.stopWork()
	c.working[t.index].Store(nil)
	lost := context.Cause(t.renewing)
	t.lose(nil)
	<-elected
	// An elector's ReleaseOnCancel would do this before the work has stopped.
	released := stopped && t.release(ctx, lost == nil)
	switch {
	case !t.taken.Load():
	case lost == nil && released:
		c.config.Feeds.Metrics.HandOvers.WithLabelValues(eventReleased).Inc()
		t.log.Info("Released the shard")
	default:
		c.config.Feeds.Metrics.HandOvers.WithLabelValues(eventLost).Inc()
		t.log.Error(lost, "Gave up the shard without a hand-over")
	}
}

func (t *term) elect() error {
	c := t.coordinator
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &lock{term: t}, LeaseDuration: c.duration, RenewDeadline: c.giveUpAfter(), RetryPeriod: c.renewEvery(),
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return fmt.Errorf("cannot start the election: %w", err)
	}
	elector.Run(t.renewing)
	return errUnrenewed
}

// serve returns when the work must stop, or should not start.
func (t *term) serve() {
	c := t.coordinator
	defer context.AfterFunc(t.renewing, func() { t.end(context.Cause(t.renewing)) })()
	select {
	case <-t.work.Done():
		return
	case <-t.acquired:
	}
	if err := c.checkLayout(t.work, t.index, t.epoch.Load()); err != nil {
		t.log.V(1).Info("Backing off from the shard", "cause", err.Error())
		return
	}
	// A process that was paused must not start on a Lease from before the pause.
	if t.renewing.Err() != nil || !t.fresh() {
		return
	}
	t.log.Info("Acquired the shard", "epoch", t.epoch.Load())
	c.config.Feeds.Metrics.HandOvers.WithLabelValues(eventAcquired).Inc()
	c.working[t.index].Store(t)
	c.config.Take(t.index, t.epoch.Load())
	t.taken.Store(true)
	c.requestReconcile()
	<-t.work.Done()
}

// stopWork reports whether the shard's work ended in time. Work of an earlier
// term counts too, so it is asked for even if this one never started.
func (t *term) stopWork() bool {
	config := t.coordinator.config
	reason, deadline := part.Shutdown, time.Now().Add(config.DrainTime)
	if cause := context.Cause(t.work); errors.Is(cause, errReassigned) || t.renewing.Err() != nil {
		reason = part.Moved
	}
	patience, stop := context.WithDeadline(context.Background(), deadline)
	defer stop()
	if t.renewing.Err() == nil {
		select {
		case <-config.Table.Release(t.index, reason, deadline):
			return true
		case <-t.renewing.Done():
		case <-patience.Done():
		}
	}
	// Once the Lease is not being renewed, a successor may start when it expires.
	if expiry := t.expiry.Load(); t.renewing.Err() != nil && expiry != nil && expiry.Before(deadline) {
		deadline = *expiry
		defer time.AfterFunc(max(time.Until(deadline), lateGrace), stop).Stop()
	}
	select {
	case <-config.Table.Release(t.index, reason, deadline):
		return true
	case <-patience.Done():
	}
	var names []string
	for e := range config.Ledger.All() {
		if (e.Kind == leak.Calls || e.Kind == leak.Goroutines) && e.Tenant != "" && shard.Of(e.Tenant, config.Shards) == t.index {
			names = append(names, e.String())
		}
	}
	t.log.Error(nil, "Work overstays the hand-over, so the Lease is left to expire", "overstaying", names)
	return false
}
