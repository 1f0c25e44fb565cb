// Package fleet runs replicas of one Tenantry component as separate processes on a
// loaded local cluster, and keeps a journal of what each of them does.
package fleet

import "time"

// Command is the hidden command that makes this program a replica.
const Command = "replica"

// spec is the first thing that a replica reads. Orders follow.
type spec struct {
	Options
	Identity, Kubeconfig, Config string
	Adopt                        bool
}

// Options are what may differ between the replicas of a fleet.
type Options struct {
	Shards int // 16 if zero
	// Stale makes the replica discard the Pods of every second tenant, and keeps its writes
	// to Pods on their way until SIGCONT. From then on it behaves like the others.
	Stale bool
}

// An order is a replica's whole switchboard, not a change to it. A counted event answers it.
type order struct {
	Cut  bool   // fail every request and break every watch
	Hang string // a tenant whose Remove never returns
}

// Kind is a kind of Event.
type Kind string

// The kinds of event.
const (
	began   Kind = "began"   // the first Add of a membership
	served  Kind = "served"  // its last Add
	ended   Kind = "ended"   // its last Remove
	handled Kind = "handled" // a call of an event handler
	owns    Kind = "owns"    // N shards
	counted Kind = "counted" // N cached objects
	ready   Kind = "ready"
	// Requested is a write, or any request for Leases. It is dated when it was sent.
	Requested Kind = "requested"
	// Held is a write that a stale replica keeps on its way.
	Held Kind = "held"
)

// An Event is one line of a replica's output. All processes read one machine's clock.
type Event struct {
	Kind    Kind
	At      time.Time
	Replica string `json:"-"`
	Tenant  string `json:",omitempty"`
	Epoch   uint64 `json:",omitempty"`
	N       int    `json:",omitempty"`

	Method, Resource, Name string `json:",omitempty"`
	Status                 int    `json:",omitempty"` // 0 if no answer came
	Late                   bool   `json:",omitempty"` // it had been Held
}

// Succeeded reports whether the server accepted a request.
func (e Event) Succeeded() bool { return e.Status/100 == 2 }
