package config

import (
	"maps"
	"reflect"
	"slices"
)

// NeedsRestart returns the keys, sorted, in which next differs from c, and which a process reads only at its start.
func (c *Config) NeedsRestart(next *Config) []string {
	differs := map[string]bool{
		"name":         c.Name != next.Name,
		"shards":       c.Shards != next.Shards,
		"workers":      c.Workers != next.Workers,
		"maxLoads":     c.MaxLoads != next.MaxLoads,
		"resync":       c.Resync != next.Resync,
		"drainTimeout": c.DrainTimeout != next.DrainTimeout,
		"conditions":   c.Conditions != next.Conditions,
		"requires":     !slices.Equal(c.Requires, next.Requires),
		"coordination": !reflect.DeepEqual(c.Coordination, next.Coordination),
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(differs)), func(key string) bool { return !differs[key] })
}
