package bench_test

import (
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/leak/leaktest"
)

const (
	objectName = "settings"
	patience   = time.Minute
)

// world is one case of a profile: an API with its tenants, and a design to run on it.
type world struct {
	*testing.B
	api     *bench.API
	tenants []string
	design  design

	emptyBytes, emptyGoroutines int
	lockWait                    float64

	mu        sync.Mutex // guards latencies
	latencies []time.Duration
}

// profile runs a benchmark at each size. Shards are swept at 5,000 tenants. The
// audited design stops there: at 50,000 it needs half a million goroutines.
func profile(b *testing.B, run func(*world)) {
	sizes, sweepAt := []int{500, 5000, 50000}, 5000
	if testing.Short() {
		sizes, sweepAt = []int{50}, 50
	}
	for _, size := range sizes {
		add := func(name string, d design) {
			b.Run(fmt.Sprintf("tenants=%d/design=%s", size, name), func(b *testing.B) {
				leaktest.Check(b)
				b.ReportAllocs()
				w := &world{B: b, api: bench.NewAPI(), design: d, latencies: make([]time.Duration, 0, 1<<16)}
				for i := range size {
					w.tenants = append(w.tenants, fmt.Sprintf("tenant-%05d", i))
					w.label(w.tenants[i], true)
				}
				run(w)
			})
		}
		if size <= sweepAt {
			add("audited", startAudited)
		}
		for _, shards := range []int{1, 4, 16, 64} {
			if shards == 16 || size == sweepAt {
				add(fmt.Sprintf("tenantry/shards=%d", shards), sharded(shards))
			}
		}
	}
}

func (w *world) label(namespace string, tenant bool) {
	if err := w.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"tenant": fmt.Sprint(tenant)}}}); err != nil {
		w.Error(err)
	}
}

// put writes an object. Its generation carries a number to the handlers.
func (w *world) put(namespace, name string, number int64) {
	if err := w.api.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Generation: number},
		Data:       map[string]string{"endpoint": "https://example.com/" + namespace, "timeout": "30s"},
	}); err != nil {
		w.Error(err)
	}
}

// fill gives each tenant one object.
func (w *world) fill() {
	for _, tenant := range w.tenants {
		w.put(tenant, objectName, 0)
	}
}

// liveBytes collects until little more goes: pools, stacks and an earlier case's
// stopped timers each take a round or two to be freed.
func liveBytes() int {
	live := math.MaxInt
	for steady := 0; steady < 2; {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		now := int(stats.HeapAlloc + stats.StackInuse)
		if steady++; now < live-live/1000 {
			steady = 0
		}
		live = now
	}
	return live
}

func lockWait() float64 {
	sample := []metrics.Sample{{Name: "/sync/mutex/wait/total:seconds"}}
	metrics.Read(sample)
	return sample[0].Value.Float64()
}

func (w *world) markEmpty() { w.emptyBytes, w.emptyGoroutines = liveBytes(), runtime.NumGoroutine() }

// start runs the design until the case ends. report gives the figures that every
// profile has, and must be called after the loop.
func (w *world) start(p program) (s subject, report func()) {
	w.markEmpty()
	s = w.design(w, w.api.Config(), p)
	w.Cleanup(s.stop)
	return s, w.weigh(s)
}

func (w *world) weigh(s subject) (report func()) {
	if got := s.snapshot(); got != len(w.tenants) || slices.ContainsFunc(w.tenants, func(t string) bool { return !s.Active(t) }) {
		w.Fatalf("of %d tenants, %d are known, or one is not active", len(w.tenants), got)
	}
	bytes, goroutines := liveBytes()-w.emptyBytes, runtime.NumGoroutine()-w.emptyGoroutines
	if w.lockWait == 0 {
		w.lockWait = lockWait()
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.latencies) == 0 {
			w.Fatal("nothing was measured")
		}
		slices.Sort(w.latencies)
		w.ReportMetric(float64(w.latencies[len(w.latencies)*99/100]), "p99-ns")
		w.ReportMetric(float64(goroutines), "goroutines")
		w.ReportMetric(float64(bytes)/float64(len(w.tenants)), "B/tenant")
		w.ReportMetric((lockWait()-w.lockWait)*1e9/float64(w.N), "lockwait-ns/op")
	}
}

func (w *world) observe(latency time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latencies = append(w.latencies, latency)
}

// receive takes n values. It reports false, and fails the case, if they do not come.
func receive[T any](w *world, what string, from <-chan T, n int) bool {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for range n {
		select {
		case <-from:
		case <-timer.C:
			w.Errorf("gave up waiting for %s", what)
			return false
		}
	}
	return true
}

// churner takes one extra namespace in and out.
type churner struct {
	w              *world
	added, removed chan struct{}
}

const visitor = "visitor"

func newChurner(w *world) (*churner, program) {
	c := &churner{w, make(chan struct{}, subscribers), make(chan struct{}, subscribers)}
	w.put(visitor, objectName, 0)
	signal := func(to chan struct{}) func(string) {
		return func(tenant string) {
			if tenant == visitor {
				to <- struct{}{}
			}
		}
	}
	return c, program{add: signal(c.added), remove: signal(c.removed)}
}

// visit is one join and one leave. It returns how long the join took.
func (c *churner) visit(s subject) time.Duration {
	start := time.Now()
	c.w.label(visitor, true)
	if receive(c.w, "a join", c.added, subscribers) {
		for !s.Active(visitor) && time.Since(start) < patience {
			runtime.Gosched() // the last Add has yet to return
		}
	}
	took := time.Since(start)
	if _, err := s.get(visitor, objectName); err != nil {
		c.w.Error(err)
	}
	c.w.label(visitor, false)
	if receive(c.w, "a leave", c.removed, subscribers) && s.Active(visitor) {
		c.w.Error("a tenant that has left is active")
	}
	return took
}

// churnBehind keeps a churner going until stop is called.
func (c *churner) churnBehind(s subject) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		tick := time.NewTicker(time.Millisecond)
		defer tick.Stop()
		for !c.w.Failed() {
			c.visit(s)
			select {
			case <-quit:
				return
			case <-tick.C:
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}
