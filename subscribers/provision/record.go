package provision

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// The record is polled, since watching it would take another right. That finds an
	// approval, a newer config, and a record that was deleted.
	pollEvery       = 5 * time.Second
	pollWhileHeld   = time.Second
	pollIfNotNeeded = 10 * time.Minute

	// recently bounds the age of a read that will do for a new tenant, and the wait for a read.
	recently       = time.Second
	requestTimeout = 30 * time.Second
	// conflicts bounds the rounds of read and conditional write in one sync.
	conflicts = 16
)

// record keeps a plan.Record in a ConfigMap. One loop does all its requests, so the changes
// that many tenants ask for at once share one read and one write.
type record struct {
	p               *provisioner
	namespace, name string
	asks            chan ask
	settled         chan struct{} // closed once tenants need wait no longer
	flushed         sync.Once

	// Used by the loop alone.
	claim    plan.Claim
	version  string // of the ConfigMap that last came from
	chosen   string // the selector that the gate's config was made from
	failures int    // in a row
	reported string

	mu         sync.Mutex   // guards all below
	last       *plan.Record // replaced, never changed
	readAt     time.Time
	superseded bool
	selector   string // that last has been judged for
	err        error  // why tenants may not go on yet
}

// An ask is a change that waits for the next sync. edit may be nil, and may be called several times.
type ask struct {
	edit func(*plan.Record)
	done chan error
}

// An edition changes whenever a held request may get another answer.
type edition struct {
	generation int
	approvedAt int64
	volatile   bool
	keeping    bool
	suspicious bool
}

func editionOf(r *plan.Record) edition {
	return edition{r.Generation, r.ApprovedAt.UnixNano(), r.Volatile, r.Keeping, r.Suspicion != ""}
}

func newRecord(p *provisioner, namespace string) *record {
	return &record{
		p: p, namespace: namespace, name: manifest.RecordName(p.install.Name),
		asks: make(chan ask), settled: make(chan struct{}), last: &plan.Record{}, chosen: p.manager.Options().Selector,
	}
}

func (r *record) String() string { return r.namespace + "/" + r.name }

// await returns nil once this config is on record, or the server has refused to store it.
func (r *record) await(ctx context.Context) error {
	select {
	case <-r.settled:
	case <-ctx.Done():
		return fmt.Errorf("ConfigMap %s has not been read: %w", r, context.Cause(ctx))
	}
	selector := r.p.manager.Options().Selector
	r.mu.Lock()
	err, judged := r.err, r.selector == selector
	r.mu.Unlock()
	if err != nil || judged {
		return err
	}
	// The tenants that a new selector sends away are judged before any that it brings is provisioned.
	if c := manifest.CheckSet(r.p.install.Templates, selector); c != nil {
		return fmt.Errorf("the new selector does not go with the objects: %s", c.Describe(func(i int) string { return fmt.Sprint("at index ", i) }))
	}
	if err := r.change(ctx, nil); !errors.Is(err, plan.ErrStop) {
		return err
	}
	return nil
}

func (r *record) latest() *plan.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// standing returns an error while a newer config has taken over.
func (r *record) standing() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.superseded {
		return nil
	}
	return fmt.Errorf("another process named %s has started with a newer config, so %w; stop this one, or restart it to make its config the newest",
		r.p.install.Name, plan.ErrStop)
}

// change returns nil once edit has been applied to the record as it is now, and that is stored.
func (r *record) change(ctx context.Context, edit func(*plan.Record)) error {
	a := ask{edit, make(chan error, 1)}
	select {
	case r.asks <- a:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-a.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// refresh reads the record, unless a recent read will do. Only deletes wait for a record that is slow.
func (r *record) refresh(ctx context.Context, recentWillDo bool) {
	r.mu.Lock()
	age := time.Since(r.readAt)
	r.mu.Unlock()
	if recentWillDo && age < recently {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, recently)
	defer cancel()
	_ = r.change(ctx, nil) // the loop reports a failure
}

// flush restores a record that was deleted just before a shutdown.
func (r *record) flush(ctx context.Context) {
	r.flushed.Do(func() {
		if !r.notNeeded() {
			r.refresh(ctx, false)
		}
	})
}

func (r *record) run(ctx context.Context) {
	settle := sync.OnceFunc(func() { close(r.settled) })
	poll := time.NewTimer(pollEvery)
	defer poll.Stop()
	var asks []ask
	var passed bool
	var due time.Time
	for {
		polling := len(asks) == 0
		err := r.sync(ctx, asks)
		for _, a := range asks {
			a.done <- errors.Join(err, r.standing())
		}
		if ctx.Err() != nil {
			return
		}
		passed = passed || err == nil
		if passed || r.failures >= patience {
			r.mu.Lock()
			r.err = nil
			if !passed {
				r.err = err
			}
			r.mu.Unlock()
			settle()
		}
		delay := pollWhileHeld // soon enough to log what the asks have come to hold
		if polling {
			delay = r.pause(err)
		}
		if next := time.Now().Add(delay); polling || next.Before(due) {
			due = next
			poll.Reset(delay)
		}
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			asks = nil
		case a := <-r.asks:
			asks = r.waiting(a)
		}
	}
}

func (r *record) pause(err error) time.Duration {
	switch held := r.p.gate.review(); {
	case err != nil:
		return dispatch.Backoff(r.failures)
	case r.notNeeded() && r.latest().Volatile:
		return pollIfNotNeeded
	case held:
		return pollWhileHeld
	}
	return pollEvery
}

// notNeeded is true for an install that provisions nothing, which is not asked to have the rights.
func (r *record) notNeeded() bool { return len(r.p.kinds.all()) == 0 }

func (r *record) waiting(first ask) []ask {
	for asks := []ask{first}; ; {
		select {
		case a := <-r.asks:
			asks = append(asks, a)
		default:
			return asks
		}
	}
}
