package simapi

import "slices"

// Match selects requests.
type Match func(Request) bool

// Is matches one verb on one kind, in any namespace.
func Is(verb Verb, k Kind) Match {
	return func(r Request) bool { return r.Verb == verb && r.Kind == k }
}

// In narrows a match to one namespace, or with the empty name to cluster-wide requests.
func (m Match) In(namespace string) Match {
	return func(r Request) bool { return r.Namespace == namespace && m(r) }
}

type state uint8

const (
	up state = iota
	down
	starting
)

type rule struct {
	match   Match
	failure Failure
	hold    bool
}

type verdict struct {
	state   state
	failure Failure
	hold    bool
}

// Fail answers the requests that match with a failure, until stop is called.
func (s *Server) Fail(match Match, f Failure) (stop func()) {
	return s.addRule(&rule{match: match, failure: f})
}

// Hold makes the LISTs and watches that match start out held, until stop is
// called. Those that are held by then stay so: see HeldLists and Watches.
func (s *Server) Hold(match Match) (stop func()) {
	return s.addRule(&rule{match: match, hold: true})
}

// Observe shows every request to see, on the sender's goroutine, until stop is called.
func (s *Server) Observe(see func(Request)) (stop func()) {
	return s.addRule(&rule{match: func(r Request) bool {
		see(r)
		return false
	}})
}

func (s *Server) addRule(r *rule) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, r)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rules = without(s.rules, r)
	}
}

// judge runs the rules with no lock held, so that they may use the server.
func (s *Server) judge(r Request) verdict {
	s.mu.Lock()
	v, rules := verdict{state: s.state}, slices.Clone(s.rules)
	s.mu.Unlock()
	for _, rule := range rules {
		if rule.match(r) {
			if v.hold = v.hold || rule.hold; v.failure.Code == 0 {
				v.failure = rule.failure
			}
		}
	}
	return v
}

// Down breaks every open request and refuses new ones. Put and Delete still
// work, as they do through another replica.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = down
	for _, l := range slices.Clone(s.held) {
		l.finish(Failure{}, errReset)
	}
	for _, w := range s.allWatches() {
		w.cut()
	}
}

// Starting accepts connections as a server does that has not loaded its roles
// yet: /readyz gives 500, and everything else 403.
func (s *Server) Starting() { s.setState(starting) }

// Up ends Down or Starting. For a restart, call Compact too.
func (s *Server) Up() { s.setState(up) }

func (s *Server) setState(to state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = to
}
