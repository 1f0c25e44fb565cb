package report

import (
	"fmt"
	"strconv"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

const didNotFinish = "did not finish"

// figures is a table of medians, with the runs behind them.
type figures struct {
	Columns []string    `json:"columns"`
	Rows    []figureRow `json:"rows"`
	digits  []int
}

type figureRow struct {
	Name       string `json:"name"`
	Finished   int    `json:"finished"`
	Unfinished int    `json:"unfinished"`
	Cells      []cell `json:"cells"`
}

type cell struct {
	Median number   `json:"median"`
	Runs   []number `json:"runs,omitempty"`
}

func (f figures) text(row figureRow, column int) string {
	if median := row.Cells[column].Median; median.known() {
		return strconv.FormatFloat(float64(median), 'f', f.digits[column], 64)
	}
	return "-"
}

func (f figures) render() string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	header := table.Row{"Contender"}
	var configs []table.ColumnConfig
	for _, title := range f.Columns {
		header = append(header, title)
		configs = append(configs, table.ColumnConfig{Number: len(header), Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.AppendHeader(append(header, "Runs\nfinished"))
	t.SetColumnConfigs(configs)

	for _, row := range f.Rows {
		cells := table.Row{row.Name}
		for column := range f.Columns {
			cells = append(cells, f.text(row, column))
		}
		runs := didNotFinish
		if row.Finished > 0 {
			runs = fmt.Sprintf("%d of %d", row.Finished, row.Finished+row.Unfinished)
		}
		t.AppendRow(append(cells, runs))
	}
	return t.Render()
}
