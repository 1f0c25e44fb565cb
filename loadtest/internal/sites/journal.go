package sites

import (
	"slices"
	"sync"
	"time"
)

// A span is one Reconcile. The processes share this machine's clock.
type span struct {
	Namespace, Name string
	From, To        time.Time
	replica         int
}

type journal struct {
	mu    sync.Mutex // guards spans
	spans []span
}

func (j *journal) add(s span) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.spans = append(j.spans, s)
}

// all returns what was added so far, which is never changed.
func (j *journal) all() []span {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.spans
}

// Count returns how many reconciles ended between two times.
func (j *journal) Count(from, to time.Time) (n int) {
	for _, s := range j.all() {
		if s.To.After(from) && !s.To.After(to) {
			n++
		}
	}
	return n
}

func (j *journal) hasWorked(replica int, since time.Time) bool {
	return slices.ContainsFunc(j.all(), func(s span) bool { return s.replica == replica && s.From.After(since) })
}

// firstSince returns, for the tenants that have had one, the wait for a Site's first Reconcile after a time.
func (j *journal) firstSince(name string, since map[string]time.Time) (waits []time.Duration) {
	found := map[string]bool{}
	for _, s := range j.all() {
		if at, asked := since[s.Namespace]; asked && s.Name == name && !found[s.Namespace] && s.From.After(at) {
			found[s.Namespace], waits = true, append(waits, s.From.Sub(at))
		}
	}
	return waits
}

// Overlaps counts the reconciles that began while another process had one of the same tenant running,
// and the times that a tenant changed processes.
func (j *journal) Overlaps() (overlaps float64, handOvers int) {
	type tenant struct {
		owner int
		ends  map[int]time.Time // of each process's last Reconcile
	}
	tenants := map[string]*tenant{}
	for _, s := range slices.SortedFunc(slices.Values(j.all()), func(a, b span) int { return a.From.Compare(b.From) }) {
		t := tenants[s.Namespace]
		if t == nil {
			t = &tenant{s.replica, map[int]time.Time{}}
			tenants[s.Namespace] = t
		}
		for other, end := range t.ends {
			if other != s.replica && end.After(s.From) {
				overlaps++
			}
		}
		if t.owner != s.replica {
			t.owner, handOvers = s.replica, handOvers+1
		}
		if s.To.After(t.ends[s.replica]) {
			t.ends[s.replica] = s.To
		}
	}
	return overlaps, handOvers
}
