// Package opstest tests what operators use, with the real programs: the chart with Helm, the
// dashboards and alerts with Prometheus, and the status page with Chromium. "make test-ops"
// runs it.
package opstest
