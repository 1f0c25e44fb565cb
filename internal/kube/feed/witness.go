package feed

import (
	"errors"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// crowd is how many loads must be waiting, per slot of the gate, before they rely on a witness.
	crowd = 4
	// distrustFor is how long a resource is read consistently after its cache was found behind.
	distrustFor = time.Minute
)

var errBehind = errors.New("the server's cache is behind")

// witnesses spares a crowd of loads a consistent read each, which costs the server a
// request to etcd and, on a busy cluster, a wait of up to 100 ms.
//
// A consistent LIST that was sent after a load was asked for is its witness: any state of
// that resource from the witness's version on is as good as a consistent one. So the load
// reads the server's cache, and checks the version of the answer. Asking the server to
// wait for that version would stall for seconds where etcd does not report its progress.
type witnesses struct {
	mu         sync.Mutex // guards all below
	clock      uint64     // orders the asking for loads and the sending of LISTs
	byResource map[schema.GroupResource]witness
}

type witness struct {
	sent, version uint64
	distrusted    time.Time // until then
}

func (w *witnesses) now() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clock++
	return w.clock
}

// floor returns the oldest version that will do for a load, or 0 if it must be consistent.
func (w *witnesses) floor(resource schema.GroupResource, asked uint64) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.byResource[resource]; known.sent > asked && time.Now().After(known.distrusted) {
		return known.version
	}
	return 0
}

// latest is the version of the resource's last consistent LIST, or 0.
func (w *witnesses) latest(resource schema.GroupResource) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byResource[resource].version
}

func (w *witnesses) edit(resource schema.GroupResource, change func(*witness)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byResource == nil {
		w.byResource = map[schema.GroupResource]witness{}
	}
	known := w.byResource[resource]
	change(&known)
	w.byResource[resource] = known
}

// check judges the answer to a LIST that was sent with a floor, and learns from one that was not.
func (w *witnesses) check(resource schema.GroupResource, sent, floor uint64, resourceVersion string) (err error) {
	version, unordered := strconv.ParseUint(resourceVersion, 10, 64)
	w.edit(resource, func(known *witness) {
		switch {
		case floor > 0 && (unordered != nil || version < floor):
			known.distrusted, err = time.Now().Add(distrustFor), errBehind
		case floor == 0 && unordered == nil && sent > known.sent:
			known.sent, known.version = sent, version
		}
	})
	return err
}
