// Package part is the contract between the lifecycle and whatever it starts
// and stops for each tenant: subscribers, watches and requirements.
package part

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Stage orders parts. A part starts when every part of an earlier stage is
// ready, and stops when every part of a later stage has stopped.
type Stage uint8

// The stages, in starting order.
const (
	Grant     Stage = iota // subscribers that grant the rights that watches need
	Cache                  // watches
	Require                // other components' conditions
	Subscribe              // ordinary subscribers
	Deliver                // event handlers: they start once the tenant is active
)

// Reason says why a membership ends.
type Reason string

// The reasons. The root package documents them.
const (
	Deleted    Reason = "Deleted"
	Deselected Reason = "Deselected"
	Moved      Reason = "Moved"
	Shutdown   Reason = "Shutdown"
)

// Tenant is a namespace as one part sees it during one membership.
type Tenant struct {
	Name        string
	UID         types.UID
	Labels      map[string]string // shared and read-only
	Annotations map[string]string // likewise
	Terminating bool
	Epoch       uint64
	Shard       int
	Work        Spawner
}

// Spawner runs goroutines that end with a part.
type Spawner interface {
	Go(func(context.Context))
	// Yield gives the worker of the part's running call to another.
	Yield()
}

// Part describes one thing that every tenant gets. It is made of calls (Start,
// Stop and Resync), which run on workers and are retried, or of a Resource.
type Part struct {
	Name  string
	Stage Stage
	After []string // parts that must be ready first

	Start   func(context.Context, Tenant) error
	Stop    func(context.Context, Tenant, Reason) error
	Resync  func(context.Context, Tenant) error // optional
	Timeout time.Duration                       // of each call; DefaultTimeout if zero
	// AlwaysStop calls Stop even if the tenant left before Start was tried, for
	// parts that clean up what an earlier process made.
	AlwaysStop bool
	// Annotations are those of a Namespace whose change asks for a Resync, as any label's does.
	Annotations []string
	// Taken, if set, is called when a shard counts as owned and none of its tenants
	// has started. It must not block.
	Taken func(shard int)

	Resource Resource
	// Bridge marks a resource that speaks for another table, and so only for the namespaces that are wanted.
	Bridge bool
}

// DefaultTimeout bounds a call into user code.
const DefaultTimeout = 30 * time.Second

// Resource is a part that does its own waiting and retrying. Its methods run on
// the shard's loop, with no lock held, and must not block.
type Resource interface {
	// Reserve announces a tenant, before any part starts.
	Reserve(Tenant)
	// Open starts the part, which from now on reports each change of health.
	Open(Tenant, Link)
	// Close follows every Reserve. It calls done once the tenant holds nothing
	// more. The end of ctx means that queued work is to be dropped.
	Close(ctx context.Context, t Tenant, reason Reason, done func())
}

// Link ties an open Resource to one membership. Its methods take the shard's lock.
type Link interface {
	Report(Health)
	// Tenant is the tenant as it is now.
	Tenant() Tenant
}

// Health is a Resource's state for one tenant. Ready never turns false again.
type Health struct {
	Ready     bool
	Stuck     bool   // whatever Failures says
	Err       error  // the last failure, until a success
	Failures  int    // in a row
	Refusals  int    // 401, 403 or 404, in a row
	Forbidden int    // 403 alone, in a row
	Waiting   string // something outside the process that it waits for
}

// AnyAnnotation stands for all of them in Part.Annotations.
const AnyAnnotation = "*"
