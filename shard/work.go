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
	part *partState
	crew *crew // nil until the first goroutine or the end: most parts start none
}

type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc // nil if no goroutine was started
	live    int
	endedAt time.Time // no goroutine starts afterwards
}

func (w *work) ended() bool { return w.crew != nil && !w.crew.endedAt.IsZero() }

// Go starts fn, unless the work has ended.
func (w *work) Go(fn func(context.Context)) {
	s := w.part.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.ended() {
		return
	}
	if w.crew == nil {
		w.crew = &crew{}
		w.crew.ctx, w.crew.cancel = context.WithCancel(s.table.ctx)
	}
	w.crew.live++
	s.group.Go(func() {
		var err error
		defer func() { w.exited(err) }()
		err = dispatch.Guard(w.crew.ctx, func(ctx context.Context) error {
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
	w.crew.live--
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
	case w.crew == nil:
		w.crew = &crew{endedAt: now}
	case !w.ended():
		w.crew.endedAt = now
		w.crew.cancel()
	}
}

func (w *work) graceEnd() time.Time {
	return w.crew.endedAt.Add(min(joinGrace, w.part.shard.table.config.DrainTimeout/4))
}
