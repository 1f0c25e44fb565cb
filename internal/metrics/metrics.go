// Package metrics defines every metric. None has a namespace label, so the
// number of series does not grow with the tenants.
package metrics

import "github.com/prometheus/client_golang/prometheus"

// Metrics are the counters and histograms, which are updated as things happen.
// Gauges are read from the state itself at each scrape: see Collector.
type Metrics struct {
	Requests      *prometheus.CounterVec   // verb, code
	DispatchDelay *prometheus.HistogramVec // shard
	CallDuration  *prometheus.HistogramVec // subscriber, call
	CallErrors    *prometheus.CounterVec   // subscriber, call
	Retries       *prometheus.CounterVec   // subscriber
	Relists       *prometheus.CounterVec   // source
	HandOvers     *prometheus.CounterVec   // event
	TimeToActive  prometheus.Observer
	GateWait      prometheus.Observer

	all []prometheus.Collector
}

var buckets = []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120}

// New returns metrics that are not registered anywhere.
func New() *Metrics {
	m := &Metrics{}
	m.Requests = m.counter("api_requests_total", "Requests to the API server. The code is \"error\" if there was no answer.", "verb", "code")
	m.DispatchDelay = m.histogram("shard_dispatch_delay_seconds", "Time that calls waited for a worker.", "shard")
	m.CallDuration = m.histogram("subscriber_duration_seconds", "Duration of calls to subscribers and handlers.", "subscriber", "call")
	m.CallErrors = m.counter("subscriber_errors_total", "Calls to subscribers and handlers that failed.", "subscriber", "call")
	m.Retries = m.counter("subscriber_retries_total", "Calls that repeated a failed one.", "subscriber")
	m.Relists = m.counter("source_relists_total", "Loads that replaced a watch which could not resume.", "source")
	m.HandOvers = m.counter("shard_handovers_total", "Shards that this replica acquired, released or lost.", "event")
	m.TimeToActive = m.histogram("time_to_active_seconds", "Time from a tenant's joining to its becoming active.").WithLabelValues()
	m.GateWait = m.histogram("gate_wait_seconds", "Time that loads waited for a slot.").WithLabelValues()
	return m
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: prefix, Name: name, Help: help}, labels)
	m.all = append(m.all, vec)
	return vec
}

func (m *Metrics) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Namespace: prefix, Name: name, Help: help, Buckets: buckets}, labels)
	m.all = append(m.all, vec)
	return vec
}

// Call is the series of one kind of call to one subscriber or handler.
type Call struct {
	duration        prometheus.Observer
	errors, retries prometheus.Counter
}

// Call makes the series for a call, so that they read zero before it fails.
func (m *Metrics) Call(subscriber, call string) Call {
	return Call{
		m.CallDuration.WithLabelValues(subscriber, call),
		m.CallErrors.WithLabelValues(subscriber, call),
		m.Retries.WithLabelValues(subscriber),
	}
}

// Observe records one call.
func (c Call) Observe(seconds float64, failed, retry bool) {
	c.duration.Observe(seconds)
	if failed {
		c.errors.Inc()
	}
	if retry {
		c.retries.Inc()
	}
}
