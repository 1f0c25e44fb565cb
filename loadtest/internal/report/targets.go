package report

import (
	"fmt"
	"io"
	"math"
	"strings"
)

// A Target is an upper limit on a measured value.
type Target struct {
	Name  string
	Value float64 // NaN if it was not measured
	Max   float64
	Cost  bool // a time or a ratio, which means something only at full size on a quiet machine
}

// AtMost returns a target for each column, named after it, on a row's worst run.
func (r *Results[R]) AtMost(row string, limit float64, columns ...Column[R]) []Target {
	targets := make([]Target, len(columns))
	for i, column := range columns {
		title := strings.ReplaceAll(column.Title, "\n", " ")
		targets[i] = Target{Name: row + ": " + strings.ToLower(title[:1]) + title[1:], Value: r.Worst(row, column), Max: limit}
	}
	return targets
}

// Judge prints a verdict for each target, and fails if any is missed or lacks data.
// Without judgeCosts a cost may exceed its limit, but must still have been measured.
func Judge(out io.Writer, judgeCosts bool, targets []Target) error {
	failed := 0
	for _, target := range targets {
		if math.IsNaN(target.Value) || math.IsInf(target.Value, 0) {
			failed++
			fmt.Fprintf(out, "%-10s  %s: a contender that it needs did not run, or did not finish\n", "NO DATA", target.Name)
			continue
		}
		verdict := "met"
		switch {
		case target.Cost && !judgeCosts:
			verdict = "not judged"
		case target.Value > target.Max:
			verdict = "MISSED"
			failed++
		}
		fmt.Fprintf(out, "%-10s  %s: %g (at most %g)\n", verdict, target.Name, math.Round(target.Value*1000)/1000, target.Max)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d targets were missed or lack data", failed, len(targets))
	}
	return nil
}
