// Package opstest tests what operators use, with the real programs: the chart with Helm, the
// dashboards and alerts with Prometheus, and the status page with Chromium. Its tests have
// the build tag "ops", and "make test-ops" runs them.
package opstest
