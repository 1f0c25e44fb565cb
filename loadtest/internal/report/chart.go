package report

import (
	"bytes"
	"image/color"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	chartedColumns = 4 // a table's first columns are its main figures
	panelsAcross   = 2
	panelWidth     = 360
	rowHeight      = 15
)

var (
	ourColour   = color.RGBA{R: 0x1f, G: 0x6f, B: 0xeb, A: 0xff}
	theirColour = color.RGBA{R: 0x9a, G: 0xa4, B: 0xb0, A: 0xff}
	chartFont   = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 9}
)

// chart draws a panel of bars for each of the first columns, as SVG.
func (f figures) chart() ([]byte, error) {
	columns := min(len(f.Columns), chartedColumns)
	tiles := draw.Tiles{Cols: min(columns, panelsAcross), Rows: (columns + panelsAcross - 1) / panelsAcross, PadX: 12, PadY: 12, PadTop: 6, PadBottom: 6, PadLeft: 6, PadRight: 12}
	svg := vgsvg.New(vg.Length(tiles.Cols*panelWidth), vg.Length(tiles.Rows*(len(f.Rows)*rowHeight+36)))
	canvas := draw.New(svg)
	canvas.SetColor(color.White) // so that it can be read on a dark page
	canvas.Fill(canvas.Path())
	for column := range columns {
		panel, err := f.panel(column)
		if err != nil {
			return nil, err
		}
		panel.Draw(tiles.At(canvas, column%panelsAcross, column/panelsAcross))
	}
	var out bytes.Buffer
	_, err := svg.WriteTo(&out)
	// The text was measured in this font. The next two have the same widths.
	return bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,Helvetica,sans-serif")), err
}

func (f figures) panel(column int) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font, p.Y.Tick.Label.Font = f.Columns[column], font.From(chartFont, 11), chartFont
	var names []string
	var ends plotter.XYLabels
	for _, row := range slices.Backward(f.Rows) { // the axis runs upwards
		place, value, label := float64(len(names)), 0.0, f.text(row, column)
		if median := row.Cells[column].Median; median.known() {
			value = float64(median)
		} else if row.Finished == 0 {
			label = didNotFinish
		}
		bar, err := plotter.NewBarChart(plotter.Values{value}, rowHeight-5)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, place, 0, theirColour
		if strings.HasPrefix(row.Name, "tenantry") {
			bar.Color = ourColour
		}
		p.Add(bar)
		names = append(names, row.Name)
		ends.XYs, ends.Labels = append(ends.XYs, plotter.XY{X: max(value, 0), Y: place}), append(ends.Labels, label)
	}
	labels, err := plotter.NewLabels(ends)
	if err != nil {
		return nil, err
	}
	labels.Offset.X = 3
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = chartFont, draw.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.Title.Padding, p.Y.Padding = 6, 18 // which leaves room for a wider font
	p.X.Min = min(p.X.Min, 0)
	if p.X.Max == p.X.Min {
		p.X.Max++
	}
	return p, nil
}
