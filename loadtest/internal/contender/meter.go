package contender

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
)

// Usage is what a contender's process has used since it was told to start, or since a Reset.
type Usage struct {
	Seen         fixture.Tally // by its handlers
	Goroutines   int           // once idle
	LiveBytes    uint64        // heap and stacks after two collections
	HeapBytes    uint64        // the heap alone
	PeakRSSBytes uint64
	CPU          time.Duration // user and system
	Requests     int
	Watches      int // open
	PeakLoads    int // LISTs and streaming lists in flight at once
	Throttled    int // answers of 429
}

// A meter measures the process that it is in.
type meter struct {
	requests   apirecord.Recorder
	cpuAtStart time.Duration
	profile    string
	cpuProfile *os.File // nil unless a CPU profile is running
}

func (m *meter) start(profile string) (err error) {
	m.profile = profile
	if profile != "" {
		m.cpuProfile, err = os.Create(profile + ".cpu.prof")
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(m.cpuProfile); err != nil {
			return err
		}
	}
	m.cpuAtStart, err = cpuTime()
	return err
}

func (m *meter) reset() error {
	m.requests.Reset()
	return errors.Join(m.stopProfile(), m.start(m.profile))
}

func (m *meter) stopProfile() error {
	file := m.cpuProfile
	if file == nil {
		return nil
	}
	pprof.StopCPUProfile()
	m.cpuProfile = nil
	return file.Close()
}

// read waits until the process is idle, so that work left for after "synced", such as
// opening the watches, is paid for too.
func (m *meter) read(ctx context.Context) (Usage, error) {
	if err := awaitIdle(ctx); err != nil {
		return Usage{}, err
	}
	cpu, err := cpuTime()
	if err != nil {
		return Usage{}, err
	}
	rss, err := peakRSS()
	if err != nil {
		return Usage{}, err
	}
	if err := m.stopProfile(); err != nil {
		return Usage{}, err
	}
	// The second collection empties the sync.Pools.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return Usage{
		Goroutines:   runtime.NumGoroutine(),
		LiveBytes:    memory.HeapAlloc + memory.StackInuse,
		HeapBytes:    memory.HeapAlloc,
		PeakRSSBytes: rss,
		CPU:          cpu - m.cpuAtStart,
		Requests:     m.requests.Count(),
		Watches:      m.requests.OpenWatches(),
		PeakLoads:    m.requests.PeakLoads(),
		Throttled:    m.requests.Count(apirecord.Status(http.StatusTooManyRequests)),
	}, m.writeHeapProfile()
}

func (m *meter) writeHeapProfile() error {
	if m.profile == "" {
		return nil
	}
	file, err := os.Create(m.profile + ".heap.prof")
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

// awaitIdle returns once the number of goroutines has stood still for a second.
func awaitIdle(ctx context.Context) error {
	count, since := runtime.NumGoroutine(), time.Now()
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(context.Context) (bool, error) {
		if now := runtime.NumGoroutine(); now != count {
			count, since = now, time.Now()
		}
		return time.Since(since) >= time.Second, nil
	})
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}

func cpuTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}

func peakRSS() (uint64, error) {
	if runtime.GOOS == "darwin" {
		var usage syscall.Rusage
		err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return uint64(usage.Maxrss), err
	}
	// On Linux, getrusage starts from the parent's peak.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes uint64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, fmt.Errorf("no peak RSS in /proc/self/status: %w", err)
	}
	return kibibytes << 10, nil
}
