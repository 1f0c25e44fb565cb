package tenantry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/leak"
)

// Run serves tenants until ctx ends, and can be called once. It rides out API
// outages, and fails early only on what it cannot work without, such as
// unreadable credentials or no right to watch namespaces.
//
// It stops in this order: handlers, subscribers, caches, BeforeCaches
// subscribers, Leases, shared watches, connections. It returns nil after its last
// goroutine, within DrainTimeout. If user code overstays, the error names it.
func (m *Manager) Run(ctx context.Context) error {
	if err := m.parts.Begin(); err != nil {
		return err
	}
	// Tenants stop in order after ctx ends, and need the machinery until they have.
	life, end := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), m.options.Logger))
	defer end()
	services := m.services.Start(life)
	for _, table := range m.tables() {
		table.Start(life)
	}

	coordinating := dispatch.NewGroup()
	err := m.serve(ctx, coordinating)

	m.parts.End()
	if m.mirror != nil {
		m.mirror.Parts.End()
	}
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.options.DrainTimeout)
	defer cancel()
	drained := m.drain(time.Now().Add(m.options.drainTime()))
	var overstayed error
	if !drained {
		overstayed = m.overstayed()
	}
	coordinating.Wait(limit) // it needs the connections to release its Leases
	m.services.Finish(limit)
	end()
	m.feeds.Client.Close()
	finished := services.Wait(limit)
	for _, table := range m.tables() {
		finished = table.Wait(limit) && finished
	}
	if drained && !finished {
		overstayed = m.overstayed()
	}
	return errors.Join(err, overstayed)
}

// serve returns when ctx ends, or with the error that stopped it.
func (m *Manager) serve(ctx context.Context, coordinating *dispatch.Group) error {
	if err := m.feeds.Client.Check(); err != nil {
		return fmt.Errorf("tenantry: %w", err)
	}
	if err := m.discovery.Start(ctx, m.services); err != nil || ctx.Err() != nil {
		return err
	}
	for index := 0; m.mirror != nil && index < m.options.Shards; index++ {
		m.mirror.Parts.Take(index, 0)
	}
	failed := make(chan error, 1)
	if m.coordinator == nil {
		for index := range m.options.Shards {
			m.parts.Take(index, 0)
		}
		close(m.discovered)
		close(m.assigned)
	} else {
		close(m.discovered)
		coordinating.Go(func() { failed <- m.coordinator.Run(ctx) })
	}
	select {
	case <-m.assigned:
		if m.table.Await(ctx, nil) {
			close(m.ready)
		}
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

// drain stops every tenant, and reports whether that was done by the deadline.
func (m *Manager) drain(deadline time.Time) bool {
	var shards []<-chan struct{}
	for _, table := range m.tables() {
		for index := range m.options.Shards {
			shards = append(shards, table.Release(index, Shutdown, deadline))
		}
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for _, done := range shards {
		select {
		case <-done:
		case <-timer.C:
			return false
		}
	}
	return true
}

func (m *Manager) overstayed() error {
	const named = 10
	var running, queued []string
	for _, e := range m.Ledger() {
		switch e.Kind {
		case leak.Calls, leak.Goroutines:
			running = append(running, e.String())
		case leak.Queued:
			queued = append(queued, e.String())
		case leak.Watches, leak.Objects:
		}
	}
	names := slices.Concat(running, queued)
	if len(names) > named {
		names = append(names[:named], fmt.Sprintf("and %d more", len(names)-named))
	}
	if len(names) == 0 {
		return fmt.Errorf("tenantry: the shutdown took longer than the drain timeout of %s", m.options.DrainTimeout)
	}
	return fmt.Errorf("tenantry: not finished after the drain timeout of %s: %s", m.options.DrainTimeout, strings.Join(names, ", "))
}
