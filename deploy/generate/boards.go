package main

import "fmt"

func plot(title, help, unit string, queries ...query) panel {
	return panel{title: title, help: help, unit: unit, queries: queries}
}

func figure(title, help, expr string) panel { return plot(title, help, "short", query{expr: expr}) }

func alarm(title, help, expr string) panel {
	p := figure(title, help, expr)
	p.alarming = true
	return p
}

// by aggregates a gauge or a rate over all labels but one, which is the legend.
func by(operator, label, series string) query {
	return query{fmt.Sprintf("%s by (%s) (%s)", operator, label, series), "{{" + label + "}}"}
}

func rate(counter string) string { return "rate(" + counter + "[$__rate_interval])" }

// p99 has one line for each value of label, or a single line if that is empty.
func p99(histogram, label string) query {
	kept, legend := "le", "p99"
	if label != "" {
		kept, legend = "le, "+label, "{{"+label+"}}"
	}
	return query{fmt.Sprintf("histogram_quantile(0.99, sum by (%s) (%s))", kept, rate(histogram+"_bucket{JOB}")), legend}
}

var boards = []board{
	{
		uid: "tenantry-shards", title: "Tenantry / Shard health",
		figures: []panel{
			figure("Active tenants", "Over all replicas.", `sum(tenantry_tenants{JOB, phase="active"})`),
			alarm("Failed", "Not active yet, with a part that is being retried.", `sum(tenantry_tenants{JOB, phase="failed"})`),
			alarm("Degraded", "Still serving, with a failing part.", "sum(tenantry_tenants_degraded{JOB})"),
			alarm("Stuck", "Five failures in a row, or a call that does not return. tenantry status names them.", "sum(tenantry_tenants_stuck{JOB})"),
			alarm("Unowned shards", "No replica serves their tenants.", "sum(1 - max by (shard) (tenantry_shard_owned{JOB}))"),
			alarm("Leaks", "Work that should have ended. The status page names it.", "sum(tenantry_leaks{JOB})"),
		},
		graphs: []panel{
			plot("Tenants by phase", "Over all replicas.", "short", by("sum", "phase", "tenantry_tenants{JOB}")),
			plot("Tenants by shard", "Placement is a hash of the name.", "short", by("sum", "shard", "tenantry_tenants{JOB}")),
			plot("Time to active", "From a tenant's joining or moving.", "s", p99("tenantry_time_to_active_seconds", "")),
			plot("Shards by replica", "Shares differ by one at most.", "short", by("sum", "instance", "tenantry_shard_owned{JOB}")),
			plot("Hand-overs", "A lost shard is a Lease that could not be renewed.", "ops", by("sum", "event", rate("tenantry_shard_handovers_total{JOB}"))),
			plot("Resync lag by shard", "The oldest resync that is due and has not started.", "s", by("max", "shard", "tenantry_shard_resync_lag_seconds{JOB}")),
			plot("Queue depth by shard", "Calls that wait for a worker.", "short", by("sum", "shard", "tenantry_shard_queue_depth{JOB}")),
			plot("Oldest queued call by shard", "It grows steadily if a queue has stalled.", "s", by("max", "shard", "tenantry_shard_queue_oldest_seconds{JOB}")),
			plot("Dispatch delay by shard, p99", "The wait for a worker.", "s", p99("tenantry_shard_dispatch_delay_seconds", "shard")),
			plot("Busy workers by shard", "Each subscriber and handler has its own.", "short", by("sum", "shard", "tenantry_shard_busy_workers{JOB}")),
			plot("Call duration, p99", "By subscriber or handler.", "s", p99("tenantry_subscriber_duration_seconds", "subscriber")),
			plot("Overdue calls", "Still running past their timeout.", "short", by("sum", "subscriber", "tenantry_subscriber_overdue_calls{JOB}")),
			plot("Errors", "Failed calls, by subscriber or handler.", "ops", by("sum", "subscriber", rate("tenantry_subscriber_errors_total{JOB}"))),
			plot("Retries", "Calls that repeat a failed one.", "ops", by("sum", "subscriber", rate("tenantry_subscriber_retries_total{JOB}"))),
			plot("Held deletions", "They wait for tenantry approve. tenantry status gives the cause.", "short", query{"sum(tenantry_provision_held_deletions{JOB})", "held"}),
		},
	},
	{
		uid: "tenantry-api", title: "Tenantry / API load",
		figures: []panel{
			plot("Requests", "Over all replicas, Lease renewals included.", "reqps", query{expr: "sum(" + rate("tenantry_api_requests_total{JOB}") + ")"}),
			figure("Open watches", "Over all replicas.", "sum(tenantry_source_watches{JOB})"),
			figure("Cached objects", "Over all replicas.", "sum(tenantry_source_objects{JOB})"),
			alarm("Watches down", "Sources with a watch that has been down for over 10 s.", "sum(max by (source) (tenantry_source_staleness_seconds{JOB}) > bool 10)"),
		},
		graphs: []panel{
			plot("Requests by verb", "A steady component only watches, and renews its Leases.", "reqps", by("sum", "verb", rate("tenantry_api_requests_total{JOB}"))),
			plot("Requests by code", `429 is the server's flow control, and "error" is no answer.`, "reqps", by("sum", "code", rate("tenantry_api_requests_total{JOB}"))),
			plot("Relists", "Loads that replace a watch which could not resume.", "ops", by("sum", "source", rate("tenantry_source_relists_total{JOB}"))),
			plot("Watches by source", "One for each replica, or for each tenant in namespaced scope.", "short", by("sum", "source", "tenantry_source_watches{JOB}")),
			plot("Objects by source", "Only tenants' objects are cached.", "short", by("sum", "source", "tenantry_source_objects{JOB}")),
			plot("Staleness by source", "How long its stalest watch has been down.", "s", by("max", "source", "tenantry_source_staleness_seconds{JOB}")),
			plot("Load gate", "429 takes slots away.", "short",
				query{"sum(tenantry_gate_loads{JOB})", "in flight"}, query{"sum(tenantry_gate_waiting{JOB})", "waiting"}, query{"sum(tenantry_gate_slots{JOB})", "slots"}),
			plot("Wait at the gate", "Before a load is sent.", "s", p99("tenantry_gate_wait_seconds", "")),
			plot("Proxy: requests by code", "The proxy only. 403 is a namespace that is no tenant, or a missing right.", "reqps", by("sum", "code", rate("tenantry_proxy_requests_total{JOB}"))),
			plot("Proxy: open streams", "The proxy only. Its client's watches.", "short", query{"sum(tenantry_proxy_streams{JOB})", "streams"}),
			plot("Proxy: sources", "The proxy only. Each takes a watch in every tenant.", "short", query{"sum(tenantry_proxy_sources{JOB})", "sources"}),
		},
	},
}
