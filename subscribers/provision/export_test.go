package provision

import (
	"golang.org/x/time/rate"

	"github.com/tenantry/tenantry"
)

// RegisterWithBudgetSpent is Register for a process in which other tenants take the whole retry budget.
func RegisterWithBudgetSpent(mgr *tenantry.Manager, opts Options) error {
	p, err := newProvisioner(mgr, opts)
	if err != nil {
		return err
	}
	p.retries = rate.NewLimiter(0, 0)
	return p.register()
}
