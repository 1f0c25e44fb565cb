package ctrlcache

import (
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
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
	knownToAll bool   // every replica has it in its backlog
	concrete   bool   // an object has had its name
}

func (b *backlog) note(request reconcile.Request, knownToAll bool, cached func(client.ObjectKey) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes == nil {
		b.notes = map[string]map[string]note{}
	}
	if b.notes[request.Namespace] == nil {
		b.notes[request.Namespace] = map[string]note{}
	}
	n, had := b.notes[request.Namespace][request.Name]
	b.notes[request.Namespace][request.Name] = note{uint32(time.Now().Unix()), n.knownToAll || knownToAll, n.concrete || cached(request.NamespacedName)}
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
			age := time.Since(time.Unix(int64(n.at), 0))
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

func (b *backlog) in(namespace string) (requests []reconcile.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.notes[namespace] {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}})
	}
	return requests
}
