package shard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/part"
)

// shard is the tenants that hash to one index, with their own lock, loop and
// workers. Whoever gives a member a step wakes the loop, which decides what follows.
type shard struct {
	table *Table
	index int
	loop  *dispatch.Loop[string]
	group *dispatch.Group
	pool  *dispatch.Pool

	mu        sync.RWMutex          // guards all below; never held while a part runs
	wanted    map[string]*Namespace // whether or not this process owns the shard
	members   map[string]*member    // wanted while owned, plus those still leaving
	specs     []*partSpec
	owner     *ownership // nil unless owned
	retained  int
	releasing int             // members that a release has ended
	drained   []chan struct{} // closed once there is no releasing member and nobody retains it
	waiters   []*waiter

	steps   []step // scratch space of the loop
	effects []effect
}

// ownership is one unbroken time of owning the shard.
type ownership struct {
	epoch  uint64
	ctx    context.Context
	cancel context.CancelFunc
	admits bool
}

// waiter waits for the members that were there when it arrived to settle.
type waiter struct {
	spec    *part.Part
	pending map[*member]struct{}
	done    chan struct{}
}

func (s *shard) want(ns *Namespace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.wanted[ns.Name]; old != nil && old.equal(ns) {
		return
	}
	s.wanted[ns.Name] = ns
	switch m := s.members[ns.Name]; {
	case m == nil:
		s.admit(ns)
		return
	case m.farewell != nil && m.exit == nil:
		m.leave(part.Moved) // it is back before any Stop, and makes way for a whole membership
	case m.ns.Missing && m.exit == nil:
		m.ns = ns
	case m.ns.UID != ns.UID:
		m.leave(part.Deleted)
	default:
		relabelled := !maps.Equal(m.ns.Labels, ns.Labels)
		before := m.ns.AnnotationValues
		m.ns = ns
		for _, p := range m.parts {
			p.permanent = false
			if slices.ContainsFunc(p.Annotations, func(key string) bool {
				return !sameEntry(before, ns.AnnotationValues, key) || key == part.AnyAnnotation && !maps.Equal(before, ns.AnnotationValues)
			}) {
				p.askResync(time.Now())
			}
		}
		if relabelled {
			m.askResync(time.Now())
		}
	}
	s.loop.Wake(ns.Name)
}

func sameEntry(a, b map[string]string, key string) bool {
	inA, hasA := a[key]
	inB, hasB := b[key]
	return inA == inB && hasA == hasB
}

func (n *Namespace) equal(o *Namespace) bool {
	return n.UID == o.UID && n.Annotations == o.Annotations && n.Terminating == o.Terminating &&
		n.Missing == o.Missing && maps.Equal(n.Labels, o.Labels)
}

func (s *shard) drop(name string, reason part.Reason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.wanted, name)
	if m := s.members[name]; m != nil {
		m.leave(reason)
		s.loop.Wake(name)
	}
}

// leave ends the membership. Deletion overrides an earlier reason, and since
// the Namespace has changed, a Stop that failed permanently is tried again.
func (m *member) leave(reason part.Reason) {
	if m.exit == nil {
		m.exit = &exit{reason: reason}
	} else if reason == part.Deleted {
		m.exit.reason = reason
	}
	for _, p := range m.parts {
		p.permanent = false
	}
}

func (s *shard) admit(ns *Namespace) {
	if s.owner == nil || !s.owner.admits {
		return
	}
	m := &member{ns: ns, epoch: s.owner.epoch, phase: Discovered, since: time.Now()}
	m.add(s.specs...)
	s.members[ns.Name] = m
	s.loop.Wake(ns.Name)
}

// remove forgets a finished membership, and begins the next if one is wanted.
func (s *shard) remove(m *member) {
	if m.exit.endDrain != nil {
		m.exit.endDrain()
	}
	if m.releasing() {
		s.releasing--
	}
	delete(s.members, m.ns.Name)
	s.notify(m)
	if ns := s.wanted[m.ns.Name]; ns != nil {
		s.admit(ns)
	}
	s.checkDrained()
}

func (s *shard) checkDrained() {
	if s.releasing == 0 && s.retained == 0 {
		for _, done := range s.drained {
			close(done)
		}
		s.drained = nil
	}
}

func (s *shard) take(epoch uint64, owned func()) {
	owner := &ownership{epoch: epoch}
	owner.ctx, owner.cancel = context.WithCancel(s.table.ctx)
	s.mu.Lock()
	s.owner = owner
	s.mu.Unlock()
	owned()
	s.mu.Lock()
	defer s.mu.Unlock()
	owner.admits = true
	for name, ns := range s.wanted {
		if s.members[name] == nil {
			s.admit(ns)
		}
	}
}

func (s *shard) release(reason part.Reason, deadline time.Time) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner != nil {
		s.owner.cancel()
		s.owner = nil
	}
	for name, m := range s.members {
		if m.releasing() {
			m.shortenDeadline(deadline)
			continue
		}
		// A tenant whose label has come back must not be cleaned up on the way out.
		m.leave(reason)
		if m.exit.reason == part.Deselected && s.wanted[name] != nil {
			m.exit.reason = reason
		}
		m.exit.deadline = deadline
		s.releasing++
		for _, p := range m.parts {
			if p.call != nil && p.call.slot != nil {
				p.call.evictSoon()
			}
		}
		if m.exit.endDrain != nil {
			m.exit.endDrain()
		}
		s.loop.Wake(name)
	}
	done := make(chan struct{})
	s.drained = append(s.drained, done)
	s.checkDrained()
	return done
}

// shortenDeadline brings a releasing member's deadline forward, for the calls that are running too.
func (m *member) shortenDeadline(deadline time.Time) {
	if !deadline.Before(m.exit.deadline) {
		return
	}
	m.exit.deadline = deadline
	for _, p := range m.parts {
		if c := p.call; c != nil && c.ctx != nil {
			c.timers = append(c.timers, time.AfterFunc(time.Until(deadline), c.ctx.Cancel))
		}
	}
}

func (s *shard) addPart(spec *partSpec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs = append(s.specs, spec)
	for name, m := range s.members {
		if m.exit == nil && m.farewell == nil {
			m.add(spec)
			s.loop.Wake(name)
		}
	}
}

func (s *shard) retire(parts []*part.Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs = slices.DeleteFunc(s.specs, func(spec *partSpec) bool {
		spec.retired = slices.Contains(parts, spec.Part)
		return spec.retired
	})
	for name, m := range s.members {
		for _, p := range m.parts {
			if slices.Contains(parts, p.Part) {
				p.clearFailure() // or its Stop would wait for a retry
			}
		}
		s.loop.Wake(name)
	}
}

func (s *shard) await(spec *part.Part) <-chan struct{} {
	w := &waiter{spec: spec, pending: map[*member]struct{}{}, done: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		if !settled(m, spec) {
			w.pending[m] = struct{}{}
		}
	}
	if len(w.pending) == 0 {
		close(w.done)
	} else {
		s.waiters = append(s.waiters, w)
	}
	return w.done
}

func (s *shard) notify(m *member) {
	s.waiters = slices.DeleteFunc(s.waiters, func(w *waiter) bool {
		if settled(m, w.spec) {
			delete(w.pending, m)
		}
		if len(w.pending) == 0 {
			close(w.done)
		}
		return len(w.pending) == 0
	})
}
