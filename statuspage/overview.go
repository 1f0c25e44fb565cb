package statuspage

import (
	"strconv"
	"strings"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/leak"
)

// What one refresh carries is bounded, so the page is as quick at any number of tenants.
const (
	maxRows = 100
	maxText = 2000 // bytes of one error
)

// overview is all that the page shows. Its form is private to the page.
type overview struct {
	Name    string                         `json:"name"`
	Shards  []shardTile                    `json:"shards"`
	Tenants excerpt[tenantry.TenantStatus] `json:"tenants"` // those searched for, or else the unhealthy
	Held    map[leak.Kind]int              `json:"held"`
	Leaks   excerpt[leak.Entry]            `json:"leaks"`
}

type shardTile struct {
	Owned     bool `json:"owned"`
	Healthy   int  `json:"healthy"`
	Moving    int  `json:"moving"` // joining or leaving, with nothing wrong
	Unhealthy int  `json:"unhealthy"`
	Queued    int  `json:"queued"`
	Busy      int  `json:"busy"`
}

type excerpt[T any] struct {
	Total int `json:"total"`
	Rows  []T `json:"rows,omitempty"`
}

func (e *excerpt[T]) add(row T) {
	e.Total++
	if len(e.Rows) < maxRows {
		e.Rows = append(e.Rows, row)
	}
}

func overviewOf(mgr *tenantry.Manager, search, shard string) overview {
	o := overview{Name: mgr.Options().Name, Held: map[leak.Kind]int{}}
	for _, g := range extend.Table(mgr).Gauges() {
		o.Shards = append(o.Shards, shardTile{Owned: g.Owned, Queued: g.Queued, Busy: g.Busy})
	}
	search = strings.ToLower(strings.TrimSpace(search))
	var healthy []tenantry.TenantStatus
	for _, t := range mgr.Snapshot() {
		asked := (shard == "" || shard == strconv.Itoa(t.Shard)) && matches(t, search)
		switch tile := &o.Shards[t.Shard]; {
		case unhealthy(t):
			tile.Unhealthy++
			if asked {
				o.Tenants.add(shortened(t))
			}
			continue
		case t.Phase == tenantry.PhaseActive:
			tile.Healthy++
		default:
			tile.Moving++
		}
		if asked && search+shard != "" {
			healthy = append(healthy, t)
		}
	}
	for _, t := range healthy { // last, so that they cannot crowd out the others
		o.Tenants.add(t)
	}
	for _, e := range mgr.Ledger() {
		o.Held[e.Kind] += e.Count
		if e.Overdue {
			o.Leaks.add(e)
		}
	}
	return o
}

func unhealthy(t tenantry.TenantStatus) bool {
	for _, p := range t.Parts {
		if p.Error != "" {
			return true
		}
	}
	return t.Stuck || t.Waiting != "" || t.Phase == tenantry.PhaseFailed
}

func matches(t tenantry.TenantStatus, search string) bool {
	for _, p := range t.Parts {
		if p.Error != "" && strings.Contains(strings.ToLower(p.Name+": "+p.Error), search) {
			return true
		}
	}
	return strings.Contains(t.Name, search)
}

func shortened(t tenantry.TenantStatus) tenantry.TenantStatus {
	for i, p := range t.Parts {
		if len(p.Error) > maxText {
			t.Parts[i].Error = p.Error[:maxText] + "..."
		}
	}
	return t
}
