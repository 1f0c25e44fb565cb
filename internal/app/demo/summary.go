package demo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
)

// A summary is what the demo measured.
type summary struct {
	allActive     time.Duration // from the start of the daemon's process
	repair        time.Duration
	labelChanges  int
	before, after metrics // the churn
}

func (s summary) render() string {
	var perShard []string
	for _, shard := range sortedKeys(s.after.activeByShard) {
		perShard = append(perShard, strconv.Itoa(s.after.activeByShard[shard]))
	}
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.AppendRows([]table.Row{
		{"Active tenants", total(s.after.activeByShard)},
		{"Tenants per shard", strings.Join(perShard, " ")},
		{"Time to all active", round(s.allActive)},
		{"Label changes", s.labelChanges},
		{"Time to repair", round(s.repair)},
		{"API requests", fmt.Sprintf("%d to onboard, %d in all", total(s.before.requestsByVerb), total(s.after.requestsByVerb))},
		{"  by verb", breakdown(s.after.requestsByVerb)},
		{"  by status", breakdown(s.after.requestsByCode)},
		{"Watches", aroundChurn(s.before.watches, s.after.watches)},
		{"Goroutines", aroundChurn(s.before.goroutines, s.after.goroutines)},
		{"Leaks", s.after.leaks},
	})
	return t.Render()
}

func aroundChurn(before, after int) string {
	return fmt.Sprintf("%d before the churn, %d after", before, after)
}

func breakdown(counts map[string]int) string {
	var parts []string
	for _, key := range sortedKeys(counts) {
		if counts[key] > 0 {
			parts = append(parts, fmt.Sprintf("%s: %d", key, counts[key]))
		}
	}
	return strings.Join(parts, ", ")
}

// sortedKeys puts shorter keys first, so that shard 2 comes before shard 10.
func sortedKeys(counts map[string]int) []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

func round(d time.Duration) time.Duration {
	if d >= time.Second {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}
