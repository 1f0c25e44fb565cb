package informers

import "errors"

// The errors of a read. Package tenantry documents them.
var (
	ErrNotTenant = errors.New("not a tenant")
	ErrNotSynced = errors.New("not synced yet")
	ErrClosed    = errors.New("the view is closed")
)
