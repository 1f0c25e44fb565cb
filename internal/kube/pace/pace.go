// Package pace slows down a write that somebody keeps undoing, and limits the requests in flight.
package pace

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A write may be repeated burst times, and then once in every.
	burst = 10
	every = 10 * time.Second
	// From its sharedFrom-th time a write also draws on a rate that all share, so that
	// a fight over thousands of objects costs little more than a fight over a few.
	sharedFrom  = 3
	sharedRate  = 10
	sharedBurst = 100
)

// A Pacer remembers the last write W to each target K. It is safe for concurrent use.
type Pacer[K, W comparable] struct {
	shared *rate.Limiter

	mu       sync.Mutex // guards all below
	last     map[K]repeats[W]
	prunedAt time.Time
}

type repeats[W comparable] struct {
	write W
	until time.Time // each repeat moves this on by every
}

// New returns a pacer that has seen no write.
func New[K, W comparable]() *Pacer[K, W] {
	return &Pacer[K, W]{shared: rate.NewLimiter(sharedRate, sharedBurst), last: map[K]repeats[W]{}}
}

// Delay returns how long a write must wait before it asks again, or 0 if it may be sent now.
func (p *Pacer[K, W]) Delay(target K, write W, now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.last[target]
	switch debt := r.until.Sub(now); {
	case r.write != write, debt <= (sharedFrom-1)*every:
		return 0
	case debt > (burst-1)*every:
		return debt - (burst-1)*every
	}
	if p.shared.AllowN(now, 1) {
		return 0
	}
	return every
}

// Wrote notes a write that the server accepted. A different one starts afresh.
func (p *Pacer[K, W]) Wrote(target K, write W, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.last[target]
	if r.write != write || r.until.Before(now) {
		r = repeats[W]{write, now}
	}
	r.until = r.until.Add(every)
	p.last[target] = r
	if now.Sub(p.prunedAt) < every {
		return
	}
	recent := map[K]repeats[W]{} // a map never shrinks
	for target, r := range p.last {
		if r.until.After(now) {
			recent[target] = r
		}
	}
	p.last, p.prunedAt = recent, now
}
