package contender

import (
	"net/http"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/leak"
)

// Status is a contender's state at one moment. Unlike Usage, it does not wait for idleness.
type Status struct {
	Seen     int // objects that its handlers were given
	Deletes  int // that its handlers were told of
	Injected int // requests that met a fault

	// These count from the last Reset.
	Requests, PeakLoads, Throttled int
	Loads                          int // LISTs and streaming lists that were answered

	// The peers have none of these.
	Series  int // of metrics
	Tenants []tenantry.TenantStatus
	Ledger  []leak.Entry
}

func (s *session) status() (Status, error) {
	requests := &s.meter.requests
	status := Status{
		Injected:  s.injector.Injected(),
		Requests:  requests.Count(),
		Loads:     requests.Count(apirecord.Request.IsLoad, apirecord.Status(http.StatusOK)),
		PeakLoads: requests.PeakLoads(),
		Throttled: requests.Count(apirecord.Status(http.StatusTooManyRequests)),
	}
	seen, deletes := s.handler.totals()
	status.Seen, status.Deletes = seen.Count, deletes
	if s.manager != nil {
		status.Tenants, status.Ledger = s.manager.Snapshot(), s.manager.Ledger()
	}
	families, err := s.metrics.Gather()
	for _, family := range families {
		status.Series += len(family.GetMetric())
	}
	return status, err
}
