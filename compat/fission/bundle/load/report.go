package main

import (
	"fmt"
	"io"
	"time"
)

// figures are sums over the three processes.
type figures struct {
	goroutines, rssMiB, idleRequests, watches float64
	anonymousMiB                              float64       // RSS without the pages of the binary
	firstRoute                                time.Duration // from the start of the processes
}

type churnFigures struct {
	joins, before, after int           // before and after count goroutines
	route                time.Duration // the median time from a label to its route
}

type report struct {
	tenants     int
	stock, ours figures
	churn       churnFigures
}

type comparison struct {
	name                string
	stock, ours, target float64 // a target of 0 is none
}

func (r report) comparisons() []comparison {
	return []comparison{
		{"Goroutines", r.stock.goroutines, r.ours.goroutines, 0.05},
		{"RSS, MiB", r.stock.rssMiB, r.ours.rssMiB, 0.6},
		{"RSS without the binary, MiB", r.stock.anonymousMiB, r.ours.anonymousMiB, 0},
		{"Idle requests a second", r.stock.idleRequests, r.ours.idleRequests, 0.03},
		{"Open watches", r.stock.watches, r.ours.watches, 0},
		{"Start to first route, s", r.stock.firstRoute.Seconds(), r.ours.firstRoute.Seconds(), 0},
	}
}

func (r report) misses() []error {
	var misses []error
	for _, c := range r.comparisons() {
		switch {
		case c.stock <= 0 || c.ours <= 0: // even an idle executor renews its Leases
			misses = append(misses, fmt.Errorf("%s: no data", c.name))
		case c.target > 0 && c.ours > c.target*c.stock:
			misses = append(misses, fmt.Errorf("%s: %.3f× stock, and the target is %g×", c.name, c.ours/c.stock, c.target))
		}
	}
	if c := r.churn; c.joins > 0 && (c.after <= 0 || c.after > c.before) {
		misses = append(misses, fmt.Errorf("%d goroutines after the joins and leaves, and %d before", c.after, c.before))
	}
	return misses
}

func (r report) print(w io.Writer) {
	fmt.Fprintf(w, "| %d tenants | Stock | On Tenantry | Ratio | Target |\n|---|---|---|---|---|\n", r.tenants)
	for _, c := range r.comparisons() {
		target := ""
		if c.target > 0 {
			target = fmt.Sprint(c.target)
		}
		fmt.Fprintf(w, "| %s | %.5g | %.5g | %.3f | %s |\n", c.name, c.stock, c.ours, c.ours/c.stock, target)
	}
	if c := r.churn; c.joins > 0 {
		fmt.Fprintf(w, "\n%d joins and leaves: %d goroutines before, %d after. Label to route: %s at the median.\n",
			c.joins, c.before, c.after, c.route.Round(time.Millisecond))
	}
}
