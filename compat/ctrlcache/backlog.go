package ctrlcache

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// A request is remembered for as long as an object of its name is cached. After that, it is
	// kept for a hand-over that may be under way. One that never named an object is kept over two resyncs.
	rememberGone, rememberAbstract = 10 * time.Minute, 2 * defaultSyncPeriod
	// fewRemembered is the size below which nothing is forgotten.
	fewRemembered = 1024
)

// A backlog is the requests that a controller has had, for a replica that comes to own them: it
// cannot know which of them the last owner has finished. Its zero value is empty.
type backlog struct {
	mu            sync.Mutex                 // guards all below
	notes         map[string]map[string]note // by namespace and name
	size, pruneAt int
}

type note struct {
	at         uint32 // Unix seconds
	priority   int32
	knownToAll bool // every replica has it in its backlog
	concrete   bool // an object has had its name
}

func (n note) age() time.Duration { return time.Since(time.Unix(int64(n.at), 0)) }

// urgency is the request's priority while it may still be undone. An old one goes behind what is new, as at a restart.
func (n note) urgency() int {
	if n.age() > rememberGone {
		return min(int(n.priority), handler.LowPriority)
	}
	return int(n.priority)
}

func (b *backlog) note(request reconcile.Request, priority int, knownToAll bool, cached func(client.ObjectKey) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes == nil {
		b.notes = map[string]map[string]note{}
	}
	if b.notes[request.Namespace] == nil {
		b.notes[request.Namespace] = map[string]note{}
	}
	n, had := b.notes[request.Namespace][request.Name]
	if had {
		priority = max(priority, n.urgency())
	}
	b.notes[request.Namespace][request.Name] = note{
		at: uint32(time.Now().Unix()), priority: int32(min(max(priority, math.MinInt32), math.MaxInt32)),
		knownToAll: n.knownToAll || knownToAll, concrete: n.concrete || cached(request.NamespacedName),
	}
	if !had {
		b.size++
	}
	if b.size > max(b.pruneAt, fewRemembered) {
		b.prune(cached)
		b.pruneAt = 2 * b.size
	}
}

func (b *backlog) prune(cached func(client.ObjectKey) bool) {
	for namespace, notes := range b.notes {
		for name, n := range notes {
			age := n.age()
			if (age > rememberAbstract || n.concrete && age > rememberGone) && !cached(client.ObjectKey{Namespace: namespace, Name: name}) {
				delete(notes, name)
				b.size--
			}
		}
		if len(notes) == 0 {
			delete(b.notes, namespace)
		}
	}
}

func (b *backlog) knownToAll(request reconcile.Request) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.notes[request.Namespace][request.Name].knownToAll
}

func (b *backlog) markUnknown(request reconcile.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n, had := b.notes[request.Namespace][request.Name]; had {
		n.knownToAll = false
		b.notes[request.Namespace][request.Name] = n
	}
}

// forget is for a tenant that has left.
func (b *backlog) forget(namespace string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.size -= len(b.notes[namespace])
	delete(b.notes, namespace)
}

// namespaces includes the empty one, of cluster-scoped requests.
func (b *backlog) namespaces() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.notes))
}

// in returns a namespace's requests, with their priorities.
func (b *backlog) in(namespace string) map[reconcile.Request]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests := map[reconcile.Request]int{}
	for name, n := range b.notes[namespace] {
		requests[reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}] = n.urgency()
	}
	return requests
}
