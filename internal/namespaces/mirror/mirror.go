// Package mirror keeps a second table of tenants, which owns every shard whatever the Leases say. Watches
// that must cover the tenants of all replicas live in it, so a hand-over neither loads nor drops anything.
package mirror

import (
	"context"
	"errors"
	"sync"

	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// A Mirror is the table, and its parts.
type Mirror struct {
	Table *shard.Table
	Parts *lifecycle.Parts

	mu    sync.Mutex           // guards links, and orders the reports
	links map[string]part.Link // of this process's own tenants
}

// New takes the config of the table that is to be mirrored.
func New(config shard.Config) *Mirror {
	m := &Mirror{links: map[string]part.Link{}}
	// A tenant is counted and logged where it is served.
	config.Metrics, config.Log, config.Changed = metrics.New(), config.Log.V(2), m.report
	m.Table = shard.NewTable(config)
	m.Parts = lifecycle.NewParts(m.Table)
	return m
}

// Bridge is the part that stands for the mirror's watches among those of a tenant that this process serves.
// So its subscribers start once they can read, and a watch's trouble shows in its status.
func (m *Mirror) Bridge() *part.Part {
	return &part.Part{Name: "watch/all-tenants", Stage: part.Cache, Resource: bridge{m}, Bridge: true}
}

type bridge struct{ *Mirror }

func (bridge) Reserve(part.Tenant) {}

func (b bridge) Open(t part.Tenant, link part.Link) {
	b.mu.Lock()
	b.links[t.Name] = link
	b.mu.Unlock()
	b.report(t.Name)
}

func (b bridge) Close(_ context.Context, t part.Tenant, _ part.Reason, done func()) {
	b.mu.Lock()
	delete(b.links, t.Name)
	b.mu.Unlock()
	done()
}

func (m *Mirror) report(namespace string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	link := m.links[namespace]
	if link == nil {
		return
	}
	status, _ := m.Table.Status(namespace)
	h := part.Health{Ready: status.Phase == shard.Active && status.Reason == "", Stuck: status.Stuck, Waiting: status.Waiting}
	for _, p := range status.Parts {
		if p.Error != "" && h.Err == nil {
			h.Err, h.Failures = errors.New(p.Error), p.Failures
		}
	}
	link.Report(h)
}
