package shard

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
)

// Namespace is a namespace that should be a tenant.
type Namespace struct {
	Name        string
	UID         types.UID
	Labels      map[string]string
	Annotations uint64 // a hash, to notice changes
	// AnnotationValues are the annotations themselves.
	AnnotationValues map[string]string
	Terminating      bool
	Missing          bool // listed by name, but it does not exist
}

// member is one membership of a tenant, from discovered to removed. Its shard's
// lock guards it and its parts.
type member struct {
	ns       *Namespace // replaced, never changed
	epoch    uint64
	phase    Phase
	since    time.Time // of the phase
	joined   time.Time
	resyncAt time.Time
	parts    []*partState
	farewell *part.Reason // set if it is here only to leave
	exit     *exit        // nil until it must leave; never nil again
}

// exit is how a membership ends.
type exit struct {
	reason part.Reason
	// deadline is set by Moved and Shutdown: work is cancelled, and each Stop gets
	// one more try that must end by then.
	deadline time.Time
	drain    context.Context // while it lasts, handlers finish their queues
	endDrain context.CancelFunc
}

// releasing reports whether a hand-over or a shutdown has set m a deadline.
func (m *member) releasing() bool { return m.exit != nil && !m.exit.deadline.IsZero() }

func (m *member) find(spec *part.Part) *partState {
	for _, p := range m.parts {
		if p.Part == spec {
			return p
		}
	}
	return nil
}

// partSpec is a part as one shard runs it.
type partSpec struct {
	*part.Part
	shard   *shard
	lane    *dispatch.Lane // nil for a resource
	metrics [callKinds]metrics.Call
	retired bool // it is being taken out of every tenant
}

func (s *partSpec) follows(other *partSpec) bool { return slices.Contains(s.After, other.Name) }

// partState is one part of one membership. Each tenant has several, so what a healthy
// one does not need lies behind pointers.
type partState struct {
	*partSpec
	member *member
	call   *call // queued or running; at most one, so calls never overlap
	work   *work // the goroutines of the latest Start, or of the handlers

	*health
	resyncAt *time.Time // when a Resync was asked for; nil if none is due
	crashes  int32      // panics in its goroutines since the last periodic resync

	reportsStuck bool // resources only: it reports that it is stuck
	reserved     bool // resources only
	started      bool // Start or Open was called
	ready        bool
	permanent    bool // no retry until the Namespace changes or the tenant is resynced
	closing      bool // resources only: Close was called
	lastTried    bool // the one Stop that a release allows was issued
	released     bool // Stop succeeded or was given up
	stopped      bool // released, and its goroutines are gone
}

// add gives the member more parts.
func (m *member) add(specs ...*partSpec) {
	states := make([]partState, len(specs))
	m.parts = slices.Grow(m.parts, len(specs))
	for i, spec := range specs {
		states[i] = partState{partSpec: spec, member: m, health: healthy}
		m.parts = append(m.parts, &states[i])
	}
}

// health is a part's last failure and its backoff, or what it waits for. It is replaced, never changed.
type health struct {
	err      error // the last failure, until a success
	waiting  string
	retryAt  time.Time // no call before this
	failures int32     // in a row
}

var healthy = &health{}

func (p *partState) updateHealth(change func(*health)) {
	next := *p.health
	change(&next)
	if next.err == nil && next == *healthy {
		p.health = healthy
	} else {
		p.health = &next
	}
}

func (p *partState) clearFailure() { p.health, p.permanent = healthy, false }

// blocked reports a part that is not ready and will not be in a moment.
func (p *partState) blocked() bool {
	return !p.ready && !p.retired && (p.err != nil || p.waiting != "")
}

func (p *partState) goroutines() int {
	if p.work == nil || p.work.group == nil {
		return 0
	}
	return p.work.group.live
}
