package bench_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/bench"
)

// An op is a start with every tenant waiting. p99 is the time to a tenant's Add.
func BenchmarkOnboardingBurst(b *testing.B) {
	profile(b, func(w *world) {
		w.fill()
		w.latencies = slices.Grow(w.latencies, subscribers*len(w.tenants))
		w.markEmpty()
		w.lockWait = lockWait()
		var report func()
		for w.Loop() {
			start := time.Now()
			s := w.design(w, w.api.Config(), program{add: func(string) { w.observe(time.Since(start)) }})
			w.StopTimer()
			if report == nil {
				report = w.weigh(s)
			}
			s.stop()
			w.StartTimer()
		}
		require.Len(w, w.latencies, w.N*subscribers*len(w.tenants))
		report()
	})
}

// An op is one join and one leave. p99 is from the label to active. The other
// tenants hold no objects, so B/tenant is the cost of an idle one.
func BenchmarkSteadyChurn(b *testing.B) {
	profile(b, func(w *world) {
		c, p := newChurner(w)
		s, report := w.start(p)
		for w.Loop() {
			w.observe(c.visit(s))
		}
		report()
	})
}

// An op is one update that reaches three handlers, with 32 under way at a time.
// p99 is from the write to the last handler.
func BenchmarkEventFanOut(b *testing.B) {
	const handlers, window = 3, 32
	profile(b, func(w *world) {
		w.fill()
		type flight struct {
			start time.Time
			left  atomic.Int32
		}
		flights, landed := make([]flight, len(w.tenants)), make(chan struct{}, window)
		free := make(chan int, len(w.tenants)) // an object has one update under way, or two would merge
		for i := range w.tenants {
			free <- i
		}
		var listed sync.WaitGroup
		listed.Add(handlers * len(w.tenants))
		handle := func(cm *corev1.ConfigMap) {
			if cm.Generation == 0 {
				listed.Done()
			} else if f := &flights[cm.Generation-1]; f.left.Add(-1) == 0 {
				w.observe(time.Since(f.start))
				free <- int(cm.Generation - 1)
				landed <- struct{}{}
			}
		}
		_, report := w.start(program{handlers: slices.Repeat([]func(*corev1.ConfigMap){handle}, handlers)})
		listed.Wait()
		underWay := 0
		for w.Loop() {
			if underWay++; underWay > window {
				require.True(w, receive(w, "an event", landed, 1))
				underWay--
			}
			i := <-free
			flights[i].start = time.Now()
			flights[i].left.Store(handlers)
			w.put(w.tenants[i], objectName, int64(i+1))
		}
		receive(w, "the last events", landed, underWay)
		require.Len(w, w.latencies, w.N)
		report()
	})
}

// An op is one quiet tenant's event, while another tenant always has 400 objects
// waiting for a handler that takes a millisecond for each.
func BenchmarkNoisyTenant(b *testing.B) {
	profile(b, func(w *world) {
		noisy, quiet := w.tenants[0], w.tenants[1:]
		heard, loud := make(chan struct{}, 1), make(chan struct{})
		isLoud := sync.OnceFunc(func() { close(loud) })
		var over atomic.Bool
		defer over.Store(true)
		_, report := w.start(program{handlers: []func(*corev1.ConfigMap){func(cm *corev1.ConfigMap) {
			if cm.Namespace != noisy {
				heard <- struct{}{}
			} else if !over.Load() {
				isLoud()
				time.Sleep(time.Millisecond) // the handler's work
				w.put(noisy, cm.Name, cm.Generation+1)
			}
		}}})
		for i := range 400 {
			w.put(noisy, fmt.Sprint("object-", i), 1)
		}
		require.True(w, receive(w, "the noise", loud, 1))
		for i := 0; w.Loop(); i++ {
			start := time.Now()
			w.put(quiet[i%len(quiet)], objectName, 1)
			require.True(w, receive(w, "a quiet tenant's event", heard, 1))
			w.observe(time.Since(start))
		}
		report()
	})
}

// An op is as many resyncs as there are tenants, so it lasts about a period. p99 is
// how far the time between a tenant's resyncs is from the period, and peak-% is the
// largest share of the resyncs that falls in one hundredth of it.
func BenchmarkResyncWave(b *testing.B) {
	const period = time.Second
	profile(b, func(w *world) {
		w.fill()
		var (
			mu       sync.Mutex // guards all three
			last     = make(map[string]time.Time, len(w.tenants))
			slots    [100]int
			counting bool
		)
		counted := make(chan struct{}, 4*len(w.tenants))
		_, report := w.start(program{period: period, handlers: []func(*corev1.ConfigMap){func(*corev1.ConfigMap) {}}, resync: func(tenant string) {
			now := time.Now()
			mu.Lock()
			defer mu.Unlock()
			if previous, ok := last[tenant]; counting {
				if ok {
					w.observe((now.Sub(previous) - period).Abs())
				}
				slots[time.Duration(now.UnixNano())%period*100/period]++
				counted <- struct{}{}
			}
			last[tenant] = now
		}})
		count := func(on bool) {
			mu.Lock()
			defer mu.Unlock()
			counting = on
		}
		require.Eventually(w, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(last) == len(w.tenants)
		}, patience, period/20, "every tenant is resynced")
		count(true)
		for w.Loop() {
			receive(w, "a period's resyncs", counted, len(w.tenants))
		}
		count(false)
		report()
		w.ReportMetric(100*float64(slices.Max(slots[:]))/float64(w.N*len(w.tenants)), "peak-%")
	})
}

// An op is Active and Get, while a tenant joins and leaves each millisecond.
func BenchmarkReadsDuringChurn(b *testing.B) {
	profile(b, func(w *world) {
		w.fill()
		c, p := newChurner(w)
		s, report := w.start(p)
		defer c.churnBehind(s)()
		read := func(tenant string) {
			if cm, err := s.get(tenant, objectName); err != nil || cm.Namespace != tenant || !s.Active(tenant) {
				w.Fatalf("a read of %s gave %v, %v", tenant, cm, err)
			}
		}
		for i := 0; w.Loop(); i++ {
			if tenant := w.tenants[i%len(w.tenants)]; i%1021 > 0 {
				read(tenant)
			} else { // the clock costs as much as a read, so only some are timed
				start := time.Now()
				read(tenant)
				w.observe(time.Since(start))
			}
		}
		report()
	})
}

// An op is one Snapshot, during the same churn.
func BenchmarkSnapshotDuringChurn(b *testing.B) { listDuringChurn(b, subject.snapshot) }

// An op is one list of the tenants' names, during the same churn.
func BenchmarkNamesDuringChurn(b *testing.B) { listDuringChurn(b, subject.names) }

func listDuringChurn(b *testing.B, list func(subject) int) {
	profile(b, func(w *world) {
		c, p := newChurner(w)
		s, report := w.start(p)
		defer c.churnBehind(s)()
		for w.Loop() {
			start := time.Now()
			if extra := list(s) - len(w.tenants); extra != 0 && extra != 1 {
				w.Fatalf("a snapshot has %d tenants too many", extra)
			}
			w.observe(time.Since(start))
		}
		report()
	})
}

func TestActiveAndGetAllocateNothing(t *testing.T) {
	w := &world{api: bench.NewAPI(), tenants: []string{"a"}}
	w.label("a", true)
	w.fill()
	s := sharded(16)(t, w.api.Config(), program{})
	defer s.stop()
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		if _, err := s.get("a", objectName); err != nil || !s.Active("a") {
			t.Fatal("the read failed:", err)
		}
	}))
}
