package adopt

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// A result is a value of the adoption metric's label.
type result string

const (
	adopted      result = "adopted"
	discarded    result = "discarded"
	spared       result = "spared" // the callback said discard, but that was not safe
	newer        result = "newer"
	failed       result = "failed"
	wouldAdopt   result = "would_adopt"
	wouldDiscard result = "would_discard"
)

var results = []result{adopted, discarded, spared, newer, failed, wouldAdopt, wouldDiscard}

// registerCounts returns the counter that the adopters of one registry share. registry may be nil.
func registerCounts(registry prometheus.Registerer) (*prometheus.CounterVec, error) {
	counts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tenantry_adoptions_total", Help: "Objects of earlier instances, by what adoption did with them.",
	}, []string{"result"})
	for _, r := range results {
		counts.WithLabelValues(string(r))
	}
	if registry == nil {
		return counts, nil
	}
	err := registry.Register(counts)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if shared, ok := taken.ExistingCollector.(*prometheus.CounterVec); ok {
			return shared, nil
		}
	}
	return counts, err
}

func (a *Adopter) count(r result, n int) { a.counts.WithLabelValues(string(r)).Add(float64(n)) }
