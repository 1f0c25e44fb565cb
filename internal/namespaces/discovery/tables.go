package discovery

import (
	"slices"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// tables are told of the same tenants, in order.
type tables []*shard.Table

// AlsoTell gives another table the tenants, ahead of the first. It comes before Start.
func (d *Discovery) AlsoTell(table *shard.Table) { d.table = slices.Insert(d.table, 0, table) }

func (all tables) Want(ns shard.Namespace) {
	for _, t := range all {
		t.Want(ns)
	}
}

func (all tables) Drop(name string, reason part.Reason) {
	for _, t := range all {
		t.Drop(name, reason)
	}
}

func (all tables) IsMember(name string) bool {
	return slices.ContainsFunc(all, func(t *shard.Table) bool { return t.Standing(name).Member })
}

func (all tables) Members() (names []string) {
	for _, t := range all {
		names = append(names, t.Members()...)
	}
	return names
}
