package report

import (
	"fmt"
	"math"
	"strings"
)

// A Target is an upper limit on a measured value.
type Target struct {
	Name  string
	Value float64 // NaN if it was not measured
	Max   float64
	Cost  bool // a time or a ratio, which means something only at full size on a quiet machine

	peerUnfinished bool
}

// The verdicts. Those in capitals fail the scenario.
const (
	met       = "met"
	missed    = "MISSED"
	noData    = "NO DATA"
	noRatio   = "no ratio"
	notJudged = "not judged"
)

func (t Target) verdict(judgeCosts bool) string {
	switch {
	case math.IsNaN(t.Value) || math.IsInf(t.Value, 0):
		return noData
	case t.peerUnfinished:
		return noRatio
	case t.Cost && !judgeCosts:
		return notJudged
	case t.Value > t.Max:
		return missed
	}
	return met
}

func (t Target) explain(verdict string) string {
	switch verdict {
	case noData:
		return "a contender that it needs did not run, or did not finish"
	case noRatio:
		return "the peer did not finish"
	}
	return fmt.Sprintf("%g (at most %g)", math.Round(t.Value*1000)/1000, t.Max)
}

func (c Column[R]) phrase() string {
	title := oneLine(c.Title)
	return strings.ToLower(title[:1]) + title[1:]
}

func oneLine(title string) string { return strings.ReplaceAll(title, "\n", " ") }

// AtMost returns a target for each column, named after it, on a row's worst run.
func (r *Results[R]) AtMost(row string, limit float64, columns ...Column[R]) []Target {
	targets := make([]Target, len(columns))
	for i, column := range columns {
		targets[i] = Target{Name: row + ": " + column.phrase(), Value: r.Worst(row, column), Max: limit}
	}
	return targets
}

// Ratio returns a target on a row's median over that of a peer at its best setting.
func (r *Results[R]) Ratio(row string, column Column[R], limit float64, peer string, settings ...string) Target {
	best := r.Best(column, settings...)
	return Target{
		Name:  fmt.Sprintf("%s: %s against %s", row, column.phrase(), peer),
		Value: r.Median(row, column) / best, Max: limit, Cost: true, peerUnfinished: math.IsInf(best, 1),
	}
}
