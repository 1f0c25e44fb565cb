package informers

import (
	"errors"

	"github.com/tenantry/tenantry/informers/internal/store"
)

// The errors of a read. Package tenantry documents them.
var (
	ErrNotTenant = store.ErrNotTenant
	ErrNotSynced = store.ErrNotSynced
	ErrClosed    = errors.New("the view is closed")
)
