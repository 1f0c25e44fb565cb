package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// A board is a row of single figures above a grid of graphs.
type board struct {
	uid, title      string
	figures, graphs []panel
}

type panel struct {
	title, help, unit string
	queries           []query
	alarming          bool // a figure that is red above zero
}

// A query writes JOB for the matcher of the chosen component.
type query struct{ expr, legend string }

const gridWidth = 24

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

//nolint:staticcheck // the SDK prefers a newer schema, which older versions of Grafana cannot read
func (b board) build() (dashboard.Dashboard, error) {
	d := dashboard.NewDashboardBuilder(b.title).
		Uid(b.uid).Tags([]string{"tenantry"}).Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair)
	d.WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus"))
	d.WithVariable(dashboard.NewQueryVariableBuilder("job").Label("Component").Datasource(source).
		Query(dashboard.StringOrMap{String: new("label_values(tenantry_shard_owned, job)")}).Refresh(dashboard.VariableRefreshOnTimeRangeChanged))
	var id uint32
	for _, p := range b.figures {
		id++
		steps := []dashboard.Threshold{{Color: "green"}}
		if p.alarming {
			steps = append(steps, dashboard.Threshold{Color: "red", Value: new(1.0)})
		}
		d.WithPanel(stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.help).Unit(p.unit).Datasource(source).
			Span(uint32(gridWidth / len(b.figures))).Height(4).WithTarget(p.target(0)).
			ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
			Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(steps)))
	}
	for _, p := range b.graphs {
		id++
		graph := timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.help).Unit(p.unit).Datasource(source).
			Span(gridWidth / 3).Height(8).Min(0).FillOpacity(10).
			Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
		for i := range p.queries {
			graph.WithTarget(p.target(i))
		}
		d.WithPanel(graph)
	}
	return d.Build()
}

func (p panel) target(i int) *prometheus.DataqueryBuilder {
	q := p.queries[i]
	return prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Expr(strings.ReplaceAll(q.expr, "JOB", `job="$job"`)).LegendFormat(q.legend)
}
