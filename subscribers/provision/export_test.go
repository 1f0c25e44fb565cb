package provision

import (
	"golang.org/x/time/rate"

	"github.com/tenantry/tenantry"
)

// RegisterWithBudgetSpent is Register for a process in which other tenants take the whole retry budget.
func RegisterWithBudgetSpent(mgr *tenantry.Manager, opts Options) error {
	p, err := start(mgr, opts, false)
	if err == nil {
		p.current.Load().Retries = rate.NewLimiter(0, 0)
	}
	return err
}
