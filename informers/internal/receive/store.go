package receive

import (
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// Store is where a source puts what it receives. Its methods, and those of its buckets,
// take the store's locks themselves, and may be called under the source's.
type Store[B Bucket] interface {
	// Add makes a namespace's bucket. One that is loaded from the start needs no LIST.
	Add(namespace string, stream *part.Health, loaded bool)
	// Remove drops a closed bucket and its objects.
	Remove(B)
	// Find returns the zero value if the namespace has no bucket.
	Find(namespace string) B
	Buckets() []B
	// NewLoad begins a LIST for these buckets.
	NewLoad(...B) Load
	// Event passes a watch event to its namespace's bucket, if there is one. It may run
	// user code, so no lock may be held.
	Event(deleted bool, o *wire.Object)
}

// Bucket is one tenant's objects, for one membership.
type Bucket interface {
	comparable
	Name() string
	// Open has the bucket report its health to link from now on.
	Open(link part.Link)
	Opened() bool
	NeedsLoad() bool
	// Event applies a watch event. It may run user code, so no lock may be held.
	Event(deleted bool, o *wire.Object)
	// Bookmark says that the bucket's own watch has sent all up to a version.
	Bookmark(resourceVersion []byte)
	// DropEarlyEvents forgets the events that were set aside for a backfill.
	DropEarlyEvents()
	// SetHealth and SetBackfillHealth keep the pointer, so its target must never change.
	SetHealth(*part.Health)
	SetBackfillHealth(*part.Health)
	// LeaveClusterFeed says that the cluster-wide feed has ended for good.
	LeaveClusterFeed(*part.Health)
	// Close ends reads and changes. It stops the bucket's informers, so no lock may be held.
	Close()
}

// Load gathers one LIST for a fixed set of buckets, and skips all other objects.
type Load interface {
	// Add may run user code, so no lock may be held.
	Add(*wire.Object)
	// Replace makes the buckets equal to the list. With merge, the watch ran on meanwhile.
	Replace(resourceVersion string, merge bool)
}

// ParseVersion reads a resourceVersion. One that is not a number, as an
// aggregated API may send, is hashed: it can then be told from others, but has no order.
func ParseVersion[S string | []byte](text S) (version uint64, ordered bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 || version >= math.MaxUint64/10 {
			return xxhash.Sum64String(string(text)), false
		}
		version = version*10 + uint64(digit)
	}
	return version, version != 0
}
