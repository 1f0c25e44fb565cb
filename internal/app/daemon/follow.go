package daemon

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/app/config"
)

// lookAgain is the pause after a read that failed, and while a config waits for its rights.
const lookAgain = 500 * time.Millisecond

// A follower hands each state of a stored config to a reloader.
type follower struct {
	ref             config.Ref
	overrides       []config.Override
	client, watcher kubernetes.Interface // the second has no time limit
	reloader        *reloader
	failing         bool // the last read failed, and the log has said so
}

// follow runs until ctx ends.
func follow(ctx context.Context, opts Options, r *reloader) error {
	client, disconnect, err := Connect(opts.REST)
	if err != nil {
		return err
	}
	defer disconnect()
	watcher, disconnectWatcher, err := connect(opts.REST, 0)
	if err != nil {
		return err
	}
	defer disconnectWatcher()
	f := &follower{ref: *opts.Config.From, overrides: opts.Overrides, client: client, watcher: watcher, reloader: r}
	for failures := 1; ; failures++ {
		began := time.Now()
		f.watch(ctx)
		if time.Since(began) > time.Minute {
			failures = 1
		}
		if !dispatch.Sleep(ctx, dispatch.Backoff(failures)) {
			return nil
		}
	}
}

// watch returns when its watch ends. It reads the object once the watch is open, so it misses no change.
func (f *follower) watch(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	events, err := watchStored(ctx, f.watcher, f.ref)
	if err != nil {
		f.fail(ctx, err)
		return
	}
	defer events.Stop()
	for {
		var again <-chan time.Time
		if done := f.look(ctx); !done {
			again = time.After(lookAgain)
		}
		select {
		case event, open := <-events.ResultChan():
			if !open || event.Type == watch.Error {
				return
			}
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// look reports whether there is nothing more to do until the object changes.
func (f *follower) look(ctx context.Context) (done bool) {
	stored, err := readStored(ctx, f.client, f.ref)
	if err != nil {
		f.fail(ctx, err)
		return apierrors.IsNotFound(err)
	}
	f.failing = false
	next, err := stored.Parse(f.overrides...)
	if err != nil {
		f.reloader.refuse(err)
		return true
	}
	return f.reloader.offer(ctx, f.client, next)
}

// fail tells an answer that somebody must act on from an outage, which says nothing about the config.
func (f *follower) fail(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		f.reloader.refuse(err)
	case !f.failing:
		f.failing = true
		f.reloader.log.Info("cannot follow the config for now; retrying", "error", err.Error())
	}
}
