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
	shard  *shard
	member *member
	part   *partState

	ctx    context.Context // made on first use: most parts start no goroutine
	cancel context.CancelFunc
	live   int
	ended  time.Time // when it was cancelled; no goroutine starts afterwards
}

// Go starts fn, unless the work has ended.
func (w *work) Go(fn func(context.Context)) {
	s := w.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.ended.IsZero() {
		return
	}
	if w.ctx == nil {
		w.ctx, w.cancel = context.WithCancel(s.table.ctx)
	}
	w.live++
	s.group.Go(func() {
		var err error
		defer func() { w.exited(err) }()
		err = dispatch.Guard(w.ctx, func(ctx context.Context) error {
			fn(ctx)
			return nil
		})
	})
}

// exited fails the part if the goroutine panicked, so that Start is repeated.
func (w *work) exited(panicked error) {
	s, m, p, now := w.shard, w.member, w.part, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	w.live--
	if panicked != nil && w.ended.IsZero() && m.exit == nil && p.Resource == nil {
		p.ready = false
		p.crashes++
		s.fail(p, fmt.Errorf("a goroutine of Tenant.Go: %w", panicked), now)
		w.end(now)
	}
	if !w.ended.IsZero() {
		s.loop.Wake(m.ns.Name)
	}
}

func (w *work) end(now time.Time) {
	if w.ended.IsZero() {
		w.ended = now
	}
	if w.cancel != nil {
		w.cancel()
	}
}

func (w *work) graceEnd() time.Time {
	return w.ended.Add(min(joinGrace, w.shard.table.config.DrainTimeout/4))
}
