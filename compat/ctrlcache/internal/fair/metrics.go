package fair

import (
	"fmt"
	"reflect"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const reportEvery = 500 * time.Millisecond

// Metrics makes the series that controller-runtime's own queues have.
type Metrics struct {
	provider workqueue.MetricsProvider
	newDepth reflect.Value // zero for a queue without priorities
}

type depth interface {
	Inc(priority int)
	Dec(priority int)
}

// StockMetrics borrows controller-runtime's provider, which lies in an internal package, from a queue of its own.
func StockMetrics(priorities bool) (Metrics, error) {
	var options *priorityqueue.Opts[reconcile.Request]
	priorityqueue.New("", func(o *priorityqueue.Opts[reconcile.Request]) { options = o }).ShutDown()
	return metricsFrom(options.MetricProvider, priorities)
}

func metricsFrom(provider workqueue.MetricsProvider, priorities bool) (Metrics, error) {
	var method reflect.Value
	if provider != nil {
		method = reflect.ValueOf(provider).MethodByName("NewDepthMetricWithPriority")
	}
	if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 || !method.Type().Out(0).Implements(reflect.TypeFor[depth]()) {
		return Metrics{}, fmt.Errorf("its queues' metrics come from a %T, which has no depth by priority", provider)
	}
	if !priorities {
		method = reflect.Value{}
	}
	return Metrics{provider, method}, nil
}

type series struct {
	depth               depth
	adds, retries       workqueue.CounterMetric
	latency, work       workqueue.HistogramMetric
	unfinished, longest workqueue.SettableGaugeMetric
}

func (m Metrics) seriesOf(name string) series {
	p := m.provider
	s := series{
		adds: p.NewAddsMetric(name), retries: p.NewRetriesMetric(name), latency: p.NewLatencyMetric(name), work: p.NewWorkDurationMetric(name),
		unfinished: p.NewUnfinishedWorkSecondsMetric(name), longest: p.NewLongestRunningProcessorSecondsMetric(name),
	}
	if m.newDepth.IsValid() {
		s.depth, _ = reflect.TypeAssert[depth](m.newDepth.Call([]reflect.Value{reflect.ValueOf(name)})[0])
	} else {
		s.depth = plainDepth{p.NewDepthMetric(name)}
	}
	return s
}

type plainDepth struct{ gauge workqueue.GaugeMetric }

func (d plainDepth) Inc(int) { d.gauge.Inc() }
func (d plainDepth) Dec(int) { d.gauge.Dec() }

// report repeats itself for as long as work is under way.
func (q *Queue) report() {
	q.mu.Lock()
	defer q.mu.Unlock()
	var total, longest float64
	for _, since := range q.working {
		took := time.Since(since).Seconds()
		total, longest = total+took, max(longest, took)
	}
	q.series.unfinished.Set(total)
	q.series.longest.Set(longest)
	if len(q.working) == 0 || q.shutDown {
		q.reporter = nil
	} else {
		q.reporter.Reset(reportEvery)
	}
}
