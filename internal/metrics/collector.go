package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const prefix = "tenantry"

// State is what the gauges show.
type State struct {
	Shards                       []Shard
	Sources                      map[string]Source
	Overdue                      map[string]int // calls, by subscriber or handler
	GateInUse, GateWaiting, Gate int
	Leaks                        int
}

// Shard is one shard's gauges.
type Shard struct {
	Tenants           map[string]int // by phase, zeros included
	Stuck, Degraded   int
	Owned             bool
	Queued, Busy      int
	Oldest, ResyncLag time.Duration
}

// Source is one source's gauges.
type Source struct {
	Objects, Watches int
	Staleness        time.Duration
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+"_"+name, help, labels, nil)
}

var (
	tenants     = gauge("tenants", "Tenants by shard and phase.", "shard", "phase")
	stuck       = gauge("tenants_stuck", "Tenants with a part that failed five times in a row or does not return.", "shard")
	degraded    = gauge("tenants_degraded", "Active tenants with a failing part.", "shard")
	owned       = gauge("shard_owned", "1 if this replica owns the shard.", "shard")
	queued      = gauge("shard_queue_depth", "Calls that wait for a worker.", "shard")
	oldest      = gauge("shard_queue_oldest_seconds", "Age of the call that has waited longest for a worker.", "shard")
	busy        = gauge("shard_busy_workers", "Workers that are running a call.", "shard")
	resyncLag   = gauge("shard_resync_lag_seconds", "Age of the oldest resync that is due and has not started.", "shard")
	overdue     = gauge("subscriber_overdue_calls", "Calls that are still running past their timeout.", "subscriber")
	objects     = gauge("source_objects", "Cached objects.", "source")
	watches     = gauge("source_watches", "Open watches.", "source")
	staleness   = gauge("source_staleness_seconds", "Time for which the source's stalest watch has been down.", "source")
	gateInUse   = gauge("gate_loads", "Loads in flight.")
	gateWaiting = gauge("gate_waiting", "Loads that wait for a slot.")
	gateWidth   = gauge("gate_slots", "Slots that the gate has now. 429 narrows it.")
	leaks       = gauge("leaks", "Ledger entries that should have ended.")
)

// Collector serves the counters of m, and gauges read from state.
func (m *Metrics) Collector(state func() State) prometheus.Collector {
	return collector{m, state}
}

type collector struct {
	metrics *Metrics
	state   func() State
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, vec := range c.metrics.all {
		vec.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{
		tenants, stuck, degraded, owned, queued, oldest, busy, resyncLag,
		overdue, objects, watches, staleness, gateInUse, gateWaiting, gateWidth, leaks,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, vec := range c.metrics.all {
		vec.Collect(out)
	}
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	state := c.state()
	for i, s := range state.Shards {
		shard := strconv.Itoa(i)
		for phase, n := range s.Tenants {
			set(tenants, float64(n), shard, phase)
		}
		owner := 0.0
		if s.Owned {
			owner = 1
		}
		set(owned, owner, shard)
		set(stuck, float64(s.Stuck), shard)
		set(degraded, float64(s.Degraded), shard)
		set(queued, float64(s.Queued), shard)
		set(oldest, s.Oldest.Seconds(), shard)
		set(busy, float64(s.Busy), shard)
		set(resyncLag, s.ResyncLag.Seconds(), shard)
	}
	for name, s := range state.Sources {
		set(objects, float64(s.Objects), name)
		set(watches, float64(s.Watches), name)
		set(staleness, s.Staleness.Seconds(), name)
	}
	for name, n := range state.Overdue {
		set(overdue, float64(n), name)
	}
	set(gateInUse, float64(state.GateInUse))
	set(gateWaiting, float64(state.GateWaiting))
	set(gateWidth, float64(state.Gate))
	set(leaks, float64(state.Leaks))
}
