package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// metrics is one reading of the daemon's /metrics.
type metrics struct {
	tenants        int // in any phase
	activeByShard  map[string]int
	requestsByVerb map[string]int
	requestsByCode map[string]int
	watches        int
	goroutines     int
	leaks          int
}

// Without keep-alive, no connection of ours stays to add to the daemon's goroutines.
var scraper = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}

func (d *daemon) metrics(ctx context.Context) (metrics, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.address+"/metrics", http.NoBody)
	if err != nil {
		return metrics{}, err
	}
	response, err := scraper.Do(request)
	if err != nil {
		return metrics{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return metrics{}, fmt.Errorf("/metrics answers %s", response.Status)
	}
	return parseMetrics(response.Body)
}

// idleMetrics reads until the number of goroutines has stopped falling. A scrape adds
// a varying few of its own, so the lowest count is the one kept.
func (d *daemon) idleMetrics(ctx context.Context) (metrics, error) {
	const readings = 10
	var (
		idle   metrics
		steady int
	)
	err := d.process.Await(ctx, time.Minute, func(ctx context.Context) error {
		m, err := d.metrics(ctx)
		if err != nil {
			return err
		}
		if steady > 0 && m.goroutines >= idle.goroutines {
			m.goroutines = idle.goroutines
		} else {
			steady = 0
		}
		if idle, steady = m, steady+1; steady < readings {
			return errors.New("it is not idle")
		}
		return nil
	})
	return idle, err
}

// parseMetrics fails if a metric is absent, which must not be shown as a zero.
func parseMetrics(text io.Reader) (metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(text)
	if err != nil {
		return metrics{}, fmt.Errorf("cannot read /metrics: %w", err)
	}
	series := func(name string) []*dto.Metric {
		if families[name] == nil && err == nil {
			err = fmt.Errorf("/metrics lacks %s", name)
		}
		return families[name].GetMetric()
	}

	m := metrics{activeByShard: map[string]int{}, requestsByVerb: map[string]int{}, requestsByCode: map[string]int{}}
	for _, s := range series("tenantry_tenants") {
		m.tenants += value(s)
		if label(s, "phase") == "active" {
			m.activeByShard[label(s, "shard")] += value(s)
		}
	}
	for _, s := range series("tenantry_api_requests_total") {
		m.requestsByVerb[label(s, "verb")] += value(s)
		m.requestsByCode[label(s, "code")] += value(s)
	}
	m.watches = sum(series("tenantry_source_watches"))
	m.goroutines = sum(series("go_goroutines"))
	m.leaks = sum(series("tenantry_leaks"))
	return m, err
}

// value reads a gauge or a counter: the one that it is not reads as zero.
func value(s *dto.Metric) int { return int(s.GetGauge().GetValue() + s.GetCounter().GetValue()) }

func label(s *dto.Metric, name string) string {
	for _, pair := range s.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}

func sum(series []*dto.Metric) (n int) {
	for _, s := range series {
		n += value(s)
	}
	return n
}

func total(counts map[string]int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}
