package shard

import (
	"context"
	"fmt"
	"time"

	"github.com/tenantry/tenantry/dispatch"
)

// joinGrace is how long Stop waits for a part's cancelled goroutines. It then
// goes ahead, since they may be waiting for something that Stop does.
const joinGrace = time.Second

// work is the goroutines of one attempt at one part. The shard's lock guards it.
type work struct {
	part  *partState
	group *workGroup // nil until the first goroutine or the end: most parts start none
}

// workGroup counts the goroutines of a work, and cancels them together.
type workGroup struct {
	ctx     context.Context
	cancel  context.CancelFunc // nil if no goroutine was started
	live    int
	endedAt time.Time // no goroutine starts afterwards
}

func (w *work) ended() bool { return w.group != nil && !w.group.endedAt.IsZero() }

// Go starts fn, unless the work has ended.
func (w *work) Go(fn func(context.Context)) {
	s := w.part.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.ended() {
		return
	}
	if w.group == nil {
		w.group = &workGroup{}
		w.group.ctx, w.group.cancel = context.WithCancel(s.table.ctx)
	}
	w.group.live++
	s.group.Go(func() {
		var err error
		defer func() { w.exited(err) }()
		err = dispatch.Guard(w.group.ctx, func(ctx context.Context) error {
			fn(ctx)
			return nil
		})
	})
}

// exited fails the part if the goroutine panicked, so that Start is repeated.
func (w *work) exited(panicked error) {
	s, m, p, now := w.part.shard, w.part.member, w.part, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	w.group.live--
	if panicked != nil && !w.ended() && m.exit == nil && p.Resource == nil {
		p.ready = false
		p.crashes++
		s.fail(p, fmt.Errorf("a goroutine of Tenant.Go: %w", panicked), now)
		w.end(now)
	}
	if w.ended() {
		s.loop.Wake(m.ns.Name)
	}
}

func (w *work) end(now time.Time) {
	switch {
	case w.group == nil:
		w.group = &workGroup{endedAt: now}
	case !w.ended():
		w.group.endedAt = now
		w.group.cancel()
	}
}

func (w *work) graceEnd() time.Time {
	return w.group.endedAt.Add(min(joinGrace, w.part.shard.table.config.DrainTimeout/4))
}

// Yield frees the slot of the part's call, if one is running.
func (w *work) Yield() {
	w.part.shard.mu.Lock()
	defer w.part.shard.mu.Unlock()
	if c := w.part.call; c != nil && c.slot != nil {
		c.slot.Release()
	}
}
