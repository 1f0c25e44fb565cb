// Package report turns a scenario's runs into a table and a verdict.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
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

// Print writes the medians of the runs that finished, and how many did.
func (r *Results[R]) Print(out io.Writer, columns ...Column[R]) {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	header := table.Row{"Contender"}
	var configs []table.ColumnConfig
	for _, column := range columns {
		header = append(header, column.Title)
		configs = append(configs, table.ColumnConfig{Number: len(header), Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.AppendHeader(append(header, "Runs\nfinished"))
	t.SetColumnConfigs(configs)

	for _, row := range r.rows {
		finished := len(r.finished[row])
		cells := table.Row{row}
		for _, column := range columns {
			cell := "-"
			if finished > 0 {
				cell = strconv.FormatFloat(median(r.values(row, column)), 'f', column.Digits, 64)
			}
			cells = append(cells, cell)
		}
		t.AppendRow(append(cells, fmt.Sprintf("%d of %d", finished, finished+r.unfinished[row])))
	}
	fmt.Fprintln(out, t.Render())
}
