// Package report turns a scenario's runs into tables, charts and a verdict.
package report

import (
	"math"
	"slices"
)

// A Column takes one figure from a run of type R.
type Column[R any] struct {
	Title  string
	Digits int // after the decimal point
	Of     func(R) float64
}

// Results holds the runs of each row. The zero value is empty. A figure without
// data is NaN, which stays NaN through arithmetic and so can never meet a target.
type Results[R any] struct {
	rows       []string // in the order first seen
	finished   map[string][]R
	unfinished map[string]int
}

// Add records a run that finished.
func (r *Results[R]) Add(row string, run R) {
	r.note(row)
	r.finished[row] = append(r.finished[row], run)
}

// AddUnfinished records a run that ran out of time.
func (r *Results[R]) AddUnfinished(row string) {
	r.note(row)
	r.unfinished[row]++
}

func (r *Results[R]) note(row string) {
	if r.rows == nil {
		r.finished, r.unfinished = map[string][]R{}, map[string]int{}
	}
	if !slices.Contains(r.rows, row) {
		r.rows = append(r.rows, row)
	}
}

// Median returns a row's median, or NaN unless it ran and every run finished.
func (r *Results[R]) Median(row string, column Column[R]) float64 {
	if !r.complete(row) {
		return math.NaN()
	}
	return median(r.values(row, column))
}

// Worst returns a row's highest value, or NaN unless it ran and every run finished.
func (r *Results[R]) Worst(row string, column Column[R]) float64 {
	if !r.complete(row) {
		return math.NaN()
	}
	return slices.Max(r.values(row, column))
}

func (r *Results[R]) complete(row string) bool {
	return len(r.finished[row]) > 0 && r.unfinished[row] == 0
}

func (r *Results[R]) values(row string, column Column[R]) []float64 {
	var values []float64
	for _, run := range r.finished[row] {
		values = append(values, column.Of(run))
	}
	return values
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Best returns the lowest median among a peer's settings, counting the runs that
// finished. It is NaN if a setting did not run, and infinite if no run of any finished.
func (r *Results[R]) Best(column Column[R], rows ...string) float64 {
	best := math.Inf(1)
	for _, row := range rows {
		if !slices.Contains(r.rows, row) {
			return math.NaN()
		}
		if len(r.finished[row]) > 0 {
			best = min(best, median(r.values(row, column)))
		}
	}
	return best
}

// Print adds a table to the sheet: the medians of the runs that finished, and how many did.
func (r *Results[R]) Print(sheet *Sheet, columns ...Column[R]) {
	var t figures
	for _, column := range columns {
		t.Columns, t.digits = append(t.Columns, column.Title), append(t.digits, column.Digits)
	}
	for _, name := range r.rows {
		row := figureRow{Name: name, Finished: len(r.finished[name]), Unfinished: r.unfinished[name]}
		for _, column := range columns {
			c := cell{Median: number(math.NaN())}
			values := r.values(name, column)
			for _, value := range values {
				c.Runs = append(c.Runs, number(value))
			}
			if row.Finished > 0 {
				c.Median = number(median(values))
			}
			row.Cells = append(row.Cells, c)
		}
		t.Rows = append(t.Rows, row)
	}
	sheet.add(t)
}
