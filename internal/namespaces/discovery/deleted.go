package discovery

import (
	"maps"
	"time"
)

// rememberDeleted outlasts the longest back-off of a controller's queue.
const rememberDeleted = 30 * time.Minute

// Deletions returns a test of whether a tenant's namespace was deleted of late, and has not
// been created again. Deletions are remembered from this call on.
func (d *Discovery) Deletions() func(namespace string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.deleted == nil {
		d.deleted = map[string]time.Time{}
	}
	return func(namespace string) bool {
		d.mu.RLock()
		defer d.mu.RUnlock()
		return time.Since(d.deleted[namespace]) < rememberDeleted
	}
}

// noteDeleted is called with the lock held.
func (d *Discovery) noteDeleted(name string) {
	if d.deleted == nil {
		return
	}
	maps.DeleteFunc(d.deleted, func(_ string, at time.Time) bool { return time.Since(at) >= rememberDeleted })
	d.deleted[name] = time.Now()
}

// Others are namespaces whose deletion matters, whether or not they are tenants.
type Others interface {
	// Names is asked before each load, so that a deletion that no watch saw is found too.
	Names() []string
	// Gone is told of every deletion, on the watch's goroutine and with no lock held.
	Gone(namespace string)
}

// Follow comes before Start.
func (d *Discovery) Follow(others Others) { d.others = others }
