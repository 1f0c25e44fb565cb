package tenantry

import (
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/part"
)

// A read that cannot know the answer wraps one of these. None of them is
// NotFound, and none comes with an empty list in place of the truth.
var (
	// ErrNotTenant means that the namespace is not a tenant of this process.
	ErrNotTenant = informers.ErrNotTenant
	// ErrNotSynced means that the namespace's objects are not loaded yet. Try again.
	ErrNotSynced = informers.ErrNotSynced
	// ErrClosed means that the view was closed.
	ErrClosed = informers.ErrClosed
)

// Permanent marks an error that retrying will not cure. A subscriber that
// returns it is called again only when the Namespace's labels or annotations
// change, or at the next resync; a handler, when the object changes.
// Permanent(nil) is nil.
func Permanent(err error) error { return part.Permanent(err) }

// Degraded marks an error of Add that leaves the tenant usable. The subscriber counts as added,
// the tenant is active and degraded, and Resync is repeated until it succeeds. Without a
// Resync, the mark has no effect. Degraded(nil) is nil.
func Degraded(err error) error { return part.Degraded(err) }
