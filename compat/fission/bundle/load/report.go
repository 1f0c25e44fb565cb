package main

import (
	"fmt"
	"io"
	"time"
)

// figures are sums over the processes.
type figures struct {
	goroutines, idleRequests, watches float64
	anonymousMiB                      float64       // RSS without the pages of the binary
	firstRoute                        time.Duration // from the start of the processes
}

type churnFigures struct {
	joins, before, after int           // before and after count goroutines
	route                time.Duration // the median time from a label to its route
}

type report struct {
	tenants, functions    int
	static, dynamic, ours figures
	churn                 churnFigures
}

type comparison struct {
	name                string
	of                  func(figures) float64
	toStatic, toDynamic float64 // the targets; 0 is none
}

func (r report) comparisons() []comparison {
	return []comparison{
		{"Goroutines", func(f figures) float64 { return f.goroutines }, 0.08, 0},
		// The other namespaces hold Fission's objects only if there are functions.
		{"RSS without the binary, MiB", func(f figures) float64 { return f.anonymousMiB }, 0.4, float64(min(r.functions, 1))},
		{"Idle requests a second", func(f figures) float64 { return f.idleRequests }, 0.03, 0.03},
		{"Open watches", func(f figures) float64 { return f.watches }, 0, 0},
		{"Start to first route, s", func(f figures) float64 { return f.firstRoute.Seconds() }, 0, 0},
	}
}

func (r report) misses() []error {
	var misses []error
	for _, c := range r.comparisons() {
		judge := func(mode string, stock figures, target float64) {
			switch ours, theirs := c.of(r.ours), c.of(stock); {
			case theirs <= 0 || ours <= 0: // even an idle executor renews its Leases
				misses = append(misses, fmt.Errorf("%s, against %s: no data", c.name, mode))
			case target > 0 && ours > target*theirs:
				misses = append(misses, fmt.Errorf("%s: %.3f× %s, and the target is %g×", c.name, ours/theirs, mode, target))
			}
		}
		judge("static", r.static, c.toStatic)
		judge("dynamic", r.dynamic, c.toDynamic)
	}
	if c := r.churn; c.joins > 0 && (c.after <= 0 || c.after > c.before) {
		misses = append(misses, fmt.Errorf("%d goroutines after the joins and leaves, and %d before", c.after, c.before))
	}
	return misses
}

func (r report) print(w io.Writer) {
	fmt.Fprintf(w, "| %d tenants, %d functions in each | static | dynamic | Ours | Against static | Against dynamic |\n|---|---|---|---|---|---|\n", r.tenants, r.functions)
	for _, c := range r.comparisons() {
		static, dynamic, ours := c.of(r.static), c.of(r.dynamic), c.of(r.ours)
		fmt.Fprintf(w, "| %s | %.5g | %.5g | %.5g | %.3f | %.3f |\n", c.name, static, dynamic, ours, ours/static, ours/dynamic)
	}
	if c := r.churn; c.joins > 0 {
		fmt.Fprintf(w, "\n%d joins and leaves: %d goroutines before, %d after. Label to route: %s at the median.\n",
			c.joins, c.before, c.after, c.route.Round(time.Millisecond))
	}
}
