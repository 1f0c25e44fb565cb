package shard

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	drainTimeout = 20 * time.Second
	never        = 10000 * time.Hour // a resync period that no example reaches
)

var errFault = errors.New("fault")

// startTable runs a table that owns all its shards, until stop is called.
func startTable(config Config, parts ...*part.Part) (table *Table, stop func()) {
	config.DrainTimeout, config.Budget, config.Metrics, config.Log = drainTimeout, dispatch.NewBudget(), metrics.New(), logr.Discard()
	if config.Changed == nil {
		config.Changed = func(string) {}
	}
	table = NewTable(config)
	for _, p := range parts {
		table.AddPart(p)
	}
	ctx, cancel := context.WithCancel(context.Background())
	table.Start(ctx)
	for index := range config.Shards {
		table.Take(index, 1, func() {})
	}
	return table, func() {
		cancel()
		table.Wait(context.Background())
	}
}

// oneWorker is a table with one shard, and one worker for each part.
func oneWorker(t *testing.T, parts ...*part.Part) *Table {
	table, stop := startTable(Config{Shards: 1, Workers: 1, Resync: never}, parts...)
	t.Cleanup(stop)
	return table
}

// pass lets fake time go by, and everything that it causes happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func closed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// subscriber is a part whose calls succeed, until a test replaces one.
func subscriber(name string) *part.Part {
	return &part.Part{
		Name: name, Stage: part.Subscribe,
		Start: func(context.Context, part.Tenant) error { return nil },
		Stop:  func(context.Context, part.Tenant, part.Reason) error { return nil },
	}
}

// script records when it is called, and answers with the error it was last given.
type script struct {
	mu    sync.Mutex
	err   error
	calls []time.Time
}

func (s *script) answer(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

func (s *script) times() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

func (s *script) call(context.Context, part.Tenant) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, time.Now())
	return s.err
}

func (s *script) stop(ctx context.Context, t part.Tenant, _ part.Reason) error { return s.call(ctx, t) }
